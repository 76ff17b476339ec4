import { homedir } from "node:os";
import { resolve } from "node:path";
import { failedAs, SteadyError } from "../../errors";
import type { Digest, ImageContent, ImageContext, ImageOrigin } from "../../images";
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
  { spec, session, reporter }: Call<DiskImportSpec>,
  importing: boolean,
  use: (content: ImageContent) => Promise<T>,
): Promise<T> {
  const context = { clock: session.clock, progress: reporter.progress };
  const origin = originOf(spec);
  const expected = await expectedDigest(spec, context).catch((error: unknown) => {
    // A mirror that is down now may be back for the import, and it says nothing about the hypervisor.
    if (!importing && failedAs(error, "unreachable", "timeout", "busy")) return undefined;
    throw error;
  });
  const content = (await images()).imageContent(origin, expected, context);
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

async function expectedDigest(spec: DiskImportSpec, context: ImageContext): Promise<Digest | undefined> {
  const { checksum } = spec;
  if (!checksum || "hex" in checksum) return checksum;
  return (await images()).resolveSums(checksum.sumsUrl, originOf(spec), context);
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
export async function contentOf({ spec, session, reporter }: Call<DiskImportSpec>): Promise<Content> {
  const origin = originOf(spec);
  if (spec.path && "path" in origin) {
    // Both kinds, since an earlier image may be known by either.
    const { fileDigest } = await images();
    const [sha256, sha512] = [await fileDigest(origin.path, "sha256"), await fileDigest(origin.path, "sha512")];
    return {
      ...contentWith({ algorithm: "sha256", hex: sha256 }),
      ...contentWith({ algorithm: "sha512", hex: sha512 }),
    };
  }
  const expected = await expectedDigest(spec, { clock: session.clock, progress: reporter.progress });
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
