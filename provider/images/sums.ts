import { unescape } from "node:querystring";
import { SteadyError } from "../errors";
import { download } from "../transport/http";
import { formatBytes, MAX_SUMS_LENGTH } from "./limits";
import { describeOrigin, pathSegments } from "./origin";
import type { Digest, ImageContext, ImageOrigin } from "./types";

interface Entry {
  /** Lower case, without a hyphen: "sha256", "md5". */
  algorithm: string;
  hex: string;
  /** Directories, then the file's name. Empty for a hash that stands alone. */
  path: string[];
}

const ALGORITHM_BY_LENGTH: Record<number, string> = { 32: "md5", 40: "sha1", 64: "sha256", 128: "sha512" };
/** Longer than any path and its hash. Skipping longer lines keeps the patterns quick. */
const MAX_LINE_LENGTH = 4500;

/** `SHA256 (name) = hash`, and OpenSSL's `SHA2-256(name)= hash`. */
const BSD_LINE = /^(?<tag>[\w-]+) ?\((?<name>.+)\) ?= ?(?<hex>[0-9a-f]{32,128})$/i;
/** `hash  name`, `hash *name`, or a hash alone. */
const GNU_LINE = /^(?:(?<tag>sha\d+):)?(?<hex>[0-9a-f]{32,128})(?: \*?(?<name>.+))?$/i;

function tidy(text: string): string {
  return text.replace(/\s+/g, " ").trim().normalize();
}

function parseLine(line: string): Entry[] {
  if (line.length > MAX_LINE_LENGTH) return [];
  // A clear-signed message may put "- " before any line, and GNU puts "\" before one whose name has a backslash.
  const text = tidy(line).replace(/^(- |\\)/, "");
  const { tag, hex, name = "" } = (BSD_LINE.exec(text) ?? GNU_LINE.exec(text))?.groups ?? {};
  if (!hex) return [];
  const implied = ALGORITHM_BY_LENGTH[hex.length];
  const algorithm = tag?.toLowerCase().replace(/^sha2?-/, "sha") ?? implied;
  if (!algorithm || (algorithm !== implied && /^sha(256|512)$/.test(algorithm))) return [];
  // "-" is how a tool names its standard input.
  const path = name === "-" ? [] : name.split(/[\\/]/).filter((segment) => segment !== "" && segment !== ".");
  return [{ algorithm, hex: hex.toLowerCase(), path }];
}

/** Text around a signed message is not part of it. The signature itself is not verified. */
function withoutSignature(text: string): string {
  const start = Math.max(text.indexOf("-----BEGIN PGP SIGNED MESSAGE-----"), 0);
  const end = text.indexOf("-----BEGIN PGP SIGNATURE-----", start);
  return text.slice(start, end < 0 ? undefined : end);
}

/** How many segments two paths share, counted from the file's name. */
function sharedDepth(listed: string[], wanted: string[]): number {
  const differs = listed.toReversed().findIndex((segment, index) => {
    const other = wanted.at(-1 - index);
    return segment !== other && tidy(unescape(segment)) !== other;
  });
  return differs < 0 ? listed.length : differs;
}

/** The entries that name the file best: a path that fits whole beats one that only ends alike, then longer wins. */
function entriesFor(entries: Entry[], wanted: string[]): Entry[] {
  const matches = entries
    .map((entry) => ({ entry, depth: sharedDepth(entry.path, wanted) }))
    .filter(({ depth }) => depth > 0);
  const whole = matches.filter(({ entry, depth }) => depth === entry.path.length);
  const candidates = whole.length > 0 ? whole : matches;
  const best = candidates.reduce((deepest, { depth }) => Math.max(deepest, depth), 0);
  return candidates.filter(({ depth }) => depth === best).map(({ entry }) => entry);
}

function someNames(entries: Entry[], wanted: string): string {
  const stem = wanted.split(".")[0]?.toLowerCase() ?? "";
  const names = [...new Set(entries.map(({ path }) => path.join("/")))];
  const similar = names.filter((name) => name.toLowerCase().includes(stem));
  const shown = (similar.length > 0 ? similar : names).slice(0, 3);
  const others = names.length - shown.length;
  return shown.map((name) => JSON.stringify(name)).join(", ") + (others > 0 ? ` and ${others} more` : "");
}

/** Finds the digest of `origin` in the text of a sums file. `source` names that file in messages. */
export function findDigest(text: string, origin: ImageOrigin, source: string): Digest {
  const refuse = (fault: string): SteadyError =>
    new SteadyError("refused", `The sums file ${source} ${fault} You can also give the checksum as "sha256:<hash>".`);

  const entries = withoutSignature(text)
    .split(/[\r\n]+/)
    .flatMap(parseLine);
  if (entries.length === 0) {
    if (text.includes("\0")) throw refuse("is not UTF-8 text: it is binary, or was saved as UTF-16.");
    throw refuse(/^\s*</.test(text) ? "is a web page. Use the direct link to the file." : "holds no checksums.");
  }

  const wanted = pathSegments(origin).map(tidy);
  const name = wanted.at(-1) ?? "";
  // A file such as os.qcow2.sha256 is about one image, though it may give the name that the image was built under.
  const aboutOneFile = new Set(entries.map(({ path }) => path.join("/"))).size === 1;
  const matching = aboutOneFile ? entries : entriesFor(entries, wanted);
  if (matching.length === 0) throw refuse(`has no entry for "${name}". It lists ${someNames(entries, name)}.`);

  for (const algorithm of ["sha512", "sha256"] as const) {
    const [hex, ...others] = new Set(matching.filter((entry) => entry.algorithm === algorithm).map(({ hex }) => hex));
    if (others.length > 0) throw refuse(`has ${others.length + 1} different checksums that could be for "${name}".`);
    if (hex) return { algorithm, hex };
  }
  throw refuse(`has only ${matching[0]?.algorithm.toUpperCase()} for "${name}", and SHA-256 or SHA-512 is needed.`);
}

/** Downloads a sums file and gives its entry for `origin`. */
export async function resolveSums(sumsUrl: string, origin: ImageOrigin, context: ImageContext): Promise<Digest> {
  const source = describeOrigin({ url: sumsUrl });
  const { body } = await download(sumsUrl, { clock: context.clock });
  const chunks: Buffer[] = [];
  let length = 0;
  for await (const chunk of body as AsyncIterable<Buffer>) {
    length += chunk.length;
    if (length > MAX_SUMS_LENGTH) {
      const fault = `is larger than the limit of ${formatBytes(MAX_SUMS_LENGTH)}`;
      throw new SteadyError("refused", `The sums file ${source} ${fault}. Check that it isn't the image itself.`);
    }
    chunks.push(chunk);
  }
  return findDigest(Buffer.concat(chunks).toString(), origin, source);
}
