import { createHash, randomBytes, scryptSync } from "node:crypto";

export function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 16);
}

/** For what may be a secret. Anyone who may look at a VM can read its record, so guessing from it has to be slow. */
export function slowDigest(text: string, salt: string): string {
  return scryptSync(text, salt, 8).toString("hex");
}

export function randomId(): string {
  return randomBytes(8).toString("hex");
}
