import type { FileHandle } from "node:fs/promises";
import { KIB } from "../limits";
import type { Lookahead } from "../lookahead";
import { BadImage, CONVERT_COMMAND } from "../origin";
import type { ImageFormat } from "../types";

export const SECTOR = 512;
/** The longest trailer of any format: a streamed VMDK's marker, footer and end marker. */
export const TAIL_LENGTH = 3 * SECTOR;
/** Enough to tell every format, and to hold the first descriptors of a CD image. */
export const SNIFF_LENGTH = 40 * KIB;

export interface ImageEnd {
  length: number;
  /** The last `TAIL_LENGTH` bytes, or all of a shorter image. */
  tail: Buffer;
}

/** What an image's headers say, and the checks that have to wait for the rest of it. */
export interface Layout {
  format: ImageFormat;
  virtualSize?: number;
  /** Is told the length where that is known from the start. */
  requireLength?(length: number): void;
  /** Is shown every chunk, in order. */
  watch?(chunk: Buffer, offset: number): void;
  checkEnd?(end: ImageEnd): void;
  /** How many of the last bytes are not part of the image. */
  trailerLength?(end: ImageEnd): number;
}

export function cutOff(format: string): BadImage {
  return new BadImage(`is a ${format} file that has been cut off. Get a complete copy.`);
}

export function damaged(format: string, detail: string): BadImage {
  return new BadImage(`is a damaged ${format} file: ${detail}. Get a fresh copy.`);
}

/** A hypervisor would look for the other file on its own disks, and show the guest whatever it found there. */
export function notSelfContained(what: string): BadImage {
  return new BadImage(
    `${what}, so it could read the hypervisor's own files. ` +
      `If you trust it, make it one self-contained file with ${CONVERT_COMMAND}.`,
  );
}

export async function readExactly(head: Lookahead, format: string, offset: number, length: number): Promise<Buffer> {
  const bytes = await head.read(offset, length);
  if (bytes.length < length) throw cutOff(format);
  return bytes;
}

export async function readAt(file: FileHandle, format: string, position: number, length: number): Promise<Buffer> {
  const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(length), 0, length, position);
  if (bytesRead < length) throw cutOff(format);
  return buffer;
}

export function hasText(bytes: Buffer, offset: number, text: string): boolean {
  return bytes.toString("latin1", offset, offset + text.length) === text;
}
