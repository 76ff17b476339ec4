import type { FileHandle } from "node:fs/promises";
import { cutOff } from "../formats/layout";
import { CHUNK } from "../limits";

/** Gives up to `length` bytes from that position, and none at the end. Positions never go back. */
type ReadSome = (position: number, length: number) => Promise<Buffer>;

/** The bytes of a tar, from front to back. */
export class TarSource {
  /** Move it forward to skip. */
  position = 0;

  private constructor(private readonly readSome: ReadSome) {}

  /** What is skipped is not read. */
  static ofFile(file: FileHandle): TarSource {
    return new TarSource(async (position, length) => {
      const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(length), 0, length, position);
      return buffer.subarray(0, bytesRead);
    });
  }

  static ofStream(chunks: AsyncIterable<Buffer>): TarSource {
    const source = chunks[Symbol.asyncIterator]();
    let held: Buffer = Buffer.alloc(0);
    let heldAt = 0;
    return new TarSource(async (position, length) => {
      while (heldAt + held.length <= position) {
        const next = await source.next();
        if (next.done) return Buffer.alloc(0);
        heldAt += held.length;
        held = next.value;
      }
      return held.subarray(position - heldAt, position - heldAt + length);
    });
  }

  /** Gives fewer bytes where the tar ends. */
  async *available(length: number): AsyncGenerator<Buffer> {
    for (const end = this.position + length; this.position < end;) {
      const chunk = await this.readSome(this.position, Math.min(end - this.position, CHUNK));
      if (chunk.length === 0) return;
      this.position += chunk.length;
      yield chunk;
    }
  }

  async *chunks(length: number): AsyncGenerator<Buffer> {
    const end = this.position + length;
    yield* this.available(length);
    if (this.position < end) throw cutOff("tar");
  }

  async take(length: number): Promise<Buffer> {
    const parts: Buffer[] = [];
    for await (const chunk of this.chunks(length)) parts.push(chunk);
    return Buffer.concat(parts);
  }
}
