import { crc32 } from "node:zlib";
import { MAX_TRAILER_LENGTH } from "../limits";
import { compressionOf } from "./signatures";

/** A stream ends in a CRC-32, the six bytes that it covers, and "YZ". */
const FOOTER_LENGTH = 12;

/** The file without what follows its last stream. Only the end of an .xz file tells where that is. */
export async function* xzStreams(packed: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const heldLength = MAX_TRAILER_LENGTH + FOOTER_LENGTH;
  let held: Buffer = Buffer.alloc(0);
  for await (const chunk of packed) {
    const bytes = Buffer.concat([held, chunk]);
    held = bytes.subarray(-heldLength);
    if (bytes.length > heldLength) yield bytes.subarray(0, -heldLength);
  }
  yield withoutTrailer(held);
}

function withoutTrailer(tail: Buffer): Buffer {
  for (let end = tail.length; end >= FOOTER_LENGTH; end--) {
    if (!isFooter(tail.subarray(end - FOOTER_LENGTH, end))) continue;
    // Zeros may stand between two streams. A further stream with no footer was cut off, and xz has to see that.
    const rest = tail.subarray(end);
    const cutOff = compressionOf(rest.subarray(Math.max(rest.findIndex(Boolean), 0))) === "xz";
    return cutOff ? tail : tail.subarray(0, end);
  }
  return tail;
}

function isFooter(bytes: Buffer): boolean {
  return bytes.toString("latin1", 10) === "YZ" && bytes.readUInt32LE() === crc32(bytes.subarray(4, 10));
}
