import { createHash, type Hash } from "node:crypto";

/** What the simulator remembers of an uploaded or downloaded file. */
export interface FileContent {
  size: number;
  sha256: string;
  /** What the first bytes say, whatever the file is called. */
  detected: "qcow2" | "vmdk" | "iso" | "xz" | "gz" | "zst" | "bz2" | "raw";
  /** For qcow2 and vmdk data: the size of the disk inside. */
  virtualSize?: number;
  /** The whole file, if it is no larger than 2 MiB. */
  bytes?: Buffer;
  /** By algorithm: SHA-256, and whichever other one the transfer named. */
  checksums: Record<string, string>;
}

export const CHECKSUM_ALGORITHMS = ["md5", "sha1", "sha224", "sha256", "sha384", "sha512"];

const KEPT_BYTES = 2 * 2 ** 20;
const SIGNATURES: [FileContent["detected"], number, string][] = [
  ["qcow2", 0, "514649fb"],
  ["vmdk", 0, "4b444d56"],
  ["xz", 0, "fd377a585a00"],
  ["gz", 0, "1f8b08"],
  ["zst", 0, "28b52ffd"],
  ["bz2", 0, "425a68"],
  ["iso", 0x8001, "4344303031"],
];

/** Measures a stream without holding more than its start. */
export class ContentMeter {
  private size = 0;
  private readonly head: Buffer[] = [];
  private readonly hashes: [string, Hash][];

  constructor(algorithm?: string) {
    const wanted = CHECKSUM_ALGORITHMS.filter((name) => name === "sha256" || name === algorithm);
    this.hashes = wanted.map((name) => [name, createHash(name)]);
  }

  add(chunk: Buffer): this {
    if (this.size < KEPT_BYTES) this.head.push(chunk);
    this.size += chunk.length;
    for (const [, hash] of this.hashes) hash.update(chunk);
    return this;
  }

  finish(): FileContent {
    const head = Buffer.concat(this.head, Math.min(this.size, KEPT_BYTES));
    const checksums = Object.fromEntries(this.hashes.map(([name, hash]) => [name, hash.digest("hex")]));
    const [detected = "raw"] =
      SIGNATURES.find(([, at, magic]) => head.toString("hex", at, at + magic.length / 2) === magic) ?? [];
    return {
      size: this.size,
      sha256: checksums.sha256 ?? "",
      detected,
      virtualSize: virtualSizeOf(detected, head),
      bytes: this.size <= KEPT_BYTES ? head : undefined,
      checksums,
    };
  }
}

function virtualSizeOf(format: FileContent["detected"], head: Buffer): number | undefined {
  if (head.length < 32) return undefined;
  if (format === "vmdk") return Number(head.readBigUInt64LE(12)) * 512;
  return format === "qcow2" ? Number(head.readBigUInt64BE(24)) : undefined;
}

export function checksumOf({ checksums, bytes }: FileContent, algorithm: string): string {
  return (
    checksums[algorithm] ?? (bytes ? createHash(algorithm).update(bytes).digest("hex") : "unknown to the simulator")
  );
}
