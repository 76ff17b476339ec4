import { CHUNK, KIB } from "./limits";

/** A stretch of an image: bytes to write, or a count of zeros to skip. */
export type Extent = { offset: number; data: Buffer } | { offset: number; hole: number };

/** Shorter runs of zeros cost more to describe than to send. It is also a qcow2 cluster. */
const BLOCK = 64 * KIB;
const ZEROS = Buffer.alloc(BLOCK);

/** Splits one chunk that begins at `offset` in its image. The data are views of the chunk, not copies. */
export function* chunkExtents(chunk: Buffer, offset: number): Generator<Extent> {
  const extent = (from: number, to: number, zero: boolean): Extent =>
    zero ? { offset: offset + from, hole: to - from } : { offset: offset + from, data: chunk.subarray(from, to) };

  let runStart = 0;
  let runIsZero = false;
  for (let start = 0, end = 0; start < chunk.length; start = end) {
    // Blocks are aligned in the image, not in the chunk, so that the holes fall on a file system's own blocks.
    end = Math.min(start + BLOCK - ((offset + start) % BLOCK), chunk.length);
    const zero = ZEROS.compare(chunk, start, end, 0, end - start) === 0;
    if (start > 0 && zero !== runIsZero) {
      yield extent(runStart, start, runIsZero);
      runStart = start;
    }
    runIsZero = zero;
  }
  if (chunk.length > 0) yield extent(runStart, chunk.length, runIsZero);
}

/** Splits a stream into data and holes that cover it in order. Adjacent holes come as one; data are at most 1 MiB. */
export async function* extentsOf(bytes: AsyncIterable<Buffer>): AsyncGenerator<Extent> {
  let covered = 0;
  let seen = 0;
  for await (const chunk of bytes) {
    for (let start = 0; start < chunk.length; start += CHUNK) {
      for (const extent of chunkExtents(chunk.subarray(start, start + CHUNK), seen + start)) {
        if ("hole" in extent) continue;
        if (extent.offset > covered) yield { offset: covered, hole: extent.offset - covered };
        yield extent;
        covered = extent.offset + extent.data.length;
      }
    }
    seen += chunk.length;
  }
  if (seen > covered) yield { offset: covered, hole: seen - covered };
}
