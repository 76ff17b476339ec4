import { createHash, randomUUID } from "node:crypto";
import { createReadStream } from "node:fs";
import { mkdir, readFile, rename, stat, writeFile } from "node:fs/promises";
import { homedir } from "node:os";
import { dirname, join } from "node:path";
import { messageOf, SteadyError } from "../errors";
import { SECOND } from "../time";
import { CHUNK } from "./limits";
import type { Digest } from "./types";

/** File times can be this coarse, so a file written more recently could change again without showing it. */
const TIMESTAMP_GRAIN = 2 * SECOND;

/** A file as it was at one moment. */
interface FileVersion {
  path: string;
  length: number;
  /** Differs once the file has been written to or replaced. */
  stamp: string;
  /** Whether it is old enough that any later write will change its stamp. */
  stampIsReliable: boolean;
}

function unreadable(path: string, error: unknown): SteadyError {
  if (error instanceof SteadyError) return error;
  const missing = (error as NodeJS.ErrnoException).code === "ENOENT";
  const reason = missing ? "there is no such file on the machine that runs Pulumi" : messageOf(error);
  return new SteadyError("refused", `Could not read the image ${path}: ${reason}.`);
}

export async function currentVersion(path: string): Promise<FileVersion> {
  try {
    const stats = await stat(path, { bigint: true });
    if (!stats.isFile()) throw new Error(stats.isDirectory() ? "it is a directory" : "it is not a regular file");
    return {
      path,
      length: Number(stats.size),
      stamp: [stats.size, stats.mtimeNs, stats.ctimeNs, stats.ino].join(":"),
      stampIsReliable: Date.now() - Number(stats.ctimeMs) > TIMESTAMP_GRAIN,
    };
  } catch (error) {
    throw unreadable(path, error);
  }
}

/** Throws at the end if what was read may not all be of this version. */
export async function* readVersion({ path, stamp }: FileVersion): AsyncGenerator<Buffer> {
  try {
    yield* createReadStream(path, { highWaterMark: CHUNK });
  } catch (error) {
    throw unreadable(path, error);
  }
  if ((await currentVersion(path)).stamp !== stamp) {
    throw new SteadyError("busy", `The image ${path} changed while it was being read. Try again once it is complete.`);
  }
}

function memoPath(path: string, algorithm: Digest["algorithm"]): string {
  const cache = process.env.XDG_CACHE_HOME || process.env.LOCALAPPDATA || join(homedir(), ".cache");
  return join(cache, "steadyvm", "digests", `${createHash("sha256").update(path).digest("hex")}.${algorithm}`);
}

export async function recallDigest(file: FileVersion, algorithm: Digest["algorithm"]): Promise<string | undefined> {
  const memo = await readFile(memoPath(file.path, algorithm), "utf8").catch(() => "");
  const [, stamp, hex] = /^(\S+) ([0-9a-f]{64,128})\n$/.exec(memo) ?? [];
  return stamp === file.stamp ? hex : undefined;
}

export async function rememberDigest(file: FileVersion, { algorithm, hex }: Digest): Promise<void> {
  if (!file.stampIsReliable) return;
  const memo = memoPath(file.path, algorithm);
  const draft = `${memo}.${randomUUID()}`;
  try {
    await mkdir(dirname(memo), { recursive: true, mode: 0o700 });
    await writeFile(draft, `${file.stamp} ${hex}\n`);
    await rename(draft, memo);
  } catch {
    // A cache that can't be written only costs time.
  }
}

/** The file's digests in hex, from one reading. They are remembered between runs for as long as it stays untouched. */
export async function fileDigests(path: string, algorithms: Digest["algorithm"][]): Promise<Digest[]> {
  const file = await currentVersion(path);
  const known = await Promise.all(algorithms.map((algorithm) => recallDigest(file, algorithm)));
  const hashes = algorithms.map((algorithm, index) => ({ algorithm, hex: known[index], hash: createHash(algorithm) }));
  const due = hashes.filter(({ hex }) => !hex);
  if (due.length > 0) for await (const chunk of readVersion(file)) for (const { hash } of due) hash.update(chunk);

  const digests = hashes.map(({ algorithm, hex, hash }) => ({ algorithm, hex: hex ?? hash.digest("hex") }));
  for (const digest of digests.filter((_digest, index) => !known[index])) await rememberDigest(file, digest);
  return digests;
}

export async function fileDigest(path: string, algorithm: Digest["algorithm"]): Promise<string> {
  return (await fileDigests(path, [algorithm]))[0]!.hex;
}
