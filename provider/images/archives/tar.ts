import { requireLengthWithinLimit } from "../formats/inspect";
import { damaged, SNIFF_LENGTH } from "../formats/layout";
import { Lookahead } from "../lookahead";
import type { Entry } from "./entry";
import { BLOCK, decimal, type Header, parseHeader, parseRecords, type Records, textIn } from "./tar-header";
import type { TarSource } from "./tar-source";
import { checkMap, gnuSparse, paxSparse, requireHeaderWithinLimit, withHolesFilled } from "./tar-sparse";

// The tar libraries for Node read no sparse entries, and those are how disks are often packed.

const TYPE = { hardLink: "1", directory: "5", longName: "L", sparse: "S", pax: "x" };
const KINDS: Record<string, Entry["kind"]> = { 0: "file", 7: "file", S: "file", 1: "link", 2: "link" };
/** Headers that say more about the entry after them. A link's long target and global records are of no use here. */
const DESCRIBING = [TYPE.longName, TYPE.pax, "K", "g"];

const padded = (length: number): number => Math.ceil(length / BLOCK) * BLOCK;
const isZero = (bytes: Buffer): boolean => !bytes.some(Boolean);

/** The next entry's header, with what the headers before it add. Undefined at the mark that ends the archive. */
async function nextHeader(source: TarSource): Promise<(Header & { block: Buffer; records: Records }) | undefined> {
  const began = source.position;
  let records: Records = [];
  for (;;) {
    const block = await source.take(BLOCK);
    if (isZero(block)) return undefined;
    const header = parseHeader(block);
    if (!DESCRIBING.includes(header.type)) return { ...header, block, records };
    requireHeaderWithinLimit(source.position - began + header.size);
    const data = (await source.take(padded(header.size))).subarray(0, header.size);
    if (header.type === TYPE.longName) records.push(["path", textIn(data, 0, data.length)]);
    if (header.type === TYPE.pax) records = records.concat(parseRecords(data));
  }
}

/** The entries of a tar in the v7, ustar, GNU or pax format. One that lacks its end mark counts as cut off. */
export async function* tarEntries(source: TarSource): AsyncGenerator<Entry> {
  for (let header = await nextHeader(source); header; header = await nextHeader(source)) {
    const { type, block, records } = header;
    const extended = new Map(records);
    const declared = extended.has("size") ? decimal(extended.get("size")) : header.size;
    const stored = type === TYPE.hardLink || type === TYPE.directory ? 0 : declared;
    requireLengthWithinLimit(source.position + stored);

    const gnu = type === TYPE.sparse ? await gnuSparse(block, source) : undefined;
    const data = source.position;
    const sparse = gnu ?? (await paxSparse(records, source));
    if (sparse) checkMap(sparse, data + stored - source.position);
    const content = new Lookahead(sparse ? withHolesFilled(sparse, source) : source.chunks(stored));
    yield {
      name: extended.get("GNU.sparse.name") ?? extended.get("path") ?? header.name,
      kind: KINDS[type] ?? "other",
      size: sparse?.size ?? stored,
      start: () => content.read(0, SNIFF_LENGTH),
      bytes: () => content.fromStart(),
    };
    source.position = data + padded(stored);
  }
  // The mark is two empty blocks, though some programs write one. One with more after it is a header that was wiped.
  for await (const chunk of source.available(BLOCK)) if (!isZero(chunk)) throw damaged("tar", "a header is empty");
}
