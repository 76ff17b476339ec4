// Each parser of ours gives a value or our own error, whatever it is fed.
import assert from "node:assert/strict";
import { test } from "node:test";
import { deflateRawSync } from "node:zlib";
import fc from "fast-check";
import { PLATFORMS } from "../../provider/drivers";
import { readError } from "../../provider/drivers/libvirt/rpc/errors";
import { FrameReader, headerOf } from "../../provider/drivers/libvirt/rpc/frames";
import { Reader } from "../../provider/drivers/libvirt/rpc/xdr";
import { parseProperties, printProperties, sameMeaning } from "../../provider/drivers/proxmox/config";
import { readDisks, readNics } from "../../provider/drivers/proxmox/devices";
import { joinDescription, splitDescription } from "../../provider/drivers/shared-text";
import { SteadyError } from "../../provider/errors";
import { findDigest } from "../../provider/images/sums";
import { newRecord } from "../../provider/record/record";
import { decodeRecord, encodeRecord } from "../../provider/record/record-format";
import { schemasFor } from "../../provider/schema";

const schemas = schemasFor(PLATFORMS);
const runs = { seed: 5, numRuns: 400 };
const bytes = fc.uint8Array({ maxLength: 120 }).map((array) => Buffer.from(array));
const pieces = [
  "qemu",
  "+ssh",
  "://",
  "/",
  "system",
  "?socket=",
  "@",
  ":",
  "%",
  "[",
  "]",
  "1",
  ".",
  "GiB",
  " ",
  "\n",
  "=",
  "sha256",
  "a".repeat(64),
  "\ud800",
  "smb",
  "https",
];
const text = fc.oneof(
  fc.string({ unit: "binary" }),
  fc.array(fc.constantFrom(...pieces), { maxLength: 9 }).map((parts) => parts.join("")),
);

function valueOrOurError(parse: () => unknown) {
  try {
    parse();
  } catch (error) {
    if (!(error instanceof SteadyError)) throw error;
  }
}

test("RPC frames come out whole however the bytes are cut", () => {
  const property = fc.property(fc.array(bytes, { maxLength: 5 }), fc.integer({ min: 1, max: 70 }), (bodies, size) => {
    const frames = bodies.map((body, serial) => ({ program: 1, procedure: 2, type: 1, serial, status: 0, body }));
    const stream = Buffer.concat(frames.flatMap((frame) => [headerOf(frame), frame.body]));
    const reader = new FrameReader();
    const chunks = Array.from({ length: Math.ceil(stream.length / size) }, (_, index) =>
      stream.subarray(index * size, (index + 1) * size),
    );
    assert.deepEqual(
      chunks.flatMap((chunk) => reader.push(chunk)),
      frames,
    );
  });
  fc.assert(property, runs);
});

test("garbage in place of RPC is our own error, and so is a frame past the limit", () => {
  const property = fc.property(bytes, (garbage) => {
    valueOrOurError(() => new FrameReader().push(garbage));
    valueOrOurError(() => readError(new Reader(garbage)));
    const reader = new Reader(garbage);
    valueOrOurError(() => reader.list(() => reader.text()));
  });
  fc.assert(property, runs);
  assert.throws(() => new FrameReader().push(Buffer.alloc(28, 0x7f)), /doesn't speak libvirt's protocol/);
});

test("any value for any argument gives a spec or problems", () => {
  const args = fc.dictionary(
    fc.constantFrom(...Object.keys(schemas.clonedVm.block.shape)),
    fc.oneof(text, fc.jsonValue({ maxDepth: 3 })),
    { maxKeys: 4 },
  );
  const property = fc.property(args, text, (typed, word) => {
    const results = [
      schemas.clonedVm.parse({ hypervisor: { platform: "libvirt" }, ...typed }),
      schemas.clonedVm.parse({
        hypervisor: { platform: "libvirt", uri: word, ssh: { jump: word, hostKey: word } },
        memory: word,
        shutdown: { timeout: word },
      }),
      schemas.diskImport.parse({
        hypervisor: { platform: "proxmox", url: word, token: word },
        smb: word,
        checksum: word,
      }),
    ];
    for (const { spec, problems } of results) assert.notEqual(spec === undefined, problems.length === 0);
  });
  fc.assert(property, runs);
});

test("a sums file gives a digest or our own error", () => {
  const property = fc.property(text, (sums) => valueOrOurError(() => findDigest(sums, { path: "/a" }, "SUMS")));
  fc.assert(property, runs);
});

test("a mangled record counts as none, and people's text around a whole one is kept", () => {
  const record = newRecord("owner");
  const encoded = encodeRecord(record);
  const property = fc.property(text, fc.nat(encoded.length - 3), fc.jsonValue(), (noise, cut, json) => {
    assert.equal(decodeRecord(encoded.slice(0, cut)), undefined);
    assert.equal(decodeRecord(`1.${deflateRawSync(JSON.stringify(json)).toString("base64url")}`), undefined);
    valueOrOurError(() => decodeRecord(noise));
    const description = noise.replaceAll("\r", "").trim();
    assert.deepEqual(splitDescription(joinDescription({ description, record: encoded })), {
      description,
      record: encoded,
    });
  });
  fc.assert(property, runs);
  assert.deepEqual(decodeRecord(encoded), record);
  assert.equal(decodeRecord(`1.${deflateRawSync(Buffer.alloc(2 ** 26, " ")).toString("base64url")}`), undefined);
});

test("any Proxmox property string can be read, and a well-formed one is written back as it was", () => {
  const parts = fc.constantFrom(",", "=", " ", "\n", "file", "size", "serial", "svm-", "local:1", "__proto__", "é");
  const noise = fc.oneof(text, fc.string({ unit: parts }));
  const readable = fc.property(noise, (value) => {
    assert.ok(Object.values(parseProperties(value, "scsi0")).every((part) => value.includes(part!)));
    assert.equal(readDisks({ scsi0: value }, { node: "pve1", vmId: "100" }).length, 1);
    assert.equal(readNics({ net0: value }).length, 1);
  });
  fc.assert(readable, runs);

  const [head, name, value] = [/^[\w.-]+:[\w./-]+$/, /^x[\w-]*$/, /^[\w:;=./-]*$/].map((it) => fc.stringMatching(it));
  const faithful = fc.property(head, fc.dictionary(name, value), (volume, options) => {
    const properties = { "": volume, ...options };
    const printed = printProperties(properties);
    assert.deepEqual(parseProperties(printed, "scsi0"), properties);
    assert.ok(sameMeaning("scsi0", printed, `file=${printed}`.split(",").reverse().join()));
    assert.ok(!sameMeaning("scsi0", printed, `${printed},ssd=1`));
  });
  fc.assert(faithful, runs);
});
