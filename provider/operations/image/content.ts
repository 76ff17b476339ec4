import { homedir } from "node:os";
import { resolve } from "node:path";
import { failedAs, SteadyError } from "../../errors";
import type { Digest, ImageContent, ImageOrigin } from "../../images";
import { digest } from "../../record/digest";
import type { Content } from "../../record/record";
import type { DiskImportSpec } from "../../schema/disk-import";
import type { Call } from "../kind";

// Loaded on demand: most previews import nothing.
const images = (): Promise<typeof import("../../images")> => import("../../images/index.js");

function originOf({ url, path = "" }: DiskImportSpec): ImageOrigin {
  return url ? { url } : { path: resolve(path.replace(/^~(?=\/)/, homedir())) };
}

/** A new password brings no new content, and the key ends up in a name that anyone can read. */
function withoutLogin(url = ""): string {
  return Object.assign(new URL(url), { username: "", password: "" }).href;
}

/**
 * Says what the image holds, without a download: its checksum, a local file's own digest, or else where it comes from.
 * `known` is what it held when it was imported, which still counts once a local file has been cleared away.
 */
export async function contentKey(spec: DiskImportSpec, known?: string): Promise<string> {
  const { checksum, smb } = spec;
  if (checksum && "hex" in checksum) return checksumKey(checksum);
  const origin = originOf(spec);
  if (smb || "url" in origin) return originKey(spec);
  try {
    return digest(`sha256:${await (await images()).fileDigest(origin.path, "sha256")}`);
  } catch (error) {
    if (known && error instanceof SteadyError) return known;
    throw error instanceof SteadyError ? new SteadyError("refused", `path: ${error.message}`) : error;
  }
}

/** Lends the image to `use`. Unless it is for the import itself, what a preview can know to be wrong is refused first. */
export async function withContent<T>(
  call: Call<DiskImportSpec>,
  importing: boolean,
  use: (content: ImageContent) => Promise<T>,
): Promise<T> {
  const { spec, session, reporter } = call;
  const context = { clock: session.clock, progress: reporter.progress };
  const origin = originOf(spec);
  const expected = await expectedDigest(call).catch((error: unknown) => {
    // A mirror that is down now may be back for the import, and it says nothing about the hypervisor.
    if (!importing && failedAs(error, "unreachable", "timeout", "busy")) return undefined;
    throw error;
  });
  const content = (await images()).imageContent(origin, expected, context, spec.as);
  try {
    if (!importing && "path" in origin) {
      if (expected) await requireDigest(origin.path, expected);
      await content.probe();
    }
    return await use(content);
  } finally {
    await content.release();
  }
}

/** A sums file is read once in a run, so that the forecast, the record and the import go by the same checksum. */
async function expectedDigest({ spec, session, reporter }: Call<DiskImportSpec>): Promise<Digest | undefined> {
  const { checksum } = spec;
  if (!checksum || "hex" in checksum) return checksum;
  const origin = originOf(spec);
  const key = JSON.stringify([checksum.sumsUrl, origin]);
  const context = { clock: session.clock, progress: reporter.progress };
  const found = session.checksums.get(key) ?? (await (await images()).resolveSums(checksum.sumsUrl, origin, context));
  session.checksums.set(key, found);
  return found;
}

/** A wrong checksum on a local file can be known without asking the hypervisor. */
export async function validateLocalFile(spec: DiskImportSpec): Promise<void> {
  const origin = originOf(spec);
  const { checksum } = spec;
  if (spec.path && "path" in origin && checksum && "hex" in checksum) await requireDigest(origin.path, checksum);
}

async function requireDigest(path: string, { algorithm, hex }: Digest): Promise<void> {
  const actual = await (await images()).fileDigest(path, algorithm);
  if (actual === hex) return;
  throw new SteadyError(
    "refused",
    `checksum: doesn't match the file, which has ${algorithm}:${actual}. Fetch it again, or correct the checksum.`,
  );
}

/** What the arguments alone say about the image's bytes. */
export function declaredContent({ checksum, path, ...spec }: DiskImportSpec): Content {
  return { ...(!path && { origin: originKey(spec) }), ...(checksum && "hex" in checksum && contentWith(checksum)) };
}

/** All that can be known of the image's bytes without a download. */
export async function contentOf(call: Call<DiskImportSpec>): Promise<Content> {
  const { spec } = call;
  const origin = originOf(spec);
  if (spec.path && "path" in origin) {
    // Both kinds, since an earlier image may be known by either.
    const digests = await (await images()).fileDigests(origin.path, ["sha256", "sha512"]);
    return Object.assign({}, ...digests.map(contentWith)) as Content;
  }
  const expected = await expectedDigest(call);
  return { ...declaredContent(spec), ...(expected && contentWith(expected)) };
}

function contentWith(checksum: Digest): Content {
  return { [checksum.algorithm]: checksumKey(checksum) };
}

function checksumKey({ algorithm, hex }: Digest): string {
  return digest(`${algorithm}:${hex}`);
}

function originKey({ smb, url }: DiskImportSpec): string {
  return digest(JSON.stringify([smb?.url ?? withoutLogin(url), smb?.definitionFile]));
}
