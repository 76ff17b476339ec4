import { open } from "node:fs/promises";
import type { Extent, SpooledImage } from "../../images";
import { MIB } from "../../spec/scalars";
import { refusal } from "./failures";

const SECTOR = 512;
/** Offsets in the footer's copy, and in the header that it points to. All are big-endian. */
const FIELD = { header: 16, table: 16, blockSize: 32 };
const ABSENT = 0xffffffff;

/** The disk inside a dynamic VHD, in order. */
export async function* unpackVhd({ path, virtualSize }: SpooledImage): AsyncGenerator<Extent> {
  const file = await open(path);
  const readAt = async (position: number, length: number): Promise<Buffer> => {
    const { buffer, bytesRead } = await file.read(Buffer.allocUnsafe(length), 0, length, position);
    if (bytesRead < length) throw refusal("The VHD is damaged: it points past its own end.");
    return buffer;
  };
  try {
    const header = await readAt(Number((await readAt(0, SECTOR)).readBigUInt64BE(FIELD.header)), SECTOR);
    const [table, blockSize] = [Number(header.readBigUInt64BE(FIELD.table)), header.readUInt32BE(FIELD.blockSize)];
    if (blockSize < SECTOR || blockSize > 256 * MIB)
      throw refusal("The VHD is damaged: its block size is out of range.");
    // Each block begins with a bitmap of its sectors, padded to whole sectors.
    const bitmap = Math.ceil(blockSize / SECTOR / 8 / SECTOR) * SECTOR;
    for (let block = 0, offset = 0; offset < virtualSize; block++, offset += blockSize) {
      const length = Math.min(blockSize, virtualSize - offset);
      const sector = (await readAt(table + 4 * block, 4)).readUInt32BE();
      yield sector === ABSENT
        ? { offset, hole: length }
        : { offset, data: await readAt(sector * SECTOR + bitmap, length) };
    }
  } finally {
    await file.close();
  }
}
