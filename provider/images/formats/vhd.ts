import type { Lookahead } from "../lookahead";
import { cutOff, damaged, hasText, type ImageEnd, type Layout, notSelfContained, readExactly, SECTOR } from "./layout";

export const VHD_MAGIC = "conectix";

/** Offsets in the footer, which is one big-endian sector. All but a fixed VHD also begin with a copy of it. */
const FIELD = { currentSize: 48, diskType: 60 };
const DISK_TYPE = { fixed: 2, dynamic: 3, differencing: 4 };

function requireType(footer: Buffer, expected: number): void {
  const type = footer.readUInt32BE(FIELD.diskType);
  if (type === DISK_TYPE.differencing) throw notSelfContained("is a differencing VHD that names a parent disk");
  if (type !== expected) throw damaged("VHD", "its disk type doesn't fit its layout");
}

function footerOf({ tail }: ImageEnd): Buffer | undefined {
  const footer = tail.subarray(-SECTOR);
  return footer.length === SECTOR && hasText(footer, 0, VHD_MAGIC) ? footer : undefined;
}

export async function inspectDynamicVhd(head: Lookahead): Promise<Layout> {
  const copy = await readExactly(head, "VHD", 0, SECTOR);
  requireType(copy, DISK_TYPE.dynamic);
  return {
    format: "vhd",
    virtualSize: Number(copy.readBigUInt64BE(FIELD.currentSize)),
    checkEnd(end) {
      const footer = footerOf(end);
      if (!footer || end.length === SECTOR) throw cutOff("VHD");
      requireType(footer, DISK_TYPE.dynamic);
    },
  };
}

/**
 * Whether a raw file of this length is passed on whole, which has to be decided before its end is seen. Disks come in
 * whole pages and a VHD footer adds one sector. The rare footer that fills a page stays, as a harmless last sector.
 */
export function isWholeDisk(length: number): boolean {
  return length % (8 * SECTOR) === 0;
}

/** A raw disk, or a fixed VHD, which becomes one by losing its footer. */
export const rawLayout: Layout = {
  format: "raw",
  checkEnd(end) {
    const footer = footerOf(end);
    if (footer) requireType(footer, DISK_TYPE.fixed);
  },
  trailerLength: (end) => (footerOf(end) && !isWholeDisk(end.length) ? SECTOR : 0),
};
