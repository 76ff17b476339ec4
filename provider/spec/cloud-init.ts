import { z } from "zod";
import { publicKeys } from "./keys";
import { hostname, ip } from "./network";
import { line, listOf, MIB, oneOf, password, prose } from "./scalars";

/** The final line break is the only trailing space kept, so that an editor's habits cause no diff. */
const file = prose(MIB).transform((text) => `${text.trimEnd()}\n`);

// cloud-init picks a handler by the first line, and silently skips user-data that it doesn't recognise.
const userData = file
  .transform((text) => text.replace(/^\s*\n/, ""))
  .refine(
    (text) => /^(#cloud-|#!|#include|#part-handler|## *template:|content-type:|mime-version:|\{|version:)/i.test(text),
    'must begin, unindented, with "#cloud-config", "#!" or another header that the guest knows',
  );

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
