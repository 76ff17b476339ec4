import { unescape } from "node:querystring";
import { z } from "zod";
import { hypervisorSchema } from "./hypervisor";
import { line, Mistake, normalised, password } from "./scalars";
import { hardwareShape } from "./vm";

function parseWebUrl(typed: string): string {
  const url = URL.parse(typed);
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new Mistake("must begin with https:// or http://. For a file on this machine, use path");
  }
  url.hash = "";
  return url.href;
}

export type ChecksumSpec = { algorithm: "sha256" | "sha512"; hex: string } | { sumsUrl: string };

/** Also takes a bare digest, and the line that `sha256sum` prints. */
const checksum = normalised(line, (typed): ChecksumSpec => {
  if (/^(file:)?https?:\/\//i.test(typed)) return { sumsUrl: parseWebUrl(typed.replace(/^file:/i, "")) };
  const [, bits, hex = ""] = /^(?:sha-?(\d+)\s*(?:\(.*\)\s*)?[:= ]\s*)?([0-9a-f]+)(?:\s.*)?$/i.exec(typed) ?? [];
  const algorithm = hex.length === 64 ? "sha256" : hex.length === 128 ? "sha512" : undefined;
  if (!algorithm || (bits && `sha${bits}` !== algorithm)) {
    throw new Mistake('must be "sha256:" and 64 hex digits, "sha512:" and 128, or the URL of a sums file');
  }
  return { algorithm, hex: hex.toLowerCase() };
});

export interface SmbSpec {
  /** `smb://host/share/folder`, percent-encoded, with no credentials and no final slash. */
  url: string;
  username?: string;
  password?: string;
  domain?: string;
  /** The exported VM's XML file, if it isn't named after its folder. */
  definitionFile?: string;
}

/** An `smb://` URL or a UNC path. */
const share = normalised(line, (typed): SmbSpec => {
  const url = URL.parse(typed.replaceAll("\\", "/").replace(/^\/\//, "smb://"));
  const path = url?.pathname.replace(/\/+$/, "");
  if (url?.protocol !== "smb:" || !url.host || !path || url.search || url.hash) {
    throw new Mistake('must look like "smb://server/share/folder"');
  }
  const [username, domain] = unescape(url.username).split(";").reverse();
  const login = { username: username || undefined, password: unescape(url.password) || undefined, domain };
  return { url: `smb://${url.host.toLowerCase()}${path}`, ...login };
});

const smb = z
  .preprocess(
    (typed) => (typeof typed === "string" ? { url: typed } : typed),
    z.strictObject({
      url: share,
      username: line.optional(),
      password: password.optional(),
      domain: line.optional(),
      definitionFile: line.optional(),
    }),
  )
  .transform(({ url, ...login }): SmbSpec => ({ ...url, ...login }));

export const diskImportSchema = z.strictObject({
  hypervisor: hypervisorSchema,
  name: line.optional(),
  url: normalised(line, parseWebUrl).optional(),
  /** Windows' "Copy as path" puts quotes around it. */
  path: line.transform((typed) => typed.replace(/^"(.*)"$/, "$1")).optional(),
  smb: smb.optional(),
  checksum: checksum.optional(),
  storage: line.optional(),
  node: line.optional(),
  hardware: z.strictObject(hardwareShape).optional(),
});

export type DiskImportSpec = z.output<typeof diskImportSchema>;
