import { createHash } from "node:crypto";
import { fail } from "./errors";
import { splitList, type Schema, type Spec, type Values } from "./schema";

// What Proxmox's smaller config files have in common: named entries, one digest for the file, and updates that merge.

export const CONFIG_ID: Spec = {
  format: (id) => (/^[a-z][-\w]+$/i.test(id) ? undefined : `invalid configuration ID '${id}'`),
};
export const DIGEST: Spec = { maxLength: 64 };
export const COMMENT: Spec = { maxLength: 4096 };

/** Every empty file has the same one. */
export function digestOf(entries: Iterable<unknown>): string {
  const text = [...entries].map((entry) => JSON.stringify(entry)).join("");
  return createHash("sha1").update(text).digest("hex");
}

export function checkUnmodified(sent: string | undefined, digest: string, prefix = ""): void {
  if (sent && sent !== digest)
    fail(`${prefix}detected modified configuration - file changed by other user? Try again.`);
}

/** The entry with the parameters that the schema names, and without the keys in the `delete` parameter. */
export function updated(entry: Values, params: Values, schema: Schema): Values {
  const given = Object.entries(params).filter(([key]) => key in schema);
  const kept = Object.entries(entry).concat(given);
  return Object.fromEntries(kept.filter(([key]) => !splitList(params.delete).includes(key)));
}

/** As a read returns it: integers and booleans become numbers. */
export function typed(entry: Values, schema: Schema): Record<string, string | number> {
  return Object.fromEntries(Object.entries(entry).map(([key, text]) => [key, schema[key]?.type ? Number(text) : text]));
}
