import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { SteadyError } from "../../provider/errors";
import { type Digest, type ImageContent, imageContent, type ImageKind, type ImageOrigin } from "../../provider/images";
import { systemClock } from "../../provider/time";
import { tempDir, tempFile } from "./fixtures";

export const MIB = 1024 * 1024;
export const quiet = { clock: systemClock, progress: () => {} };

export function contentOf(t: TestContext, from: ImageOrigin | Buffer, checksum?: Digest, as?: ImageKind): ImageContent {
  const content = imageContent(Buffer.isBuffer(from) ? { path: tempFile(t, from) } : from, checksum, quiet, as);
  t.after(() => content.release());
  return content;
}

export async function readAll(content: ImageContent): Promise<Buffer> {
  const chunks: Buffer[] = [];
  for await (const chunk of (await content.open()).bytes) chunks.push(chunk);
  return Buffer.concat(chunks);
}

export function assertSameBytes(actual: Buffer, expected: Buffer): void {
  assert.equal(actual.length, expected.length);
  assert.ok(actual.equals(expected), "the bytes differ");
}

export async function assertRefused(work: Promise<unknown>, message: RegExp): Promise<void> {
  await assert.rejects(work, (error) => {
    assert.ok(error instanceof SteadyError, String(error));
    assert.match(error.message, message);
    return true;
  });
}

/** The same bytes every time, and they don't compress. */
export function noise(length: number, seed = "noise"): Buffer {
  return createHash("shake128", { outputLength: length }).update(seed).digest();
}

/** A 4 MiB disk with data at both ends and a hole between. */
export const disk = Buffer.concat([noise(MIB / 4), Buffer.alloc(3.5 * MIB), noise(MIB / 4, "end")]);

export function packed(command: string, bytes: Buffer, ...options: string[]): Buffer {
  return execFileSync(command, ["-c", ...options], { input: bytes, maxBuffer: 64 * MIB });
}

/** Runs qemu-img in a new directory, and gives the file `out` that it made there. */
export function qemuImg(t: TestContext, ...commands: string[][]): Buffer {
  const cwd = tempDir(t);
  for (const command of commands) execFileSync("qemu-img", command, { cwd });
  return readFileSync(join(cwd, "out"));
}

export function converted(t: TestContext, ...options: string[]): Buffer {
  return qemuImg(t, ["convert", "-f", "raw", ...options, tempFile(t, disk), "out"]);
}

export function edited(bytes: Buffer, edit: (copy: Buffer) => unknown): Buffer {
  const copy = Buffer.from(bytes);
  edit(copy);
  return copy;
}
