import { z } from "zod";
import { publicKeys } from "./keys";
import { hostname, ip } from "./network";
import { line, listOf, MIB, Mistake, normalised, oneOf, password, prose } from "./scalars";

/** The final line break is the only trailing space kept, so that an editor's habits cause no diff. */
const file = prose(MIB).transform((text) => `${text.trimEnd()}\n`);

/**
 * Guests read many kinds of user-data: cloud-init's, Cloudbase-Init's, Talos's and Ignition's among them. So only what
 * none of them could be meant to get is refused. A guest would skip it without a word.
 */
const SURELY_WRONG: [RegExp, string][] = [
  [/^\s*$/, "is empty"],
  [/^(?:[a-z]:)?[\w.~\\/-]+\n$/i, "must be the text of a file, not a path to one"],
  [/^\s*(?:# +cloud[-_ ]?config|#cloud[_ ]?config|cloud-config) *\n/i, 'must spell its first line "#cloud-config"'],
  [/^(?:(?:---|# .*)?\n)+#cloud-config *\n/, 'must have "#cloud-config" as its first line'],
  [/^[ \t]+#!/, 'must begin with "#!", with no space before it'],
];

const userData = normalised(file, (typed) => {
  const text = typed.replace(/^\s*\n/, "");
  const [, mistake] = SURELY_WRONG.find(([pattern]) => pattern.test(text)) ?? [];
  if (mistake) throw new Mistake(mistake);
  return text;
});

const dns = z.preprocess(
  (typed) => (typeof typed === "string" || Array.isArray(typed) ? { servers: typed } : typed),
  z.strictObject({ servers: listOf(ip).optional(), search: listOf(hostname).optional() }),
);

export const cloudInitSchema = z.strictObject({
  user: line.refine((name) => /^[a-z_][\w.-]{0,31}$/i.test(name), "must be a Unix user name").optional(),
  password: password.optional(),
  sshKeys: publicKeys.optional(),
  hostname: hostname.optional(),
  dns: dns.optional(),
  packages: listOf(line).optional(),
  userData: userData.optional(),
  metaData: file.optional(),
  networkConfig: file.optional(),
  onChange: oneOf("rerun", "reimage", "ignore").optional(),
});

export type CloudInitSpec = z.output<typeof cloudInitSchema>;
