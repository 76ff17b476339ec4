import { createHash, randomBytes } from "node:crypto";

export function digest(text: string): string {
  return createHash("sha256").update(text).digest("hex").slice(0, 16);
}

export function randomId(): string {
  return randomBytes(8).toString("hex");
}
