import { homedir } from "node:os";
import { resolve } from "node:path";
import { SteadyError } from "../../errors";
import type { Digest, ImageContent, ImageOrigin } from "../../images";
import { digest } from "../../reconcile/record";
import type { DiskImportSpec } from "../../spec/disk-import";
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
  if (checksum && "hex" in checksum) return digest(`${checksum.algorithm}:${checksum.hex}`);
  const origin = originOf(spec);
  if (smb || "url" in origin) return digest(JSON.stringify([smb?.url ?? withoutLogin(spec.url), smb?.definitionFile]));
  try {
    return digest(`sha256:${await (await images()).fileDigest(origin.path, "sha256")}`);
  } catch (error) {
    if (known && error instanceof SteadyError) return known;
    throw error instanceof SteadyError ? new SteadyError("refused", `path: ${error.message}`) : error;
  }
}

/** Lends the image to `use`. A sums file is read only with `verified`, that is, for the import itself. */
export async function withContent<T>(
  { spec, session, reporter }: Call<DiskImportSpec>,
  verified: boolean,
  use: (content: ImageContent) => Promise<T>,
): Promise<T> {
  const { imageContent, resolveSums } = await images();
  const context = { clock: session.clock, progress: reporter.progress };
  const origin = originOf(spec);
  const { checksum } = spec;
  const expected: Digest | undefined =
    checksum && "sumsUrl" in checksum
      ? verified
        ? await resolveSums(checksum.sumsUrl, origin, context)
        : undefined
      : checksum;
  const content = imageContent(origin, expected, context);
  try {
    return await use(content);
  } finally {
    await content.release();
  }
}

/** A wrong checksum on a local file can be known in preview. */
export async function vetLocalFile(spec: DiskImportSpec): Promise<void> {
  const origin = originOf(spec);
  const { checksum } = spec;
  if (!spec.path || !("path" in origin) || !checksum || !("hex" in checksum)) return;
  const actual = await (await images()).fileDigest(origin.path, checksum.algorithm);
  if (actual === checksum.hex) return;
  throw new SteadyError(
    "refused",
    `checksum: doesn't match the file, which has ${checksum.algorithm}:${actual}. Fetch it again, or correct the checksum.`,
  );
}

/** Versioned by content, so that a new image can be made beside the old one. */
export function versionedName(base: string, key: string, attempt: number): string {
  const stem = base
    .toLowerCase()
    .replace(/[^a-z0-9.]+/g, "-")
    .replace(/\.[.-]+|-\./g, "-")
    .slice(0, 48)
    .replace(/^[.-]+|[.-]+$/g, "");
  return [stem || "image", key.slice(0, 8), ...(attempt > 1 ? [attempt] : [])].join("-");
}
