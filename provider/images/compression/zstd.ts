import { CHUNK } from "../limits";
import { PackedReader } from "./reader";

// Only the lengths in a frame (RFC 8878) are read here, to find where it ends. zstd checks all the rest.

const FRAME_MAGIC = 0xfd2fb528;
const REPEATED_BYTE_BLOCK = 1;

/** The file without what follows its last frame. */
export async function* zstdFrames(packed: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const reader = new PackedReader("zst", packed);
  do {
    const magic = await reader.takeExactly(4);
    yield magic;
    yield* magic.readUInt32LE() === FRAME_MAGIC ? frame(reader) : skippableFrame(reader);
  } while (await reader.hasAnotherStream());
}

async function* frame(reader: PackedReader): AsyncGenerator<Buffer> {
  const [descriptor = 0] = await reader.peek(1);
  const singleSegment = Boolean(descriptor & 0x20);
  const windowLength = singleSegment ? 0 : 1;
  const dictionaryIdLength = [0, 1, 2, 4][descriptor & 3] ?? 0;
  const contentSizeLength = [singleSegment ? 1 : 0, 2, 4, 8][descriptor >> 6] ?? 0;
  yield await reader.takeExactly(1 + windowLength + dictionaryIdLength + contentSizeLength);

  for (let last = false; !last;) {
    const header = await reader.takeExactly(3);
    const bits = header.readUIntLE(0, 3);
    last = Boolean(bits & 1);
    const length = ((bits >> 1) & 3) === REPEATED_BYTE_BLOCK ? 1 : bits >> 3;
    yield Buffer.concat([header, await reader.takeExactly(length)]);
  }
  const hasChecksum = Boolean(descriptor & 4);
  if (hasChecksum) yield await reader.takeExactly(4);
}

async function* skippableFrame(reader: PackedReader): AsyncGenerator<Buffer> {
  const length = await reader.takeExactly(4);
  yield length;
  for (let left = length.readUInt32LE(); left > 0; left -= CHUNK) yield await reader.takeExactly(Math.min(left, CHUNK));
}
