import { KIB } from "../limits";
import { cutOff, hasText, type Layout } from "./layout";

// ISO 9660 and UDF both describe a disc in a row of descriptors, one to a sector, after 32 KiB that are left free.

const CD_SECTOR = 2 * KIB;
const FIRST_DESCRIPTOR = 32 * KIB;
/** Offsets in a descriptor. The last two are in ISO 9660's primary one. */
const FIELD = { type: 0, identifier: 1, blocks: 80, blockSize: 128 };
const PRIMARY = 1;

function descriptorsIn(start: Buffer): Buffer[] {
  const descriptors: Buffer[] = [];
  for (let at = FIRST_DESCRIPTOR; at + CD_SECTOR <= start.length; at += CD_SECTOR) {
    descriptors.push(start.subarray(at, at + CD_SECTOR));
  }
  return descriptors;
}

/** True for ISO 9660, for UDF, and for a bridge disc that has both, as Windows' installers do. */
export function isCd(start: Buffer): boolean {
  const says = (at: number, ...words: string[]): boolean =>
    words.some((word) => hasText(start, FIRST_DESCRIPTOR + at * CD_SECTOR + FIELD.identifier, word));
  return says(0, "CD001") || (says(0, "BEA01") && says(1, "NSR02", "NSR03"));
}

/** Nothing is taken off its end. Only ISO 9660 says at its start how long the disc is. */
export function cdLayout(start: Buffer): Layout {
  const primary = descriptorsIn(start).find(
    (descriptor) => descriptor[FIELD.type] === PRIMARY && hasText(descriptor, FIELD.identifier, "CD001"),
  );
  const declared = primary ? primary.readUInt32LE(FIELD.blocks) * primary.readUInt16LE(FIELD.blockSize) : 0;
  const requireLength = (length: number): void => {
    if (length < declared) throw cutOff("CD image");
  };
  return { format: "raw", requireLength, checkEnd: ({ length }) => requireLength(length) };
}
