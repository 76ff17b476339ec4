import { damaged } from "../formats/layout";
import { CHUNK, formatBytes, MAX_ARCHIVE_HEADER_LENGTH } from "../limits";
import { BadImage } from "../origin";
import { BLOCK, decimal, numberIn, type Records } from "./tar-header";
import type { TarSource } from "./tar-source";

// A sparse entry stores only the regions that have data, after a map of them. GNU tar has four ways to write the map:
// its own headers, which Google Compute Engine's images use, and versions 0.0, 0.1 and 1.0 in pax.

export interface SparseFile {
  size: number;
  /** The offset and the length of each region, in turn. */
  map: number[];
}

const NUMBER_LENGTH = 12;
/** Where the regions begin in a block, and where a byte says that another block follows. */
const GNU_MAP = { first: { from: 386, more: 482 }, further: { from: 0, more: 504 }, size: 483 };
const ZEROS = Buffer.alloc(CHUNK);

export function requireHeaderWithinLimit(length: number): void {
  if (length <= MAX_ARCHIVE_HEADER_LENGTH) return;
  throw new BadImage(
    `is a tar archive with a header longer than the limit of ${formatBytes(MAX_ARCHIVE_HEADER_LENGTH)}. ` +
      "Extract the image from it and import that.",
  );
}

/** Reads the blocks that go on with the header's map. The entry's size doesn't count them. */
export async function gnuSparse(header: Buffer, source: TarSource): Promise<SparseFile> {
  const began = source.position;
  const map: number[] = [];
  for (let block = header, place = GNU_MAP.first; ; block = await source.take(BLOCK), place = GNU_MAP.further) {
    for (let at = place.from; at < place.more && block[at] !== 0; at += NUMBER_LENGTH) {
      map.push(numberIn(block, at, NUMBER_LENGTH));
    }
    if (block[place.more] === 0) return { size: numberIn(header, GNU_MAP.size, NUMBER_LENGTH), map };
    requireHeaderWithinLimit(source.position - began);
  }
}

/** Undefined unless the records describe a sparse file. Version 1.0 has its map at the start of the entry's data. */
export async function paxSparse(records: Records, source: TarSource): Promise<SparseFile | undefined> {
  const values = new Map(records);
  const size = values.get("GNU.sparse.realsize") ?? values.get("GNU.sparse.size");
  if (size === undefined) return undefined;
  const parts = records.filter(([key]) => /^GNU\.sparse\.(offset|numbytes|map)$/.test(key));
  const numbers =
    values.get("GNU.sparse.major") === "1" ? await mapInData(source) : parts.flatMap(([, value]) => value.split(","));
  return { size: decimal(size), map: numbers.map(decimal) };
}

/** One number to a line: first how many regions there are. */
async function mapInData(source: TarSource): Promise<string[]> {
  const began = source.position;
  const lines: string[] = [];
  for (let partial = ""; lines.length === 0 || lines.length <= 2 * decimal(lines[0]);) {
    requireHeaderWithinLimit(source.position - began);
    const more = (partial + (await source.take(BLOCK)).toString("latin1")).split("\n");
    partial = more.pop() ?? "";
    if (more.length === 0) throw badMap();
    lines.push(...more);
  }
  return lines.slice(1, 1 + 2 * decimal(lines[0]));
}

const badMap = (): BadImage => damaged("tar", "the map of a sparse file doesn't fit its data");

function* regionsOf({ map }: SparseFile): Generator<{ offset: number; length: number }> {
  for (let index = 0; index < map.length; index += 2) yield { offset: map[index]!, length: map[index + 1] ?? NaN };
}

/** The regions have to be in order, inside the file, and together as long as what is stored. */
export function checkMap(file: SparseFile, stored: number): void {
  let [end, total] = [0, 0];
  for (const { offset, length } of regionsOf(file)) {
    if (offset < end) throw badMap();
    end = offset + length;
    total += length;
  }
  if (end > file.size || total !== stored) throw badMap();
}

function* zeros(length: number): Generator<Buffer> {
  for (let left = length; left > 0; left -= CHUNK) yield ZEROS.subarray(0, Math.min(left, CHUNK));
}

export async function* withHolesFilled(file: SparseFile, source: TarSource): AsyncGenerator<Buffer> {
  let end = 0;
  for (const { offset, length } of regionsOf(file)) {
    yield* zeros(offset - end);
    yield* source.chunks(length);
    end = offset + length;
  }
  yield* zeros(file.size - end);
}
