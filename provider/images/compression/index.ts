import type { Compression } from "../types";
import { gunzip } from "./gzip";
import { unpackWithTool } from "./tool";
import { xzStreams } from "./xz";
import { zstdFrames } from "./zstd";

export { compressionOf, SIGNATURE_LENGTH } from "./signatures";

/**
 * Unpacks a file of one or more streams. Some publishers append a signature to it, which is ignored.
 * `packed` is always read to its end, because the checksum covers that part too.
 */
export function decompress(compression: Compression, packed: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  if (compression === "gz") return gunzip(packed);
  // bzip2 ignores what follows its last stream by itself. The other two call it damage, so they never get it.
  const streams = compression === "xz" ? xzStreams(packed) : compression === "zst" ? zstdFrames(packed) : packed;
  return unpackWithTool(compression, streams);
}
