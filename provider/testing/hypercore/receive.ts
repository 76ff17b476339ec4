import { createHash } from "node:crypto";
import type { IncomingMessage } from "node:http";

export type Query = Record<string, string | undefined>;

export interface Received {
  /** The first bytes. An image is never held in memory whole. */
  head: Buffer;
  size: number;
  digest: string;
  /** Why the body ended early. */
  error?: unknown;
}

export async function receiveBody(body: IncomingMessage, bytesToKeep: number): Promise<Received> {
  const hash = createHash("sha256");
  const kept: Buffer[] = [];
  let size = 0;
  let error: unknown;
  try {
    for await (const chunk of body as AsyncIterable<Buffer>) {
      if (size < bytesToKeep) kept.push(chunk);
      size += chunk.length;
      hash.update(chunk);
    }
  } catch (cause) {
    error = cause;
  }
  return { head: Buffer.concat(kept), size, digest: `sha256:${hash.digest("hex")}`, error };
}
