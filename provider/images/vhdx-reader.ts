import { createReadStream } from "node:fs";
import { type FileHandle, open } from "node:fs/promises";
import { chunkExtents, type Extent } from "./extents";
import { damaged, readAt } from "./formats/layout";
import { vhdxGeometry } from "./formats/vhdx";
import { CHUNK, KIB, MIB } from "./limits";
import { Lookahead } from "./lookahead";
import type { SpooledImage } from "./types";

const HEADERS = { offsets: [64 * KIB, 128 * KIB], sequence: 8, logGuid: 48 };
const FULLY_PRESENT = 6;
/** The table has an entry for a sector bitmap after each run of this many sectors. */
const SECTORS_PER_BITMAP = 2 ** 23;

/** The disk inside a VHDX, in order. */
export async function* unpackVhdx({ path, virtualSize }: SpooledImage): AsyncGenerator<Extent> {
  const head = new Lookahead(createReadStream(path));
  const { table, blockSize, sectorSize } = await vhdxGeometry(head).finally(() => head.close());
  if (blockSize < MIB || blockSize > 256 * MIB || ![512, 4096].includes(sectorSize)) {
    throw damaged("VHDX", "its block or sector size is out of range");
  }

  const file = await open(path);
  try {
    await requireEmptyLog(file);
    const blocksPerBitmap = (SECTORS_PER_BITMAP * sectorSize) / blockSize;
    for (let block = 0, offset = 0; offset < virtualSize; block++, offset += blockSize) {
      const length = Math.min(blockSize, virtualSize - offset);
      const entry = (
        await readAt(file, "VHDX", table + 8 * (block + Math.floor(block / blocksPerBitmap)), 8)
      ).readBigUInt64LE();
      if (Number(entry & 7n) !== FULLY_PRESENT) {
        yield { offset, hole: length };
        continue;
      }
      for (let at = 0; at < length; at += CHUNK) {
        yield* chunkExtents(
          await readAt(file, "VHDX", Number(entry >> 20n) * MIB + at, Math.min(CHUNK, length - at)),
          offset + at,
        );
      }
    }
  } finally {
    await file.close();
  }
}

async function requireEmptyLog(file: FileHandle): Promise<void> {
  const headers = await Promise.all(HEADERS.offsets.map((offset) => readAt(file, "VHDX", offset, 64)));
  const sequence = (header: Buffer): number => Number(header.readBigUInt64LE(HEADERS.sequence));
  const [current] = headers.sort((one, other) => sequence(other) - sequence(one));
  if (current?.subarray(HEADERS.logGuid).some(Boolean)) throw damaged("VHDX", "it was not closed cleanly");
}
