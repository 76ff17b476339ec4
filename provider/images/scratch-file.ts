import { randomUUID } from "node:crypto";
import { rmSync } from "node:fs";
import { type FileHandle, open, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { messageOf, SteadyError } from "../errors";
import { chunkExtents } from "./extents";

const LINUX = process.platform === "linux";

/** Files that still have a name, on systems where an open file can't be reached without one. */
const named = new Set<string>();
process.once("exit", () => named.forEach((path) => rmSync(path, { force: true })));

function scratchDirectory(): string {
  // Linux often keeps /tmp in memory, which a disk image would fill.
  return LINUX && !process.env.TMPDIR ? "/var/tmp" : tmpdir();
}

function cannotStore(error: unknown): never {
  throw new SteadyError(
    "refused",
    `Could not keep a temporary copy of the image in ${scratchDirectory()} (${messageOf(error)}). ` +
      "Free some space there, or set TMPDIR to another directory.",
  );
}

/** A private, sparse temporary file. On Linux it has no name, so not even a killed process leaves it behind. */
export class ScratchFile {
  length = 0;

  private constructor(
    private readonly handle: FileHandle,
    readonly path: string,
  ) {}

  static async create(): Promise<ScratchFile> {
    const path = join(scratchDirectory(), `steadyvm-${randomUUID()}`);
    const handle = await open(path, "wx+", 0o600).catch(cannotStore);
    if (!LINUX) {
      named.add(path);
      return new ScratchFile(handle, path);
    }
    await rm(path);
    return new ScratchFile(handle, `/proc/${process.pid}/fd/${handle.fd}`);
  }

  async append(chunk: Buffer): Promise<void> {
    const end = this.length + chunk.length;
    try {
      for (const extent of chunkExtents(chunk, this.length)) {
        if ("data" in extent) await this.write(extent.data, extent.offset);
        else if (extent.offset + extent.hole === end) await this.handle.truncate(end);
      }
    } catch (error) {
      cannotStore(error);
    }
    this.length = end;
  }

  private async write(data: Buffer, offset: number): Promise<void> {
    for (let done = 0; done < data.length;) {
      done += (await this.handle.write(data, done, data.length - done, offset + done)).bytesWritten;
    }
  }

  async read(offset: number, length: number): Promise<Buffer> {
    const { buffer, bytesRead } = await this.handle.read(Buffer.allocUnsafe(length), 0, length, offset);
    return buffer.subarray(0, bytesRead);
  }

  async discard(): Promise<void> {
    await this.handle.close();
    if (named.delete(this.path)) await rm(this.path, { force: true });
  }
}
