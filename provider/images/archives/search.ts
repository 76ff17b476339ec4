import { isCd } from "../formats/cd";
import { hasDiskSignature, NOUNS, requireLengthWithinLimit } from "../formats/inspect";
import { SECTOR } from "../formats/layout";
import { MAX_ARCHIVE_ENTRIES } from "../limits";
import { BadImage } from "../origin";
import type { ImageKind } from "../types";
import { type Entry, quoted } from "./entry";

const NAMES_SHOWN = 10;
/** What macOS adds beside each file, under that file's own name. */
const APPLE_METADATA = /(^|[\\/])(__MACOSX[\\/]|\._[^\\/]*$)/;

/** The content decides. The name is for what has no signature: a raw disk, or a file that is compressed. */
async function kindOf(entry: Entry): Promise<ImageKind | undefined> {
  if (entry.kind !== "file" || APPLE_METADATA.test(entry.name)) return undefined;
  const start = entry.size < SECTOR ? Buffer.alloc(0) : await entry.start();
  if (isCd(start)) return "iso";
  const name = entry.name.replace(/\.(gz|xz|zst|bz2)$/i, "");
  if (hasDiskSignature(start) || /\.(raw|img|qcow2?|vmdk|vhdx?|vdi)$/i.test(name)) return "disk";
  return /\.iso$/i.test(name) ? "iso" : undefined;
}

function listed(names: string[]): string {
  const more = names.length - NAMES_SHOWN;
  return names.slice(0, NAMES_SHOWN).join(", ") + (more > 0 ? ` and ${more} more` : "");
}

/** One walk through an archive, for its one image. */
export class Search {
  private readonly found: string[] = [];
  private readonly others: string[] = [];
  private hasOtherKind = false;
  private count = 0;
  private length = 0;

  constructor(
    private readonly entries: AsyncIterator<Entry>,
    private readonly wanted: ImageKind,
  ) {}

  /** Refuses an archive that has no image. */
  async first(): Promise<Entry> {
    const entry = await this.next();
    if (entry) return entry;
    const contents = this.others.length > 0 ? `It holds ${listed(this.others)}.` : "It holds no files.";
    const advice = {
      disk: 'To attach its ISO as a CD, import it with `as: "iso"`.',
      iso: 'To import its disk, leave out `as: "iso"`.',
    };
    throw new BadImage(
      `is an archive with no ${NOUNS[this.wanted]} in it. ${contents} ` +
        (this.hasOtherKind ? advice[this.wanted] : "If one of its files is the image, extract it and import that."),
    );
  }

  /** Walks on to the end, and refuses an archive that has another image. */
  async finish(): Promise<void> {
    while (await this.next());
    if (this.found.length < 2) return;
    throw new BadImage(
      `is an archive with ${this.found.length} ${NOUNS[this.wanted]}s in it: ${listed(this.found)}. ` +
        "Extract them, and import each by itself.",
    );
  }

  private async next(): Promise<Entry | undefined> {
    for (let step = await this.entries.next(); !step.done; step = await this.entries.next()) {
      const entry = step.value;
      if (++this.count > MAX_ARCHIVE_ENTRIES) {
        throw new BadImage(`is an archive with more than the limit of ${MAX_ARCHIVE_ENTRIES} entries.`);
      }
      requireLengthWithinLimit((this.length += entry.size));
      const kind = await kindOf(entry);
      if (kind === this.wanted) {
        this.found.push(quoted(entry.name));
        return entry;
      }
      this.hasOtherKind ||= kind !== undefined;
      if (entry.kind === "file") this.others.push(quoted(entry.name));
      if (entry.kind === "link") this.others.push(`${quoted(entry.name)} (a link, which is not followed)`);
    }
    return undefined;
  }
}
