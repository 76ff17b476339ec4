import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, statSync, utimesSync, writeFileSync } from "node:fs";
import type { ServerResponse } from "node:http";
import { join } from "node:path";
import { Readable } from "node:stream";
import { test, type TestContext } from "node:test";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { extentsOf, fileDigest, imageContent } from "../../provider/images";
import { systemClock } from "../../provider/time";
import { needs } from "../support/needs";
import { digestOf, serveFiles, tempDir, tempFile, tinyQcow2, tinyRaw } from "./fixtures";
import { assertRefused, assertSameBytes, contentOf, disk, edited, MIB, noise, packed, readAll } from "./reading";

function setEnv(t: TestContext, name: string, value: string): void {
  const before = process.env[name];
  process.env[name] = value;
  t.after(() => (before === undefined ? delete process.env[name] : (process.env[name] = before)));
}

for (const [compression, tool] of Object.entries({ gz: "gzip", xz: "xz", zst: "zstd", bz2: "bzip2" })) {
  test(
    `a .${compression} image of several streams is verified and unpacked, whatever its name`,
    needs(tool),
    async (t) => {
      const file = Buffer.concat([packed(tool, disk.subarray(0, 1000)), packed(tool, disk.subarray(1000))]);
      const server = await serveFiles(t, { "disk.qcow2": file });
      const content = contentOf(t, { url: server.url("disk.qcow2") }, digestOf(file, "sha512"));
      assert.deepEqual(await content.probe(), { compression, format: "raw", virtualSize: undefined });
      assertSameBytes(await readAll(content), disk);
      assert.equal(server.requests.length, 1);
    },
  );

  test(`a cut-off or corrupt .${compression} image is refused without a checksum`, needs(tool), async (t) => {
    const file = packed(tool, disk);
    const flipped = edited(file, (copy) => (copy[copy.length - 5000] ^= 0xff));
    for (const bad of [file.subarray(0, 8), file.subarray(0, -3), flipped]) {
      await assertRefused(readAll(contentOf(t, bad)), /disk\.img is a cut-off or corrupt/);
    }
  });

  test(`a wrong checksum on a .${compression} image is reported as that`, needs(tool), async (t) => {
    const server = await serveFiles(t, { disk: packed(tool, disk) });
    await assertRefused(readAll(contentOf(t, { url: server.url("disk") }, digestOf(disk))), /as published/);
  });
}

test("the checksum covers padding after the packed data", async (t) => {
  const file = Buffer.concat([gzipSync(disk), Buffer.alloc(3 * MIB)]);
  const server = await serveFiles(t, { disk: file });
  const origin = { url: server.url("disk") };
  assertSameBytes(await readAll(contentOf(t, origin, digestOf(file))), disk);
  await assertRefused(readAll(contentOf(t, origin, digestOf(gzipSync(disk)))), /does not match/);
});

test("a missing tool is named, with the package to install", needs("xz"), async (t) => {
  const content = contentOf(t, packed("xz", disk));
  setEnv(t, "PATH", tempDir(t));
  await assertRefused(content.probe(), /Install the package xz-utils/);
});

test("the strongest presets unpack, and a greater need for memory is refused", needs("xz", "zstd"), async (t) => {
  const small = tinyRaw("small", 4096);
  for (const file of [packed("xz", small, "--lzma2=dict=64MiB,mf=hc3"), packed("zstd", small, "--long=27")]) {
    assertSameBytes(await readAll(contentOf(t, file)), small);
  }
  for (const file of [packed("xz", small, "--lzma2=dict=256MiB,mf=hc3"), packed("zstd", small, "--long=29")]) {
    await assertRefused(contentOf(t, file).probe(), /limit of 128 MiB of memory/);
  }
});

test("a receiver never gets the whole of an image with a wrong checksum, and no secret is shown", async (t) => {
  const server = await serveFiles(t, { disk });
  const url = `${server.url("disk").replace("//", "//me:hunter2@")}?signature=hunter2`;
  const { bytes, length } = await contentOf(t, { url }, digestOf(tinyRaw())).open();
  let received = 0;
  const receive = async () => {
    for await (const chunk of bytes) received += chunk.length;
  };
  await assertRefused(receive(), new RegExp(`^(?!.*hunter2).*found sha256:${digestOf(disk).hex}`));
  assert.equal(length, disk.length);
  assert.ok(received < disk.length);
});

test("a broken download is blamed on the network, and the next import fetches it afresh", async (t) => {
  const file = gzipSync(disk);
  const files: Parameters<typeof serveFiles>[1] = {
    disk: (_, response) => {
      response.writeHead(200, { "Content-Length": file.length });
      response.write(file.subarray(0, 300_000), () => response.destroy());
    },
  };
  const origin = { url: (await serveFiles(t, files)).url("disk") };
  await assert.rejects(readAll(contentOf(t, origin)), { kind: "unreachable" });
  files.disk = file;
  assertSameBytes(await readAll(contentOf(t, origin)), disk);
});

test("one image for many hypervisors is fetched once, also for those that come later or give up", async (t) => {
  const big = noise(8 * MIB);
  const server = await serveFiles(t, { big });
  const newImport = () => contentOf(t, { url: server.url("big") }, digestOf(big));

  const quitter = newImport();
  await quitter.open();
  const together = Array.from({ length: 5 }, newImport);
  const results = Promise.all(together.map(readAll));
  await quitter.release();
  for (const result of await results) assertSameBytes(result, big);
  await Promise.all(together.map((content) => content.release()));

  assertSameBytes(await readAll(newImport()), big);
  assert.deepEqual(server.requests, ["big"]);
});

test("a new checksum fetches the URL again", async (t) => {
  const files = { disk: tinyRaw("old") };
  const origin = { url: (await serveFiles(t, files)).url("disk") };
  await readAll(contentOf(t, origin, digestOf(files.disk)));
  files.disk = tinyRaw("new");
  assertSameBytes(await readAll(contentOf(t, origin, digestOf(files.disk))), files.disk);
});

test("nothing is fetched until asked, a probe needs only the start, and release hangs up", async (t) => {
  let held: ServerResponse | undefined;
  const server = await serveFiles(t, { disk: (_, response) => (held = response).write(tinyQcow2()) });
  const content = contentOf(t, { url: server.url("disk") });
  await fetch(server.url("other"));
  assert.deepEqual(server.requests, ["other"]);

  assert.equal((await content.probe()).format, "qcow2");
  assert.ok(held);
  await Promise.all([once(held, "close"), content.release()]);
});

test("an image that is released halfway doesn't look complete", async (t) => {
  const content = contentOf(t, gzipSync(disk));
  const { bytes } = await content.open();
  const read = async () => {
    for await (const _ of bytes) await content.release();
  };
  await assertRefused(read(), /was cancelled/);
});

test("a download past the size limit is refused from its headers", async (t) => {
  const server = await serveFiles(t, {
    huge: (_, response) => response.writeHead(200, { "Content-Length": 2 ** 45 }).write(disk),
  });
  await assertRefused(contentOf(t, { url: server.url("huge") }).open(), /limit of 16 TiB/);
});

test("a spooled image is a private, sparse file that leaves nothing behind", async (t) => {
  const content = contentOf(t, gzipSync(disk));
  const scratch = tempDir(t);
  setEnv(t, "TMPDIR", scratch);

  const { path, ...facts } = await content.spool();
  assert.deepEqual(facts, { format: "raw", virtualSize: disk.length, length: disk.length });
  assertSameBytes(readFileSync(path), disk);
  assert.equal(statSync(path).mode & 0o777, 0o600);
  assert.ok(statSync(path).blocks * 512 < MIB);

  await content.release();
  assert.equal(existsSync(path), false);
  assert.deepEqual(readdirSync(scratch), []);
});

test("a plain local file is verified and used in place", async (t) => {
  setEnv(t, "XDG_CACHE_HOME", tempDir(t));
  const path = tempFile(t, tinyQcow2());
  const content = contentOf(t, { path }, digestOf(tinyQcow2()));
  assert.deepEqual(await content.spool(), { format: "qcow2", virtualSize: MIB, length: tinyQcow2().length, path });
  await content.release();
  assert.ok(existsSync(path));
  await assertRefused(contentOf(t, { path }, digestOf(disk)).spool(), /does not match/);
});

test("a path that is no file, or a file that changes while it is read, is refused", async (t) => {
  const directory = tempDir(t);
  await assertRefused(contentOf(t, { path: directory }).probe(), /it is a directory/);
  await assertRefused(fileDigest(join(directory, "gone"), "sha256"), /no such file on the machine that runs Pulumi/);

  const path = tempFile(t, disk);
  const { bytes } = await contentOf(t, { path }).open();
  writeFileSync(path, tinyRaw());
  await assertRefused(Readable.from(bytes).toArray(), /changed while it was being read/);
});

test("a local file is hashed once, and again after an edit that keeps its size and date", async (t) => {
  const cache = tempDir(t);
  setEnv(t, "XDG_CACHE_HOME", cache);
  const [before, after] = [tinyRaw("one"), tinyRaw("two")];
  const path = tempFile(t, before);
  utimesSync(path, 1, 1);
  const later = Date.now() + 60_000;
  t.mock.method(Date, "now", () => later);
  assert.equal(await fileDigest(path, "sha256"), digestOf(before).hex);

  // Only a digest that was recalled, not computed, can come back altered.
  const memos = join(cache, "steadyvm", "digests");
  const memo = join(memos, readdirSync(memos)[0]);
  const planted = { algorithm: "sha256", hex: "a".repeat(64) } as const;
  writeFileSync(memo, readFileSync(memo, "utf8").replace(digestOf(before).hex, planted.hex));
  assert.equal(await fileDigest(path, "sha256"), planted.hex);
  assertSameBytes(await readAll(contentOf(t, { path }, planted)), before);

  const { ctimeMs } = statSync(path);
  while (statSync(path).ctimeMs === ctimeMs) {
    writeFileSync(path, after);
    utimesSync(path, 1, 1);
  }
  assert.equal(await fileDigest(path, "sha256"), digestOf(after).hex);
});

test("progress gives bytes, share and rate, once a second at most", async (t) => {
  let now = 0;
  const lines: string[] = [];
  const context = { clock: { ...systemClock, now: () => now }, progress: (line: string) => lines.push(line) };
  const content = imageContent({ path: tempFile(t, tinyRaw("", 8 * MIB)) }, undefined, context);
  for await (const _ of (await content.open()).bytes) now += 250;
  assert.deepEqual(lines, ["reading 6 MiB of 8 MiB (75%), 6 MiB/s"]);
});

function holdsZeroBlock(data: Buffer): boolean {
  const zeros = Buffer.alloc(128 * 1024);
  for (let at = 0; at < data.length; at += 4096) if (zeros.equals(data.subarray(at, at + zeros.length))) return true;
  return false;
}

test("extents rebuild the stream exactly, and long runs of zeros become holes", async () => {
  const run = fc.record({ length: fc.nat(300_000), zero: fc.boolean() });
  const property = fc.asyncProperty(fc.array(run), fc.integer({ min: 999, max: 3 * MIB }), async (runs, size) => {
    const whole = Buffer.concat(runs.map(({ length, zero }) => Buffer.alloc(length, zero ? 0 : 7)));
    const chunks = Array.from({ length: Math.ceil(whole.length / size) }, (_, i) =>
      whole.subarray(i * size, (i + 1) * size),
    );
    const parts: Buffer[] = [];
    let covered = 0;
    for await (const extent of extentsOf(Readable.from(chunks))) {
      assert.equal(extent.offset, covered);
      if ("data" in extent) assert.ok(!holdsZeroBlock(extent.data));
      const part = "data" in extent ? extent.data : Buffer.alloc(extent.hole);
      parts.push(part);
      covered += part.length;
    }
    assertSameBytes(Buffer.concat(parts), whole);
  });
  await fc.assert(property, { seed: 3, numRuns: 40 });
});

test("a slow receiver holds back the download and the unpacking, and gets big chunks", needs("xz"), async (t) => {
  const stream = packed("xz", noise(MIB), "-0");
  let sent = 0;
  function* endless() {
    for (; ; sent += stream.length) yield stream;
  }
  const server = await serveFiles(t, { disk: (_, response) => void Readable.from(endless()).pipe(response) });
  let received = 0;
  for await (const chunk of (await contentOf(t, { url: server.url("disk") }).open()).bytes) {
    received += chunk.length;
    await systemClock.sleep(20);
    if (received < 16 * MIB) continue;
    assert.equal(chunk.length, MIB);
    break;
  }
  assert.ok(sent - received < 96 * MIB, `the server got ${sent - received} bytes ahead`);
});
