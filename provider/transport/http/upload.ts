import { Readable } from "node:stream";
import { messageOf, SteadyError } from "../../errors";
import type { StreamedBody } from "./types";

/** A streamed body that must have its declared length. A fault in it is kept in `failure`, apart from the network's. */
export class Upload {
  readonly stream: Readable;
  failure?: SteadyError;
  private source?: Readable;

  constructor(body: StreamedBody, onProgress: () => void) {
    this.stream = Readable.from(this.chunks(body, onProgress), { objectMode: false });
  }

  stop(): void {
    this.source?.destroy();
    this.stream.destroy();
  }

  private async *chunks(body: StreamedBody, onProgress: () => void): AsyncGenerator<Buffer> {
    // The last chunk waits for the source to end well, so a server never gets all of an upload that failed.
    let held: Buffer | undefined;
    let size = 0;
    try {
      this.source = body.stream();
      for await (const chunk of this.source as AsyncIterable<Buffer | string>) {
        if (chunk.length === 0) continue;
        size += Buffer.byteLength(chunk);
        if (size > body.length) break;
        if (held) yield held;
        held = typeof chunk === "string" ? Buffer.from(chunk) : chunk;
        onProgress();
      }
      if (size !== body.length) {
        throw new SteadyError("refused", `The data to upload is not the ${body.length} bytes that were expected.`);
      }
    } catch (error) {
      if (this.stream.destroyed) return;
      this.failure =
        error instanceof SteadyError
          ? error
          : new SteadyError("refused", `Could not read the data to upload: ${messageOf(error)}`);
      throw this.failure;
    }
    if (held) yield held;
  }
}
