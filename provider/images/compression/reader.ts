import { formatBytes, MAX_TRAILER_LENGTH } from "../limits";
import { BadImage } from "../origin";
import type { Compression } from "../types";
import { compressionOf, SIGNATURE_LENGTH } from "./signatures";

export function corrupt(compression: Compression, detail: string): BadImage {
  return new BadImage(`is a cut-off or corrupt .${compression} file (${detail}). Get a fresh copy.`);
}

/** Reads a compressed file in pieces of any length. Each method gives fewer bytes where the file ends. */
export class PackedReader {
  private readonly source: AsyncIterator<Buffer>;
  private unread: Buffer = Buffer.alloc(0);

  constructor(
    private readonly compression: Compression,
    chunks: AsyncIterable<Buffer>,
  ) {
    this.source = chunks[Symbol.asyncIterator]();
  }

  async peek(length: number): Promise<Buffer> {
    while (this.unread.length < length) {
      const next = await this.source.next();
      if (next.done) break;
      this.unread = this.unread.length > 0 ? Buffer.concat([this.unread, next.value]) : next.value;
    }
    return this.unread.subarray(0, length);
  }

  /** All that has arrived and is unread, which is at least one byte. */
  async peekAvailable(): Promise<Buffer> {
    await this.peek(1);
    return this.unread;
  }

  async take(length: number): Promise<Buffer> {
    const bytes = await this.peek(length);
    this.unread = this.unread.subarray(bytes.length);
    return bytes;
  }

  async takeExactly(length: number): Promise<Buffer> {
    const bytes = await this.take(length);
    if (bytes.length < length) throw corrupt(this.compression, "unexpected end of file");
    return bytes;
  }

  /** Call it where a stream has ended. If no other begins there, it reads the rest of the file. */
  async hasAnotherStream(): Promise<boolean> {
    if (compressionOf(await this.peek(SIGNATURE_LENGTH)) === this.compression) return true;
    // More than a signature's worth is likely to be a further stream whose start is damaged. Zeros are padding.
    let nonZero = 0;
    for (let rest = await this.peekAvailable(); rest.length > 0; rest = await this.peekAvailable()) {
      nonZero += (await this.take(rest.length)).filter(Boolean).length;
      if (nonZero > MAX_TRAILER_LENGTH) {
        throw corrupt(this.compression, `over ${formatBytes(MAX_TRAILER_LENGTH)} of something else follows its data`);
      }
    }
    return false;
  }
}
