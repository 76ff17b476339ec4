import { KIB } from "../limits";
import type { Lookahead } from "../lookahead";
import { cutOff, damaged, hasText, type Layout, notSelfContained, readExactly } from "./layout";

const REGION_TABLE_OFFSET = 192 * KIB;
const TABLE_LENGTH = 64 * KIB;

/** Both tables are little-endian lists of entries that begin with a GUID and go on with an offset. */
const REGION_TABLE = { signature: "regi", count: 8, firstEntry: 16 };
const METADATA_TABLE = { signature: "metadata", count: 10, firstEntry: 32 };
const ENTRY = { length: 32, offset: 16, regionLength: 24 };
const FILE_PARAMETERS = { flags: 4, hasParent: 0b10 };

const GUID = {
  metadataRegion: "8b7ca206-4790-4b9a-b8fe-575f050f886e",
  blockTable: "2dc27766-f623-4200-9d64-115e9bfd4a08",
  logicalSectorSize: "8141bf1d-a96f-4709-ba47-f233a8faab5f",
  fileParameters: "caa16737-fa36-4d43-b3b6-33f0aa44e76b",
  virtualDiskSize: "2fa54224-cd1b-4876-b211-5dbed83bf4b8",
  parentLocator: "a8d35f2d-b30b-454d-abf7-d3d84834ab0c",
};

/** A GUID's first three groups are stored in reverse. */
function stored(guid: string): string {
  const groups = guid.split("-").map((group) => Buffer.from(group, "hex"));
  return Buffer.concat(groups.map((group, index) => (index < 3 ? group.reverse() : group))).toString("hex");
}

async function readTable(head: Lookahead, offset: number, shape: typeof REGION_TABLE): Promise<Map<string, Buffer>> {
  const table = await readExactly(head, "VHDX", offset, TABLE_LENGTH);
  const end = shape.firstEntry + table.readUInt16LE(shape.count) * ENTRY.length;
  if (!hasText(table, 0, shape.signature) || end > TABLE_LENGTH) throw damaged("VHDX", "a table is unreadable");

  const entries = new Map<string, Buffer>();
  for (let at = shape.firstEntry; at < end; at += ENTRY.length) {
    const id = table.toString("hex", at, at + ENTRY.offset);
    if (entries.has(id)) throw damaged("VHDX", "a table has the same entry twice");
    entries.set(id, table.subarray(at, at + ENTRY.length));
  }
  return entries;
}

function required(table: Map<string, Buffer>, guid: string): Buffer {
  const entry = table.get(stored(guid));
  if (!entry) throw damaged("VHDX", "its metadata are incomplete");
  return entry;
}

function regionOffset(entry: Buffer): number {
  return Number(entry.readBigUInt64LE(ENTRY.offset));
}

interface Tables {
  regions: Map<string, Buffer>;
  metadata: Map<string, Buffer>;
  readItem: (guid: string) => Promise<Buffer>;
}

async function readTables(head: Lookahead): Promise<Tables> {
  const regions = await readTable(head, REGION_TABLE_OFFSET, REGION_TABLE);
  const metadataOffset = regionOffset(required(regions, GUID.metadataRegion));
  const metadata = await readTable(head, metadataOffset, METADATA_TABLE);
  const readItem = (guid: string): Promise<Buffer> =>
    readExactly(head, "VHDX", metadataOffset + required(metadata, guid).readUInt32LE(ENTRY.offset), 8);
  return { regions, metadata, readItem };
}

/** What it takes to find a VHDX's blocks. */
export async function vhdxGeometry(head: Lookahead): Promise<Record<"table" | "blockSize" | "sectorSize", number>> {
  const { regions, readItem } = await readTables(head);
  return {
    table: regionOffset(required(regions, GUID.blockTable)),
    blockSize: (await readItem(GUID.fileParameters)).readUInt32LE(),
    sectorSize: (await readItem(GUID.logicalSectorSize)).readUInt32LE(),
  };
}

export async function inspectVhdx(head: Lookahead): Promise<Layout> {
  const { regions, metadata, readItem } = await readTables(head);
  const flags = (await readItem(GUID.fileParameters)).readUInt32LE(FILE_PARAMETERS.flags);
  if (flags & FILE_PARAMETERS.hasParent || metadata.has(stored(GUID.parentLocator))) {
    throw notSelfContained("is a differencing VHDX that names a parent disk");
  }
  const regionEnds = [...regions.values()].map((entry) => regionOffset(entry) + entry.readUInt32LE(ENTRY.regionLength));
  return {
    format: "vhdx",
    virtualSize: Number((await readItem(GUID.virtualDiskSize)).readBigUInt64LE()),
    checkEnd({ length }) {
      if (length < Math.max(...regionEnds)) throw cutOff("VHDX");
    },
  };
}
