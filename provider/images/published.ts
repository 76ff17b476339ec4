import { createHash } from "node:crypto";
import type { Clock } from "../time";
import { currentVersion, readVersion, recallDigest, rememberDigest } from "./local-file";
import { BadImage } from "./origin";
import { SharedDownload } from "./shared-download";
import type { Digest, ImageOrigin } from "./types";

/** One reading of the file as it is published. */
export interface PublishedFile {
  length?: number;
  /** Throws at the end if the checksum is wrong. */
  chunks: AsyncIterable<Buffer>;
  download?: SharedDownload;
}

export function openPublished(origin: ImageOrigin, checksum: Digest | undefined, clock: Clock): Promise<PublishedFile> {
  return "url" in origin ? openUrl(origin.url, checksum, clock) : openFile(origin.path, checksum);
}

async function openUrl(url: string, checksum: Digest | undefined, clock: Clock): Promise<PublishedFile> {
  const download = SharedDownload.join(url, checksum?.hex ?? "", clock);
  try {
    const length = await download.length();
    return { length, download, chunks: checksum ? verified(download.chunks(), checksum) : download.chunks() };
  } catch (error) {
    download.distrust();
    await download.leave();
    throw error;
  }
}

async function openFile(path: string, checksum: Digest | undefined): Promise<PublishedFile> {
  const file = await currentVersion(path);
  const { length } = file;
  const chunks = readVersion(file);
  if (!checksum) return { length, chunks };

  const known = await recallDigest(file, checksum.algorithm);
  if (!known) return { length, chunks: verified(chunks, checksum, (found) => rememberDigest(file, found)) };
  requireMatch(checksum, known);
  return { length, chunks };
}

async function* verified(
  chunks: AsyncIterable<Buffer>,
  checksum: Digest,
  hashed?: (found: Digest) => Promise<void>,
): AsyncGenerator<Buffer> {
  const hash = createHash(checksum.algorithm);
  for await (const chunk of chunks) {
    hash.update(chunk);
    yield chunk;
  }
  const hex = hash.digest("hex");
  await hashed?.({ algorithm: checksum.algorithm, hex });
  requireMatch(checksum, hex);
}

function requireMatch({ algorithm, hex }: Digest, found: string): void {
  if (found === hex.toLowerCase()) return;
  throw new BadImage(
    `does not match its checksum: expected ${algorithm}:${hex}, found ${algorithm}:${found}. ` +
      "Either the file was replaced or damaged, or the checksum is not that of the file as published (before unpacking).",
  );
}
