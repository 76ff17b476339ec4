import { open } from "node:fs/promises";
import { requireLengthWithinLimit } from "../formats/inspect";
import { hasText } from "../formats/layout";
import { BadImage } from "../origin";
import type { Archive, ImageKind } from "../types";
import { type Entry, quoted } from "./entry";
import { Search } from "./search";
import { tarEntries } from "./tar";
import { isTar } from "./tar-header";
import { TarSource } from "./tar-source";

/** Of an entry, of the end of an empty zip, and of the first part of a split one. */
const ZIP_SIGNATURES = ["PK\x03\x04", "PK\x05\x06", "PK\x07\x08"];

export function archiveOf(start: Buffer): Archive | undefined {
  if (ZIP_SIGNATURES.some((signature) => hasText(start, 0, signature))) return "zip";
  return isTar(start) ? "tar" : undefined;
}

/** The one image in an archive. */
export class Member {
  private archiveFault: unknown;

  /** @param finish Checks what is left of the archive once the image has been read. */
  constructor(
    private readonly entry: Entry,
    private readonly finish: () => Promise<void>,
  ) {}

  get size(): number {
    return this.entry.size;
  }

  /** Throws at the end if the rest of the archive is bad. */
  async *bytes(): AsyncGenerator<Buffer> {
    try {
      yield* this.entry.bytes();
      await this.finish();
    } catch (error) {
      this.archiveFault = error;
      throw error;
    }
  }

  /** Adds the entry's name to a fault that was found in its bytes. */
  naming(error: unknown): unknown {
    if (!(error instanceof BadImage) || error === this.archiveFault) return error;
    return new BadImage(`holds ${quoted(this.entry.name)}, which ${error.fault}`);
  }
}

/** Reads on to the end, where a checksum is checked. */
export async function drain(chunks: AsyncIterable<Buffer>, each?: () => void): Promise<void> {
  for await (const _chunk of chunks) each?.();
}

/** Walks through all the entries, and gives the one image among them. */
async function survey(entries: AsyncGenerator<Entry>, wanted: ImageKind): Promise<Entry> {
  try {
    const search = new Search(entries, wanted);
    const entry = await search.first();
    await search.finish();
    return entry;
  } finally {
    await entries.return(undefined);
  }
}

/** Refuses at once what a stream would show only at its end. It reads only the headers and the start of each entry. */
export async function surveyTarFile(path: string, wanted: ImageKind): Promise<void> {
  const file = await open(path);
  await survey(tarEntries(TarSource.ofFile(file)), wanted).finally(() => file.close());
}

export async function imageInTar(chunks: AsyncIterable<Buffer>, wanted: ImageKind): Promise<Member> {
  const source = TarSource.ofStream(chunks);
  const search = new Search(tarEntries(source), wanted);
  return new Member(await search.first(), async () => {
    await search.finish();
    await drain(source.available(Infinity), () => requireLengthWithinLimit(source.position));
  });
}

export async function imageInZip(
  path: string,
  wanted: ImageKind,
  count: (length: number) => void,
  finish: () => Promise<void>,
): Promise<Member> {
  const { zipEntries } = await import("./zip.js");
  return new Member(await survey(zipEntries(path, count), wanted), finish);
}
