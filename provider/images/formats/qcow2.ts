import { MAX_HEAD_LENGTH } from "../limits";
import type { Lookahead } from "../lookahead";
import { BadImage, CONVERT_COMMAND } from "../origin";
import { cutOff, damaged, type Layout, notSelfContained, readExactly, SECTOR } from "./layout";

/** Offsets in the header, which is big-endian. */
const FIELD = {
  version: 4,
  backingFileOffset: 8,
  clusterBits: 20,
  size: 24,
  cryptMethod: 32,
  l1Entries: 36,
  l1Offset: 40,
  refcountTableOffset: 48,
  incompatibleFeatures: 72,
};
const FEATURE = { corrupt: 1n << 1n, externalDataFile: 1n << 2n, extendedL2: 1n << 4n };
const ENTRY = { length: 8, compressed: 1n << 62n, readsAsZero: 1n, offsetMask: 0x00ff_ffff_ffff_fe00n };

export async function inspectQcow2(head: Lookahead): Promise<Layout> {
  const header = await readExactly(head, "qcow2", 0, SECTOR);
  const version = header.readUInt32BE(FIELD.version);
  if (header.readBigUInt64BE(FIELD.backingFileOffset) !== 0n) throw notSelfContained("names a backing file");
  if (version !== 2 && version !== 3) {
    throw new BadImage(`is qcow version ${version}, not qcow2. Convert it with ${CONVERT_COMMAND}.`);
  }
  const features = version === 3 ? header.readBigUInt64BE(FIELD.incompatibleFeatures) : 0n;
  if (features & FEATURE.externalDataFile) throw notSelfContained("keeps its data in an external data file");
  if (features & FEATURE.corrupt) throw damaged("qcow2", "QEMU has marked it as corrupt");
  if (header.readUInt32BE(FIELD.cryptMethod) !== 0) {
    throw new BadImage("is encrypted, and the hypervisor has no key for it. Import a decrypted copy.");
  }
  const clusterBits = header.readUInt32BE(FIELD.clusterBits);
  if (clusterBits < 9 || clusterBits > 21) throw damaged("qcow2", "its cluster size is impossible");

  const l1Offset = Number(header.readBigUInt64BE(FIELD.l1Offset));
  const l1 = new Capture(l1Offset, Math.min(header.readUInt32BE(FIELD.l1Entries) * ENTRY.length, MAX_HEAD_LENGTH));
  const refcountTableOffset = Number(header.readBigUInt64BE(FIELD.refcountTableOffset));
  const l2EntryLength = features & FEATURE.extendedL2 ? 2 * ENTRY.length : ENTRY.length;
  let lastL2: Capture | undefined;

  // The file's length is recorded nowhere, but its last table points at or near its end.
  return {
    format: "qcow2",
    virtualSize: Number(header.readBigUInt64BE(FIELD.size)),
    watch(chunk, offset) {
      l1.watch(chunk, offset);
      if (!lastL2 && offset + chunk.length >= l1.end) {
        const tableOffset = highest(l1.bytes, ENTRY.length, (entry) => entry & ENTRY.offsetMask);
        lastL2 = new Capture(tableOffset, tableOffset > 0 ? 2 ** clusterBits : 0);
      }
      lastL2?.watch(chunk, offset);
    },
    checkEnd({ length }) {
      if (!lastL2 || length < lastL2.end || length <= refcountTableOffset) throw cutOff("qcow2");
      if (length <= highest(lastL2.bytes, l2EntryLength, (entry) => dataOffset(entry, clusterBits))) {
        throw cutOff("qcow2");
      }
    },
  };
}

function dataOffset(l2Entry: bigint, clusterBits: number): bigint {
  if (l2Entry & ENTRY.compressed) return BigInt.asUintN(62 - (clusterBits - 8), l2Entry);
  return l2Entry & ENTRY.readsAsZero ? 0n : l2Entry & ENTRY.offsetMask;
}

function highest(table: Buffer, entryLength: number, offsetOf: (entry: bigint) => bigint): number {
  let found = 0;
  for (let at = 0; at < table.length; at += entryLength) {
    found = Math.max(found, Number(offsetOf(table.readBigUInt64BE(at))));
  }
  return found;
}

/** Keeps one range of a stream as it goes by. What has passed already reads as zeros. */
class Capture {
  readonly bytes: Buffer;
  readonly end: number;

  constructor(
    private readonly start: number,
    length: number,
  ) {
    this.bytes = Buffer.alloc(length);
    this.end = start + length;
  }

  watch(chunk: Buffer, offset: number): void {
    const from = Math.max(this.start, offset);
    const to = Math.min(this.end, offset + chunk.length);
    if (from < to) chunk.copy(this.bytes, from - this.start, from - offset, to - offset);
  }
}
