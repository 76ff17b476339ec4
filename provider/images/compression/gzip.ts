import { crc32, createInflateRaw, type InflateRaw } from "node:zlib";
import { messageOf, SteadyError } from "../../errors";
import { CHUNK } from "../limits";
import { corrupt, PackedReader } from "./reader";

// Node's gunzip fails on anything but zeros after the last member, and drops its last output when it does. So the
// members (RFC 1952) are told apart here, and Node unpacks only what is inside each.

const FLAGS = { headerCrc: 2, extra: 4, name: 8, comment: 16 };

export async function* gunzip(packed: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  const reader = new PackedReader("gz", packed);
  do {
    await skipHeader(reader);
    let crc = 0;
    let length = 0;
    for await (const chunk of inflate(reader)) {
      crc = crc32(chunk, crc);
      length += chunk.length;
      yield chunk;
    }
    const footer = await reader.takeExactly(8);
    if (footer.readUInt32LE(0) !== crc || footer.readUInt32LE(4) !== length % 2 ** 32) {
      throw corrupt("gz", "incorrect data check");
    }
  } while (await reader.hasAnotherStream());
}

async function skipHeader(reader: PackedReader): Promise<void> {
  const flags = (await reader.takeExactly(10)).readUInt8(3);
  if (flags & FLAGS.extra) await reader.takeExactly((await reader.takeExactly(2)).readUInt16LE());
  if (flags & FLAGS.name) await skipString(reader);
  if (flags & FLAGS.comment) await skipString(reader);
  if (flags & FLAGS.headerCrc) await reader.takeExactly(2);
}

async function skipString(reader: PackedReader): Promise<void> {
  for (;;) {
    const available = await reader.peekAvailable();
    const end = available.indexOf(0);
    await reader.takeExactly(end >= 0 ? end + 1 : Math.max(available.length, 1));
    if (end >= 0) return;
  }
}

/** Unpacks one deflate stream, and leaves the reader at the first byte after it. */
async function* inflate(reader: PackedReader): AsyncGenerator<Buffer> {
  const inflater = createInflateRaw({ chunkSize: CHUNK });
  const fed = feed(reader, inflater).catch((error: Error) => void inflater.destroy(error));
  try {
    yield* inflater;
  } catch (error) {
    throw error instanceof SteadyError ? error : corrupt("gz", messageOf(error));
  }
  await fed;
}

async function feed(reader: PackedReader, inflater: InflateRaw): Promise<void> {
  while (!inflater.destroyed) {
    const chunk = await reader.peekAvailable();
    if (chunk.length === 0) throw corrupt("gz", "unexpected end of file");
    const before = inflater.bytesWritten;
    await new Promise((resolve) => inflater.write(chunk, resolve));
    const used = await reader.take(inflater.bytesWritten - before);
    if (used.length < chunk.length) return;
  }
}
