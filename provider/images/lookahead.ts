import { formatBytes, MAX_HEAD_LENGTH } from "./limits";
import { BadImage, CONVERT_COMMAND } from "./origin";

/** Lets the start of a stream be read in any order, and then the whole stream be read from its first byte. */
export class Lookahead {
  private readonly source: AsyncIterator<Buffer>;
  private held: Buffer[] = [];
  private heldLength = 0;

  constructor(chunks: AsyncIterable<Buffer>) {
    this.source = chunks[Symbol.asyncIterator]();
  }

  /** Gives fewer bytes where the stream ends. */
  async read(offset: number, length: number): Promise<Buffer> {
    const end = offset + length;
    if (end > MAX_HEAD_LENGTH) {
      throw new BadImage(
        `has headers beyond its first ${formatBytes(MAX_HEAD_LENGTH)}, where they can't be checked. ` +
          `Rewrite it with ${CONVERT_COMMAND}.`,
      );
    }
    while (this.heldLength < end) {
      const next = await this.source.next();
      if (next.done) break;
      this.held.push(next.value);
      this.heldLength += next.value.length;
    }
    if (this.held.length > 1) this.held = [Buffer.concat(this.held)];
    return (this.held[0] ?? Buffer.alloc(0)).subarray(offset, end);
  }

  async *fromStart(): AsyncGenerator<Buffer> {
    yield* this.held.splice(0);
    for (let next = await this.source.next(); !next.done; next = await this.source.next()) yield next.value;
  }

  /** Lets the source go. It doesn't wait, because a read from the network may still be under way. */
  close(): void {
    this.source.return?.().catch(() => {});
  }
}
