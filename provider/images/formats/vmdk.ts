import { MIB } from "../limits";
import type { Lookahead } from "../lookahead";
import { cutOff, damaged, hasText, type Layout, notSelfContained, readExactly, SECTOR, TAIL_LENGTH } from "./layout";

export const VMDK_MAGIC = "KDMV";

/** Offsets in the sparse header. Each field is a little-endian count of sectors. */
const FIELD = { capacity: 12, descriptorOffset: 28, descriptorSize: 36, directoryOffset: 56, overhead: 64 };
const DIRECTORY_IN_FOOTER = 0xffff_ffff_ffff_ffffn;
const MAX_DESCRIPTOR_LENGTH = MIB;
/** QEMU and libvirt look for a parent here, wherever the header says that the descriptor is. */
const USUAL_DESCRIPTOR = { offset: SECTOR, length: 20 * SECTOR };

function bytesAt(header: Buffer, field: number): number {
  return Number(header.readBigUInt64LE(field)) * SECTOR;
}

export async function inspectVmdk(head: Lookahead): Promise<Layout> {
  const header = await readExactly(head, "VMDK", 0, SECTOR);
  const virtualSize = bytesAt(header, FIELD.capacity);
  // Without a capacity, QEMU takes the file for a descriptor and opens the extents that it lists.
  if (virtualSize === 0) throw notSelfContained("is a VMDK whose extents are in other files");

  const descriptorLength = bytesAt(header, FIELD.descriptorSize);
  if (descriptorLength > MAX_DESCRIPTOR_LENGTH) throw damaged("VMDK", "its descriptor is too long");
  const descriptor = await readExactly(head, "VMDK", bytesAt(header, FIELD.descriptorOffset), descriptorLength);
  const usual = await head.read(USUAL_DESCRIPTOR.offset, USUAL_DESCRIPTOR.length);
  if (descriptor.includes("parentFileNameHint") || usual.includes("parentFileNameHint")) {
    throw notSelfContained("is a VMDK snapshot that names a parent disk");
  }
  if (!describesOnlyItself(descriptor.toString("latin1"))) {
    throw notSelfContained("is a VMDK whose extents are in other files");
  }

  return {
    format: "vmdk",
    virtualSize,
    checkEnd({ length, tail }) {
      if (length < bytesAt(header, FIELD.overhead)) throw cutOff("VMDK");
      if (header.readBigUInt64LE(FIELD.directoryOffset) === DIRECTORY_IN_FOOTER) checkFooter(header, tail);
    },
  };
}

function describesOnlyItself(descriptor: string): boolean {
  const lines = descriptor.split(/[\r\n\0]+/).map((line) => line.trim());
  const types = lines.filter((line) => line.startsWith("createType"));
  const extents = lines.filter((line) => /^(RW|RDONLY|NOACCESS)\s/.test(line));
  return (
    types.length === 1 &&
    types.every((line) => /"(monolithicSparse|streamOptimized)"$/.test(line)) &&
    extents.length === 1 &&
    extents.every((line) => /^\w+\s+\d+\s+SPARSE\s/.test(line))
  );
}

/** A streamed VMDK repeats its header at the end, and that copy is the one that counts. */
function checkFooter(header: Buffer, tail: Buffer): void {
  const footer = tail.subarray(SECTOR);
  if (tail.length < TAIL_LENGTH || !hasText(footer, 0, VMDK_MAGIC)) throw cutOff("VMDK");
  const checked = [FIELD.capacity, FIELD.descriptorOffset, FIELD.descriptorSize];
  if (checked.some((field) => footer.readBigUInt64LE(field) !== header.readBigUInt64LE(field))) {
    throw notSelfContained("is a VMDK whose footer describes another disk than its header does");
  }
}
