import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { Readable } from "node:stream";
import { test } from "node:test";
import { gzipSync } from "node:zlib";
import fc from "fast-check";
import { buildSeedIso } from "../../provider/cloud-init/iso";
import { SteadyError } from "../../provider/errors";
import { checkedToEnd, inspect } from "../../provider/images/formats/inspect";
import { Lookahead } from "../../provider/images/lookahead";
import { needs } from "../support/needs";
import { tempFile, tinyQcow2, tinyRaw } from "./fixtures";
import { assertRefused, assertSameBytes, contentOf, converted, disk, edited, MIB, qemuImg, readAll } from "./reading";

const qemu = needs("qemu-img");
const STREAMED = ["-O", "vmdk", "-o", "subformat=streamOptimized"];
const VHDX = ["-O", "vhdx", "-o", "block_size=1M"];
const HOST_FILES = /could read the hypervisor's own files/;

const FORMATS: [format: string, ...options: string[]][] = [
  ["raw", "-O", "raw"],
  ["qcow2", "-O", "qcow2"],
  ["qcow2", "-O", "qcow2", "-c"],
  ["qcow2", "-O", "qcow2", "-o", "compat=0.10,cluster_size=512"],
  ["qcow2", "-O", "qcow2", "-o", "extended_l2=on,preallocation=metadata"],
  ["vmdk", "-O", "vmdk"],
  ["vmdk", ...STREAMED],
  ["vhd", "-O", "vpc", "-o", "force_size=on"],
  ["vhdx", ...VHDX],
];

for (const [format, ...options] of FORMATS) {
  test(`an image made with ${options.join(" ")} is known by its content and passes unchanged`, qemu, async (t) => {
    const image = converted(t, ...options);
    const content = contentOf(t, { path: tempFile(t, image, "misleading.iso.xz") });
    assert.deepEqual(await content.probe(), { compression: undefined, format, virtualSize: disk.length });
    assertSameBytes(await readAll(content), image);
  });
}

test("a qcow2 file that holds no data, or has a snapshot, is not taken for a cut-off one", qemu, async (t) => {
  const create = ["create", "-f", "qcow2", "out", "10G"];
  const fill = ["convert", "-O", "qcow2", tempFile(t, disk), "out"];
  for (const image of [qemuImg(t, create), qemuImg(t, fill, ["snapshot", "-c", "s", "out"], ["resize", "out", "8T"])]) {
    assertSameBytes(await readAll(contentOf(t, image)), image);
  }
});

test("a fixed VHD gives the raw disk without its footer", qemu, async (t) => {
  const image = converted(t, "-O", "vpc", "-o", "subformat=fixed,force_size=on");
  for (const content of [contentOf(t, image), contentOf(t, gzipSync(image))]) {
    assert.equal((await content.open()).length, undefined);
    const { path, ...facts } = await content.spool();
    assert.deepEqual(facts, { format: "raw", virtualSize: disk.length, length: disk.length });
    assertSameBytes(readFileSync(path), disk);
  }
});

test("the tiny qcow2 fixture is valid, and holds the tiny raw disk", qemu, (t) => {
  const path = tempFile(t, tinyQcow2("hello"));
  execFileSync("qemu-img", ["check", path]);
  assertSameBytes(qemuImg(t, ["convert", "-O", "raw", path, "out"]), tinyRaw("hello"));
});

const overlay = (format: string): string[][] => [
  ["create", "-f", format, "base", "4M"],
  ["create", "-f", format, "-b", "base", "-F", format, "out"],
];
const created = (format: string, options: string): string[][] => [["create", "-f", format, "-o", options, "out", "4M"]];

const KEY = ["--object", "secret,id=key,data=example"];

const DEPENDENT: Record<string, [string[][], RegExp]> = {
  "a qcow2 overlay": [overlay("qcow2"), /names a backing file/],
  "a qcow overlay": [overlay("qcow"), /names a backing file/],
  "a QED overlay": [overlay("qed"), /QED image/],
  "a VMDK snapshot": [overlay("vmdk"), /names a parent disk/],
  "a qcow2 with a data file": [created("qcow2", "data_file=data"), /external data file/],
  "a flat VMDK's descriptor": [created("vmdk", "subformat=monolithicFlat"), /VMDK descriptor/],
  "a split VMDK's descriptor": [created("vmdk", "subformat=twoGbMaxExtentSparse"), /VMDK descriptor/],
  "a VDI image": [created("vdi", "static=off"), /VirtualBox/],
  "an encrypted qcow2": [
    [[...created("qcow2", "encrypt.format=aes,encrypt.key-secret=key")[0], ...KEY]],
    /is encrypted/,
  ],
};

for (const [what, [commands, message]] of Object.entries(DEPENDENT)) {
  test(`${what} is refused by a probe, packed or not`, qemu, async (t) => {
    const image = qemuImg(t, ...commands);
    await assertRefused(contentOf(t, image).probe(), message);
    await assertRefused(contentOf(t, gzipSync(image)).probe(), message);
  });
}

test("a VMDK can't name other files through its embedded descriptor", qemu, async (t) => {
  const image = converted(t, "-O", "vmdk");
  const replaced = (from: string, to: string) => edited(image, (copy) => copy.write(to, copy.indexOf(from)));
  const variants = [
    replaced("SPARSE", "FLAT  "),
    replaced('"monolithicSparse"', '"monolithicFlat"  '),
    replaced("# The Disk Data Base", 'RW 1 FLAT "other" 0\n'),
    edited(image, (copy) => copy.writeBigUInt64LE(0n, 12)),
  ];
  for (const variant of variants) await assertRefused(contentOf(t, variant).probe(), HOST_FILES);
});

test("a streamed VMDK's footer must be there, and agree with its header", qemu, async (t) => {
  // QEMU reads the form that VMware writes, with the directory's place in a footer, but doesn't write it.
  const plain = converted(t, ...STREAMED);
  const body = edited(plain, (copy) => copy.fill(0xff, 56, 64));
  const marker = edited(Buffer.alloc(512), (copy) => copy.writeUInt32LE(3, 12));
  const withFooter = (footer: Buffer) => Buffer.concat([body, marker, footer, Buffer.alloc(512)]);
  const footer = plain.subarray(0, 512);

  const good = withFooter(footer);
  execFileSync("qemu-img", ["compare", tempFile(t, good), tempFile(t, disk)]);
  assertSameBytes(await readAll(contentOf(t, good)), good);

  const moved = withFooter(edited(footer, (copy) => copy.writeBigUInt64LE(200n, 28)));
  await assertRefused(readAll(contentOf(t, moved)), /footer describes another disk/);
  await assertRefused(readAll(contentOf(t, body)), /cut off/);
});

test("a differencing VHD or VHDX is refused", qemu, async (t) => {
  const vhd = converted(t, "-O", "vpc");
  const inHeader = edited(vhd, (copy) => copy.writeUInt32BE(4, 60));
  const inFooter = edited(vhd, (copy) => copy.writeUInt32BE(4, copy.length - 512 + 60));
  await assertRefused(contentOf(t, inHeader).probe(), /differencing VHD /);
  await assertRefused(readAll(contentOf(t, inFooter)), /differencing VHD /);

  // QEMU puts the file parameters first, 64 KiB into the metadata region.
  const vhdx = edited(converted(t, ...VHDX), (copy) => copy.writeUInt32LE(2, copy.indexOf("metadata") + 65536 + 4));
  await assertRefused(contentOf(t, vhdx).probe(), /differencing VHDX/);
});

test("a cut-off qcow2 or VHD is refused even without a checksum", qemu, async (t) => {
  for (const image of [converted(t, "-O", "qcow2"), converted(t, "-O", "qcow2", "-c"), converted(t, "-O", "vpc")]) {
    for (const length of [100, 70_000, 300_000, image.length - 140_000]) {
      await assertRefused(readAll(contentOf(t, image.subarray(0, length))), /cut off/);
    }
  }
});

test("what is not a disk is refused, by its name and for what it is", async (t) => {
  const cases: [Buffer, RegExp][] = [
    [Buffer.alloc(0), /disk\.img is empty/],
    [gzipSync(""), /is empty/],
    [Buffer.from("\ufeff\r\n<!DOCTYPE html><title>Connexion refusée</title>"), /web page/],
    [Buffer.from('{"error": "not found"}'), /is text/],
    [Buffer.from("version https://git-lfs.github.com/spec/v1\n"), /git lfs pull/],
    [Buffer.of(1, 2, 3), /only 3 bytes/],
    [buildSeedIso({}), /is an ISO .*`as: "iso"`/],
    [Buffer.concat([Buffer.from("PK\x03\x04"), disk]), /damaged zip file/],
    [gzipSync(gzipSync(disk)), /compressed twice/],
    [edited(tinyQcow2(), (copy) => copy.writeBigUInt64BE(1n << 60n, 24)), /limit of 64 TiB/],
  ];
  for (const [bytes, message] of cases) await assertRefused(contentOf(t, bytes).probe(), message);
});

async function check(chunks: Buffer[]): Promise<Buffer[]> {
  const head = new Lookahead(Readable.from(chunks));
  return Readable.from(checkedToEnd(await inspect(head), head.fromStart())).toArray();
}

test("where the chunks of a stream happen to end makes no difference", qemu, async (t) => {
  const vhd = converted(t, "-O", "vpc", "-o", "subformat=fixed,force_size=on");
  const cases = fc.constantFrom([vhd, disk], [tinyQcow2(), tinyQcow2()]);
  const fromEnd = fc.uniqueArray(fc.oneof(fc.nat(3000), fc.nat(390_000)));
  const property = fc.asyncProperty(cases, fromEnd, async ([image, expected], distances) => {
    const cuts = [0, ...distances.map((distance) => image.length - distance).sort((a, b) => a - b)];
    assertSameBytes(Buffer.concat(await check(cuts.map((cut, i) => image.subarray(cut, cuts[i + 1])))), expected);
  });
  await fc.assert(property, { seed: 1, numRuns: 60 });
});

test("damaged headers give a result or a refusal, never a crash", qemu, async (t) => {
  const vhdx = converted(t, ...VHDX).subarray(0, 5 * MIB);
  const metadata = vhdx.indexOf("metadata");
  const samples: [image: Buffer, headers: number[]][] = [
    [tinyQcow2(), [0, 3 * 65536, 4 * 65536]],
    [converted(t, ...STREAMED), [0, 512]],
    [converted(t, "-O", "vpc"), [0]],
    [vhdx, [192 * 1024, metadata, metadata + 65536]],
  ];
  for (const [image, headers] of samples) {
    const edit = fc.tuple(fc.constantFrom(...headers), fc.nat(104), fc.oneof(fc.constantFrom(0, 255), fc.nat(255)));
    const length = fc.oneof(fc.constant(image.length), fc.nat(image.length), fc.nat(600));
    const property = fc.asyncProperty(fc.array(edit, { minLength: 1 }), length, async (edits, kept) => {
      const damaged = edited(image, (copy) => edits.forEach(([header, at, byte]) => (copy[header + at] = byte)));
      await check([damaged.subarray(0, kept)]).catch((error) => assert.ok(error instanceof SteadyError, error));
    });
    await fc.assert(property, { seed: 2, numRuns: 200 });
  }
});
