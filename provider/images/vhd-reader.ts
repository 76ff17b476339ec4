import { open } from "node:fs/promises";
import type { Extent } from "./extents";
import { damaged, readAt, SECTOR } from "./formats/layout";
import { MIB } from "./limits";
import type { SpooledImage } from "./types";

/** Offsets in the footer's copy, and in the header that it points to. All are big-endian. */
const FIELD = { header: 16, table: 16, blockSize: 32 };
const ABSENT = 0xffffffff;

/** The disk inside a dynamic VHD, in order. */
export async function* unpackVhd({ path, virtualSize }: SpooledImage): AsyncGenerator<Extent> {
  const file = await open(path);
  const read = (position: number, length: number): Promise<Buffer> => readAt(file, "VHD", position, length);
  try {
    const header = await read(Number((await read(0, SECTOR)).readBigUInt64BE(FIELD.header)), SECTOR);
    const [table, blockSize] = [Number(header.readBigUInt64BE(FIELD.table)), header.readUInt32BE(FIELD.blockSize)];
    if (blockSize < SECTOR || blockSize > 256 * MIB) throw damaged("VHD", "its block size is out of range");
    // Each block begins with a bitmap of its sectors, padded to whole sectors.
    const bitmap = Math.ceil(blockSize / SECTOR / 8 / SECTOR) * SECTOR;
    for (let block = 0, offset = 0; offset < virtualSize; block++, offset += blockSize) {
      const length = Math.min(blockSize, virtualSize - offset);
      const sector = (await read(table + 4 * block, 4)).readUInt32BE();
      yield sector === ABSENT
        ? { offset, hole: length }
        : { offset, data: await read(sector * SECTOR + bitmap, length) };
    }
  } finally {
    await file.close();
  }
}
