// libvirt doesn't say which snapshots a disk really has. A copy of the file, as by `qemu-img convert`, has none.
import type { Storage } from "./storage";

const MAGIC = 0x514649fb;
const HEADER = 72;
/** An entry's part of fixed size. Its extra data, its id and its name follow. */
const ENTRY = 40;
/** More than an entry takes in practice. */
const ROOM_FOR_ENTRY = 1024;

/** The names in a qcow2 volume's table of snapshots, or nothing if that can't be read whole. */
export async function snapshotsInside(storage: Storage, volume: string): Promise<string[] | undefined> {
  const header = await storage.read(volume, { offset: 0, length: HEADER });
  if (header.length < HEADER || header.readUInt32BE() !== MAGIC) return undefined;
  const [count, offset] = [header.readUInt32BE(60), Number(header.readBigUInt64BE(64))];
  if (count === 0) return [];

  const table = await storage.read(volume, { offset, length: Math.min(count, 4096) * ROOM_FOR_ENTRY });
  const names: string[] = [];
  for (let at = 0; names.length < count; at = Math.ceil(at / 8) * 8) {
    if (at + ENTRY > table.length) return undefined;
    const start = at + ENTRY + table.readUInt32BE(at + 36) + table.readUInt16BE(at + 12);
    at = start + table.readUInt16BE(at + 14);
    names.push(table.toString("utf8", start, at));
  }
  return names;
}
