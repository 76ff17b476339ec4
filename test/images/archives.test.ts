import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { appendFileSync, mkdirSync, readdirSync, symlinkSync, truncateSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { dirname, join } from "node:path";
import { test, type TestContext } from "node:test";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { proxmox } from "../../provider";
import { buildSeedIso } from "../../provider/cloud-init/iso";
import { SteadyError } from "../../provider/errors";
import type { ImageContent } from "../../provider/images";
import { startProxmox } from "../../provider/testing";
import { VirtualClock } from "../support/clock";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { digestOf, serveFiles, tempDir, tempFile, tinyQcow2, tinyRaw } from "./fixtures";
import { assertRefused, assertSameBytes, contentOf, converted, edited, MIB, noise, packed, readAll } from "./reading";

const GIB = 1024 * MIB;
const zipTool = needs("zip");
const image = tinyQcow2();
const LONG = `${"folder/".repeat(18)}disque é.qcow2`;

type Files = Record<string, Buffer | string | { link: string }>;

function folderOf(t: TestContext, files: Files): string {
  const root = tempDir(t);
  for (const [name, content] of Object.entries(files)) {
    const path = join(root, name);
    mkdirSync(dirname(path), { recursive: true });
    if (typeof content === "object" && "link" in content) symlinkSync(content.link, path);
    else writeFileSync(path, content);
  }
  return root;
}

const run = (cwd: string, command: string, ...args: string[]) => execFileSync(command, args, { cwd, maxBuffer: GIB });

function tar(t: TestContext, files: Files, ...options: string[]): Buffer {
  return run(folderOf(t, files), "tar", "-cf", "-", ...options, ...Object.keys(files));
}

/** With `-` among the options it is written to a pipe, and so has data descriptors. */
function zip(t: TestContext, files: Files, ...options: string[]): Buffer {
  const cwd = folderOf(t, files);
  if (options.includes("-")) return run(cwd, "zip", "-q", ...options, ...Object.keys(files));
  run(cwd, "zip", "-qy", ...options, "out.zip", ...Object.keys(files));
  return run(cwd, "cat", "out.zip");
}

/** Changes a tar's first header, and corrects its checksum. */
function withHeader(archive: Buffer, edit: (header: Buffer) => unknown): Buffer {
  return edited(archive, (copy) => {
    edit(copy);
    const sum = copy
      .fill(" ", 148, 156)
      .subarray(0, 512)
      .reduce((total, byte) => total + byte, 0);
    copy.write(`${sum.toString(8).padStart(6, "0")}\0`, 148);
  });
}

async function assertRefusedBeforeTheEnd(content: ImageContent, length: number, message: RegExp) {
  let received = 0;
  const receive = async () => {
    for await (const chunk of (await content.open()).bytes) received += chunk.length;
  };
  await assertRefused(receive(), message);
  assert.ok(received < length, "the whole image was passed on");
}

const companions = {
  "vm.ovf": '<?xml version="1.0"?><Envelope/>',
  "vm.nvram": noise(9000),
  "cidata.iso": buildSeedIso({}),
  "__MACOSX/._disk.qcow2": noise(4096),
  "latest.qcow2": { link: "/no/such/file" },
};

test("the one disk of a tar imports, in each format and beside other files", async (t) => {
  const files = { ...companions, [LONG]: image, "vm.mf": "SHA256(disk)= 00", README: "Hello" };
  const archives = ["ustar", "gnu", "pax"].map((format) => tar(t, files, `--format=${format}`));
  for (const archive of [...archives, gzipSync(archives[0]), tar(t, { disk: image }, "--format=v7")]) {
    const content = contentOf(t, archive, digestOf(archive));
    assert.equal((await content.probe()).archive, "tar");
    assert.equal((await content.open()).length, image.length);
    assertSameBytes(await readAll(content), image);
  }
});

test("an OVA's gzipped VMDK imports, also from inside xz", needs("qemu-img", "xz"), async (t) => {
  const vmdk = converted(t, "-O", "vmdk", "-o", "subformat=streamOptimized");
  const ova = tar(t, { ...companions, "disk1.vmdk.gz": gzipSync(vmdk) });
  for (const archive of [ova, packed("xz", ova, "-0")]) {
    const { format, virtualSize, path } = await contentOf(t, archive).spool();
    assert.deepEqual([format, virtualSize], ["vmdk", 4 * MIB]);
    assertSameBytes(run("/", "cat", path), vmdk);
  }
});

test("a sparse entry gets its holes back, whichever way tar wrote its map", async (t) => {
  const cwd = tempDir(t);
  const expected = Buffer.alloc(5 * MIB);
  const file = await open(join(cwd, "disk.raw"), "w");
  // More regions than one block of any map holds.
  for (let region = 1; region <= 60; region++) {
    noise(4096, `${region}`).copy(expected, region * 65536);
    await file.write(expected, region * 65536, 4096, region * 65536);
  }
  await file.truncate(expected.length).finally(() => file.close());
  const pax = ["0.0", "0.1", "1.0"].map((version) => ["--format=pax", `--sparse-version=${version}`]);
  for (const options of [["--format=oldgnu"], ...pax]) {
    const archive = run(cwd, "tar", "-Scf", "-", ...options, "disk.raw");
    assert.ok(archive.length < MIB, "the entry is not sparse");
    for (const bytes of [archive, gzipSync(archive)]) assertSameBytes(await readAll(contentOf(t, bytes)), expected);
  }
  const archive = run(cwd, "tar", "-Scf", "-", "--format=oldgnu", "disk.raw");
  const overlapping = withHeader(archive, (header) => header.write("00000000000", 410));
  await assertRefused(contentOf(t, overlapping).probe(), /map of a sparse file/);
});

test("an entry may be larger than 8 GiB, but not than the limit", async (t) => {
  const small = { "disk.raw": tinyRaw() };
  const sized = (size: number) =>
    withHeader(tar(t, small, "--format=gnu"), (header) => {
      header.fill(0, 124, 136).writeUInt8(0x80, 124);
      header.writeBigUInt64BE(BigInt(size), 128);
    });
  for (const start of [sized(9 * GIB), tar(t, small, "--format=pax", `--pax-option=size:=${9 * GIB}`)]) {
    const path = tempFile(t, start);
    truncateSync(path, 9 * GIB + MIB);
    assert.equal((await contentOf(t, { path }).probe()).virtualSize, 9 * GIB);
  }
  await assertRefused(contentOf(t, gzipSync(sized(17 * 1024 * GIB))).probe(), /limit of 16 TiB/);
});

test("the one disk of a zip imports, from a file or a URL", zipTool, async (t) => {
  const { "latest.qcow2": _link, ...others } = companions;
  const files = { ...others, [LONG]: image };
  for (const options of [[], ["-0"], ["-fz"], ["-"]]) {
    const archive = zip(t, files, ...options);
    const server = await serveFiles(t, { "vm.zip": archive });
    for (const from of [archive, { url: server.url("vm.zip") }]) {
      const content = contentOf(t, from, digestOf(archive));
      assert.equal((await content.probe()).archive, "zip");
      assertSameBytes(run("/", "cat", (await content.spool()).path), image);
    }
    assert.deepEqual(server.requests, ["vm.zip"]);
  }
});

test("no disk, or several, is refused before the import, by the entries' names", zipTool, async (t) => {
  for (const pack of [tar, zip]) {
    const refuses = (files: Files, message: RegExp) => assertRefused(contentOf(t, pack(t, files)).probe(), message);
    await refuses({ "a.qcow2": image, data: tinyRaw() }, /2 disks in it: "a.qcow2", "data"\./);
    await refuses({ b: "", "a.img": { link: "b" } }, /no disk in it\. It holds "b", "a.img" \(a link/);
    await refuses(companions, /no disk in it\. .*`as: "iso"`/);
    await refuses({ "a.vmdk": "# Disk DescriptorFile\n" }, /holds "a.vmdk", which is a VMDK descriptor/);
    await refuses({ "a.img": tar(t, { "b.img": image }) }, /holds "a.img", which is a tar archive/);
  }
  await assertRefused(contentOf(t, tar(t, { "a\nb": "" })).probe(), /holds "a\\nb"\./);
  const streamed = gzipSync(tar(t, { "a.qcow2": image, "b.qcow2": image }));
  await assertRefusedBeforeTheEnd(contentOf(t, streamed), image.length, /disk\.img is an archive with 2 disks/);
});

test("an entry's name is never a path", zipTool, async (t) => {
  const name = "xx/xx/a.qcow2";
  const climbing = (bytes: Buffer) => Buffer.from(bytes.toString("latin1").replaceAll("xx/xx/", "../../"), "latin1");
  const archives = [
    withHeader(tar(t, { [name]: image }), (header) => header.write("../../")),
    climbing(zip(t, { [name]: image })),
  ];
  for (const archive of archives) {
    const root = folderOf(t, { "a/b/vm.bin": archive });
    assertSameBytes(await readAll(contentOf(t, { path: join(root, "a/b/vm.bin") })), image);
    assert.deepEqual(readdirSync(root), ["a"]);
  }
});

test("a damaged or cut-off archive never gives the whole image", zipTool, async (t) => {
  const plain = tar(t, { "a.qcow2": image, README: "Hello" });
  const after = 512 + image.length;
  const stored = zip(t, { "a.qcow2": image }, "-0");
  const deflated = zip(t, { "a.qcow2": image });
  const listed = deflated.lastIndexOf("PK\x01\x02");
  const cases: [Buffer, RegExp][] = [
    [plain.subarray(0, after - 1), /tar file that has been cut off/],
    [plain.subarray(0, after), /tar file that has been cut off/],
    [edited(plain, (copy) => copy.write("X", after)), /does not match its checksum/],
    [edited(plain, (copy) => copy.fill(0, after, after + 512)), /a header is empty/],
    [gzipSync(plain).subarray(0, -4), /corrupt \.gz file/],
    [stored.subarray(0, -30), /may be cut off/],
    [edited(stored, (copy) => copy.write("X", 300_000)), /fails its CRC check/],
    [edited(deflated, (copy) => copy.writeUInt32LE(100_000, listed + 24)), /longer than the archive says/],
    [edited(deflated, (copy) => copy.writeUInt16LE(9, listed + 10)), /compressed with Deflate64/],
    [zip(t, { "a.qcow2": image }, "-P", "secret"), /"a.qcow2" is encrypted/],
    [gzipSync(stored), /compressed again/],
  ];
  for (const [bytes, message] of cases) {
    const url = (await serveFiles(t, { vm: bytes })).url("vm");
    for (const from of [bytes, { url }]) await assertRefusedBeforeTheEnd(contentOf(t, from), image.length, message);
  }
  await assertRefused(contentOf(t, plain.subarray(0, after)).probe(), /cut off/);
  for (const archive of [plain, stored]) {
    await assertRefusedBeforeTheEnd(contentOf(t, archive, digestOf(image)), image.length, /match its checksum: exp/);
  }
});

test("a zip that changes while it is read is refused", zipTool, async (t) => {
  const path = tempFile(t, zip(t, { "a.raw": noise(4 * MIB) }, "-0"));
  const { bytes } = await contentOf(t, { path }).open();
  const receive = async () => {
    for await (const _chunk of bytes) appendFileSync(path, "x");
  };
  await assertRefused(receive(), /changed while it was being read/);
});

test("any damage to an archive gives the same disk or a refusal", zipTool, async (t) => {
  const raw = tinyRaw("small", 4096);
  const [zipped, tarred] = [zip(t, { "a.raw": raw }, "-fz"), tar(t, { "a.raw": raw }, "--format=pax")];
  // A tar has no check on its entries' data, and a file that has lost its signature is no archive.
  const places = fc.oneof(
    fc.tuple(fc.constant(zipped), fc.integer({ min: 4, max: zipped.length - 1 })),
    fc.tuple(
      fc.constant(tarred),
      fc.nat(1535).filter((at) => at < 257 || at >= 257 + "ustar".length),
    ),
  );
  const property = fc.asyncProperty(places, fc.nat(255), async ([archive, at], value) => {
    const content = contentOf(
      t,
      edited(archive, (copy) => copy.writeUInt8(value, at)),
    );
    const result = await readAll(content).catch((error: unknown) => error);
    if (Buffer.isBuffer(result)) assertSameBytes(result, raw);
    else assert.ok(result instanceof SteadyError, String(result));
  });
  await fc.assert(property, { seed: 1, numRuns: 150 });
});

test("a Proxmox node gets the disk, and is never asked to fetch or unpack the archive", async (t) => {
  const clock = new VirtualClock();
  const sim = await startProxmox({ clock });
  t.after(() => sim.close());
  const ova = tar(t, { ...companions, "disk.qcow2": image });
  const files = { plain: ova, packed: gzipSync(ova) };
  const server = await serveFiles(t, files);
  // No SSH server is there, so the import fails if it tries to unpack on the node.
  const ssh = { host: "127.0.0.1", port: Number(new URL(server.url("")).port) };
  const hypervisor = proxmox({ url: sim.url, token: sim.addToken(), tls: { fingerprint: sim.fingerprint }, ssh });
  const program = new Program({ clock });
  for (const [name, bytes] of Object.entries(files)) {
    program.image(name, { hypervisor, url: server.url(name), checksum: `sha256:${digestOf(bytes).hex}` });
  }
  await program.up();
  assert.equal(sim.volumes().filter(({ content }) => content === digestOf(image).hex).length, 2);
  assert.ok(!sim.requests.some(({ path }) => path.endsWith("download-url")));
});
