/// <reference types="node" />
import { createHash } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestContext } from "node:test";
import { buildSeedIso } from "../../provider/cloud-init/iso";
import type { Digest } from "../../provider/images";

const MIB = 1024 * 1024;
const CLUSTER = 64 * 1024;

/** A raw disk that begins with `marker` and is otherwise empty but for a boot signature. */
export function tinyRaw(marker = "tiny disk", size = MIB): Buffer {
  const disk = Buffer.alloc(size);
  disk.write(marker);
  disk.writeUInt16BE(0x55aa, 510);
  return disk;
}

/** The disk of `tinyRaw` as a 384 KiB qcow2 file that `qemu-img check` passes. */
export function tinyQcow2(marker = "tiny disk", virtualSize = MIB): Buffer {
  const at = { refcountTable: CLUSTER, refcounts: 2 * CLUSTER, l1: 3 * CLUSTER, l2: 4 * CLUSTER, data: 5 * CLUSTER };
  const usedOnce = 1n << 63n;
  const file = Buffer.alloc(6 * CLUSTER);

  file.write("QFI\xfb", "latin1");
  file.writeUInt32BE(3, 4); // version
  file.writeUInt32BE(Math.log2(CLUSTER), 20);
  file.writeBigUInt64BE(BigInt(virtualSize), 24);
  file.writeUInt32BE(Math.ceil(virtualSize / (512 * MIB)), 36); // L1 entries
  file.writeBigUInt64BE(BigInt(at.l1), 40);
  file.writeBigUInt64BE(BigInt(at.refcountTable), 48);
  file.writeUInt32BE(1, 56); // clusters in the refcount table
  file.writeUInt32BE(4, 96); // 16-bit refcounts
  file.writeUInt32BE(104, 100); // header length

  file.writeBigUInt64BE(BigInt(at.refcounts), at.refcountTable);
  for (let cluster = 0; cluster < 6; cluster++) file.writeUInt16BE(1, at.refcounts + 2 * cluster);
  file.writeBigUInt64BE(usedOnce | BigInt(at.l2), at.l1);
  file.writeBigUInt64BE(usedOnce | BigInt(at.data), at.l2);
  tinyRaw(marker, CLUSTER).copy(file, at.data);
  return file;
}

export function digestOf(bytes: Buffer, algorithm: Digest["algorithm"] = "sha256"): Digest {
  return { algorithm, hex: createHash(algorithm).update(bytes).digest("hex") };
}

type Cleanup = Pick<TestContext, "after">;

export function tempDir(t: Cleanup): string {
  const directory = mkdtempSync(join(tmpdir(), "steadyvm-test-"));
  t.after(() => rmSync(directory, { recursive: true, force: true }));
  return directory;
}

export function tempFile(t: Cleanup, bytes: Buffer, name = "disk.img"): string {
  const path = join(tempDir(t), name);
  writeFileSync(path, bytes);
  return path;
}

export interface FileServer {
  url(name: string): string;
  /** The names asked for, in order. */
  requests: string[];
}

let servers = 0;

/** Serves `files` on loopback until the test ends. The record may be changed meanwhile; a function answers for itself. */
export async function serveFiles(
  t: Cleanup,
  files: Record<string, Buffer | string | RequestListener>,
): Promise<FileServer> {
  // Downloads are shared by URL within a process, and a later server may be given the same port.
  const root = `/files-${++servers}/`;
  const requests: string[] = [];
  const server = createServer((request, response) => {
    const name = decodeURIComponent(new URL(request.url ?? "", "http://localhost").pathname.slice(root.length));
    requests.push(name);
    const file = files[name];
    if (file === undefined) response.writeHead(404).end();
    else if (typeof file === "function") file(request, response);
    else response.writeHead(200, { "Content-Length": Buffer.byteLength(file) }).end(file);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  t.after(() => {
    server.close();
    server.closeAllConnections();
  });
  const { port } = server.address() as AddressInfo;
  return { url: (name) => `http://127.0.0.1:${port}${root}${name}`, requests };
}

export function tinyIso(marker = "tiny disc"): Buffer {
  // A seed under another label.
  return buildSeedIso({ marker }).fill("DISC  ", 32_808, 32_814);
}
