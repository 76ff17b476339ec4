import { SteadyError } from "../errors";

/*
 * An ISO 9660 (ECMA-119) image with one directory. Its own names are short and upper case, so a Joliet tree beside
 * it carries the real ones. Nothing in it depends on the time or the machine: the same files give the same bytes.
 */

const SECTOR = 2048;
/** cloud-init's NoCloud source finds its seed by this label. */
const LABEL = "cidata";
/** Joliet allows 64 characters. */
const FILE_NAME = /^\w[\w.-]{0,63}$/;
/** This many of the longest names still fit a directory of one sector. */
const MAX_FILES = 12;

const DESCRIPTOR_TYPE = { primary: 1, supplementary: 2, terminator: 255 };
const FIRST_DESCRIPTOR_SECTOR = 16;
const FIRST_FILE_SECTOR = 25;
/** Linux reads ahead of what it needs, and takes the end of a very short disc for an error. */
const MIN_SECTORS = 64;

const SELF = Buffer.of(0);
const PARENT = Buffer.of(1);
const DIRECTORY_FLAG = 2;
const PATH_TABLE_LENGTH = 10;
/** Years since 1900, month, day, hour, minute, second and time zone. */
const RECORDED_AT = Buffer.of(70, 1, 1, 0, 0, 0, 0);
const NO_DATE = Buffer.from(`${"0".repeat(16)}\0`);

interface Extent {
  sector: number;
  length: number;
}

interface PlacedFile extends Extent {
  name: string;
  content: Buffer;
}

/** One of the two ways in which the volume lists its files. */
interface Tree {
  descriptorType: number;
  escapeSequence: string;
  sectors: { littleEndianPaths: number; bigEndianPaths: number; root: number };
  encode(text: string): Buffer;
  fileName(name: string, index: number): string;
}

const TREES: Tree[] = [
  {
    descriptorType: DESCRIPTOR_TYPE.primary,
    escapeSequence: "",
    sectors: { littleEndianPaths: 19, bigEndianPaths: 20, root: 23 },
    encode: (text) => Buffer.from(text, "ascii"),
    // Eight characters and an extension, in which the index keeps shortened names apart.
    fileName: (name, index) => `${name.toUpperCase().replace(/\W/g, "_").slice(0, 8)}.${index};1`,
  },
  {
    descriptorType: DESCRIPTOR_TYPE.supplementary,
    escapeSequence: "%/E", // Joliet, UCS-2 level 3
    sectors: { littleEndianPaths: 21, bigEndianPaths: 22, root: 24 },
    encode: (text) => Buffer.from(text, "utf16le").swap16(),
    fileName: (name) => name,
  },
];

function littleEndian(value: number, width: number): Buffer {
  const bytes = Buffer.alloc(width);
  bytes.writeUIntLE(value, 0, width);
  return bytes;
}

function bigEndian(value: number, width: number): Buffer {
  return littleEndian(value, width).reverse();
}

function bothEndian(value: number, width: number): Buffer {
  return Buffer.concat([littleEndian(value, width), bigEndian(value, width)]);
}

/** Lays fields end to end, in the order written. The keys are there for the reader. */
function struct(fields: Record<string, Buffer>): Buffer {
  return Buffer.concat(Object.values(fields));
}

function directoryRecord(identifier: Buffer, extent: Extent, flags: number): Buffer {
  const body = struct({
    extendedAttributeLength: Buffer.of(0),
    location: bothEndian(extent.sector, 4),
    dataLength: bothEndian(extent.length, 4),
    recordedAt: RECORDED_AT,
    flags: Buffer.of(flags),
    interleaving: Buffer.alloc(2),
    volumeSequenceNumber: bothEndian(1, 2),
    identifierLength: Buffer.of(identifier.length),
    identifier,
    paddingToEvenLength: Buffer.alloc(identifier.length % 2 === 0 ? 1 : 0),
  });
  return struct({ recordLength: Buffer.of(1 + body.length), body });
}

function rootRecord(tree: Tree, identifier: Buffer): Buffer {
  return directoryRecord(identifier, { sector: tree.sectors.root, length: SECTOR }, DIRECTORY_FLAG);
}

function rootDirectory(tree: Tree, files: PlacedFile[]): Buffer {
  const records = files
    .map((file, index) => ({ file, identifier: tree.encode(tree.fileName(file.name, index)) }))
    .sort((a, b) => a.identifier.compare(b.identifier))
    .map(({ file, identifier }) => directoryRecord(identifier, file, 0));
  return Buffer.concat([rootRecord(tree, SELF), rootRecord(tree, PARENT), ...records]);
}

function pathTable(tree: Tree, number: typeof littleEndian): Buffer {
  return struct({
    identifierLength: Buffer.of(SELF.length),
    extendedAttributeLength: Buffer.of(0),
    location: number(tree.sectors.root, 4),
    parentNumber: number(1, 2),
    identifier: SELF,
    padding: Buffer.alloc(1),
  });
}

function descriptorHeader(type: number): Buffer {
  return struct({ type: Buffer.of(type), standard: Buffer.from("CD001"), version: Buffer.of(1) });
}

function volumeDescriptor(tree: Tree, sectorCount: number): Buffer {
  const text = (value: string, length: number): Buffer => tree.encode(value.padEnd(length)).subarray(0, length);
  return struct({
    header: descriptorHeader(tree.descriptorType),
    flags: Buffer.alloc(1),
    system: text("", 32),
    label: text(LABEL, 32),
    unused: Buffer.alloc(8),
    sectorCount: bothEndian(sectorCount, 4),
    escapeSequences: Buffer.from(tree.escapeSequence.padEnd(32, "\0")),
    volumeSetSize: bothEndian(1, 2),
    volumeSequenceNumber: bothEndian(1, 2),
    sectorSize: bothEndian(SECTOR, 2),
    pathTableLength: bothEndian(PATH_TABLE_LENGTH, 4),
    littleEndianPathTable: littleEndian(tree.sectors.littleEndianPaths, 4),
    spareLittleEndianPathTable: Buffer.alloc(4),
    bigEndianPathTable: bigEndian(tree.sectors.bigEndianPaths, 4),
    spareBigEndianPathTable: Buffer.alloc(4),
    root: rootRecord(tree, SELF),
    volumeSet: text("", 128),
    publisher: text("", 128),
    preparer: text("", 128),
    application: text("STEADYVM", 128),
    copyrightFile: text("", 37),
    abstractFile: text("", 37),
    bibliographyFile: text("", 37),
    created: NO_DATE,
    modified: NO_DATE,
    expires: NO_DATE,
    effective: NO_DATE,
    fileStructureVersion: Buffer.of(1),
  });
}

function placeFiles(files: Record<string, string>): { placed: PlacedFile[]; nextSector: number } {
  const entries = Object.entries(files).sort(([a], [b]) => (a < b ? -1 : 1));
  if (entries.length > MAX_FILES) throw new SteadyError("refused", `A seed image holds ${MAX_FILES} files at most.`);

  let nextSector = FIRST_FILE_SECTOR;
  const placed = entries.map(([name, text]) => {
    if (!FILE_NAME.test(name)) {
      throw new SteadyError("refused", `A seed image can't hold a file named ${JSON.stringify(name)}.`);
    }
    const content = Buffer.from(text);
    const file = { name, content, sector: nextSector, length: content.length };
    // An empty file gets a sector too, or readers would take it for a hard link to the next one.
    nextSector += Math.max(Math.ceil(content.length / SECTOR), 1);
    return file;
  });
  return { placed, nextSector };
}

/** Builds the CD from which cloud-init reads `files`: user-data, meta-data and network-config. */
export function buildSeedIso(files: Record<string, string>): Buffer {
  const { placed, nextSector } = placeFiles(files);
  const sectorCount = Math.max(nextSector, MIN_SECTORS);
  const image = Buffer.alloc(sectorCount * SECTOR);
  const write = (sector: number, bytes: Buffer): void => image.set(bytes, sector * SECTOR);

  for (const [index, tree] of TREES.entries()) {
    write(FIRST_DESCRIPTOR_SECTOR + index, volumeDescriptor(tree, sectorCount));
    write(tree.sectors.littleEndianPaths, pathTable(tree, littleEndian));
    write(tree.sectors.bigEndianPaths, pathTable(tree, bigEndian));
    write(tree.sectors.root, rootDirectory(tree, placed));
  }
  write(FIRST_DESCRIPTOR_SECTOR + TREES.length, descriptorHeader(DESCRIPTOR_TYPE.terminator));
  for (const file of placed) write(file.sector, file.content);
  return image;
}
