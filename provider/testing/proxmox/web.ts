import { spawn } from "node:child_process";
import { once } from "node:events";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { Cluster } from "./cluster";
import { ContentMeter, type FileContent } from "./content";
import { fail } from "./errors";

const MOST_REDIRECTS = 20;
const UNPACKERS: Record<string, string> = { gz: "gzip", zst: "zstd", bz2: "bzip2", lzo: "lzop" };

/**
 * What a node gets from a URL, or undefined if it cannot connect. A simulated node reaches published files and
 * loopback, and nothing else, so that a test with a real image's URL in it never leaves the machine.
 */
export async function visit(
  cluster: Cluster,
  url: string,
  method = "GET",
  redirects = 0,
): Promise<Response | undefined> {
  const published = cluster.published.get(url);
  if (published)
    return new Response(new Uint8Array(published), { headers: { "content-length": String(published.length) } });
  if (!URL.canParse(url) || !["127.0.0.1", "localhost", "[::1]"].includes(new URL(url).hostname)) return undefined;
  const request = {
    method,
    redirect: "manual",
    headers: { "accept-encoding": "identity" },
    signal: cluster.server.signal,
  } as const;
  const response = await fetch(url, request).catch(() => undefined);
  const location = response?.headers.get("location");
  if (!location || redirects >= MOST_REDIRECTS) return response;
  await response?.body?.cancel();
  return visit(cluster, new URL(location, url).href, method, redirects + 1);
}

/** The file as it was sent, and as it is stored. The exit codes are wget's. */
export async function download(
  cluster: Cluster,
  url: string,
  algorithm?: string,
  compression?: string,
): Promise<[FileContent, FileContent]> {
  const response = (await visit(cluster, url)) ?? fail("download failed: exit code 4");
  const { ok, body } = response;
  if (!ok || !body) fail("download failed: exit code 8");
  const meter = new ContentMeter(algorithm);
  const chunks: Buffer[] = [];
  try {
    for await (const chunk of Readable.fromWeb(body) as AsyncIterable<Buffer>) {
      meter.add(chunk);
      if (compression) chunks.push(chunk);
    }
  } catch {
    fail("download failed: exit code 4");
  }
  const sent = meter.finish();
  return [sent, compression ? await unpack(chunks, compression) : sent];
}

/** With the same programs as a real node, whose quirks then carry over. */
async function unpack(chunks: Buffer[], compression: string): Promise<FileContent> {
  const program =
    UNPACKERS[compression] ?? fail(`no decompressor found for format 'iso' and compression '${compression}'`);
  const child = spawn(program, ["-dc"], { stdio: ["pipe", "pipe", "ignore"] });
  const meter = new ContentMeter();
  child.stdout.on("data", (chunk: Buffer) => meter.add(chunk));
  const finished = Promise.all([once(child, "close"), pipeline(chunks, child.stdin)]);
  await finished.catch((error: Error) => fail(`command '${program} -dc' failed: ${error.message}`));
  return child.exitCode === 0 ? meter.finish() : fail(`command '${program} -dc' failed: exit code ${child.exitCode}`);
}
