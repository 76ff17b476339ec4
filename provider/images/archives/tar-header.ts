import { damaged, hasText } from "../formats/layout";

export const BLOCK = 512;

/** Offset and length in a header. */
const FIELD = { name: [0, 100], size: [124, 12], checksum: [148, 8], prefix: [345, 155] } as const;
const TYPE_AT = 156;
const MAGIC_AT = 257;

export interface Header {
  name: string;
  type: string;
  /** Of the data that follows it. */
  size: number;
}

/** The records of a pax header, in order. A key may come more than once. */
export type Records = [key: string, value: string][];

export function textIn(block: Buffer, offset: number, length: number): string {
  return block.toString("utf8", offset, offset + length).split("\0", 1)[0] ?? "";
}

function checked(value: number): number {
  if (!Number.isSafeInteger(value)) throw damaged("tar", "a size in it is no number, or out of range");
  return value;
}

/** Octal text or, where that would not fit (from 8 GiB on), GNU's binary form. */
export function numberIn(block: Buffer, offset: number, length: number): number {
  if (block[offset] === 0x80) return checked(parseInt(block.toString("hex", offset + 1, offset + length), 16));
  const text = textIn(block, offset, length).trim();
  return checked(/^[0-7]*$/.test(text) ? parseInt(`0${text}`, 8) : NaN);
}

export function decimal(text = ""): number {
  return checked(/^\d+$/.test(text) ? Number(text) : NaN);
}

function hasRightChecksum(block: Buffer): boolean {
  const [offset, length] = FIELD.checksum;
  const sum = block.reduce((total, byte, at) => total + (at >= offset && at < offset + length ? 0x20 : byte), 0);
  return parseInt(textIn(block, offset, length), 8) === sum;
}

/** The oldest tars have no magic word, only the checksum. */
export function isTar(start: Buffer): boolean {
  return hasText(start, MAGIC_AT, "ustar") || (start.length >= BLOCK && hasRightChecksum(start.subarray(0, BLOCK)));
}

export function parseHeader(block: Buffer): Header {
  if (!hasRightChecksum(block)) throw damaged("tar", "a header does not match its checksum");
  // GNU's own format keeps other things where POSIX has the name's prefix.
  const prefix = hasText(block, MAGIC_AT, "ustar\0") ? textIn(block, ...FIELD.prefix) : "";
  return {
    name: (prefix && `${prefix}/`) + textIn(block, ...FIELD.name),
    type: textIn(block, TYPE_AT, 1) || "0",
    size: numberIn(block, ...FIELD.size),
  };
}

/** Each record is "LENGTH key=value\n", where the length counts the whole record. */
export function parseRecords(data: Buffer): Records {
  const records: Records = [];
  for (let at = 0; at < data.length && data[at] !== 0;) {
    const length = parseInt(data.toString("latin1", at, at + 20), 10);
    const [, key, value = ""] = /^\d+ ([^=]+)=(.*)\n$/s.exec(data.toString("utf8", at, at + length)) ?? [];
    if (!key) throw damaged("tar", "an extended header can't be read");
    records.push([key, value]);
    at += length;
  }
  return records;
}
