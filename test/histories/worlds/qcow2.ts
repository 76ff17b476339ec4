// Reads disks as a guest would see them. A history looks at every disk after every event, and qemu-img is too slow for that.
import { closeSync, existsSync, openSync, readSync } from "node:fs";
import path from "node:path";

const OFFSET_BITS = 0x00ff_ffff_ffff_fe00n;

/** Shorter than `length` if the file ends first. */
export function bytesAt(file: string, offset: number, length: number) {
  const [descriptor, bytes] = [openSync(file, "r"), Buffer.alloc(length)];
  try {
    return bytes.subarray(0, readSync(descriptor, bytes, 0, length, offset));
  } finally {
    closeSync(descriptor);
  }
}

export function headerOf(file: string) {
  const header = bytesAt(file, 0, 72);
  if (header.length < 72 || header.toString("latin1", 0, 4) !== "QFI\xfb") return undefined;
  const backing = bytesAt(file, Number(header.readBigUInt64BE(8)), header.readUInt32BE(16)).toString();
  return {
    backing: backing && path.resolve(path.dirname(file), backing),
    cluster: 2 ** header.readUInt32BE(20),
    size: Number(header.readBigUInt64BE(24)),
    table: Number(header.readBigUInt64BE(40)),
  };
}

/** The file, and then each that it is an overlay on. The last one may be missing. */
export function chainOf(file: string): string[] {
  const backing = existsSync(file) && headerOf(file)?.backing;
  return [file, ...(backing ? chainOf(backing) : [])];
}

/** What the guest reads from `offset` to the end of its cluster, or nothing if that was never written. */
export function guestBytes(file: string, offset: number): Buffer | undefined {
  if (!existsSync(file)) return undefined;
  const header = headerOf(file);
  if (!header) return bytesAt(file, offset, 512);
  const { backing, cluster, table } = header;
  const entry = (at: number, index: number) => {
    const bytes = bytesAt(file, at + 8 * index, 8);
    return at && bytes.length === 8 ? Number(bytes.readBigUInt64BE() & OFFSET_BITS) : 0;
  };
  const [index, perTable] = [Math.floor(offset / cluster), cluster / 8];
  const data = entry(entry(table, Math.floor(index / perTable)), index % perTable);
  if (data) return bytesAt(file, data + (offset % cluster), cluster - (offset % cluster));
  return backing ? guestBytes(backing, offset) : undefined;
}
