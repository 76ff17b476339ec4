import type { Compression } from "../types";

const SIGNATURES: [Compression, RegExp][] = [
  ["gz", /^1f8b08/],
  ["xz", /^fd377a585a00/],
  // The second form is a skippable frame, which pzstd writes first.
  ["zst", /^(28b52ffd|5.2a4d18)/],
  ["bz2", /^425a683[1-9]/],
];
export const SIGNATURE_LENGTH = 6;

export function compressionOf(head: Buffer): Compression | undefined {
  const hex = head.toString("hex", 0, SIGNATURE_LENGTH);
  return SIGNATURES.find(([, signature]) => signature.test(hex))?.[0];
}
