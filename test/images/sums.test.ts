import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { SteadyError } from "../../provider/errors";
import { resolveSums } from "../../provider/images";
import { findDigest } from "../../provider/images/sums";
import { serveFiles } from "./fixtures";
import { assertRefused, MIB, quiet } from "./reading";

const right = "ab12".repeat(16);
const other = "cd34".repeat(16);
const origin = { url: "https://example.com/images/amd64/my%20os%2B1.qcow2?download=1" };
const name = "my os+1.qcow2";
const find = (text: string) => findDigest(text, origin, "SUMS");

const FORMS: Record<string, string> = {
  "GNU text": `${other}  ${name}.xz\n${right}  ${name}\n${other}  old-${name}\n`,
  "GNU binary": `${other} *other\n${right} *${name}`,
  "a leading ./": `${right}  ./${name}`,
  "a builder's path": `${right}  /build/out/${name}`,
  "a Windows path": `\\${right}  out\\\\${name}`,
  "the same name in several directories": `${other}  arm64/${name}\n${right}  amd64/${name}\n${other}  ${name}`,
  "a name both here and in a subdirectory": `${other}  old/${name}\n${right}  ${name}`,
  "BSD tags and comments": `# ${name}: 1234 bytes\nMD5 (${name}) = ${"0".repeat(32)}\nSHA256 (${name}) = ${right}`,
  "another hash of the same length": `SHA3-256 (${name}) = ${other}\nSHA256 (${name}) = ${right}`,
  OpenSSL: `SHA2-256(${name})= ${right}`,
  "a lone hash": `${right}\n`,
  "the hash of standard input": `${right}  -\n`,
  "a BOM, CRLF, tabs and upper case": `\ufeff${right.toUpperCase()}\t${name} \r\n\r\n${other}\tother\r\n`,
  "a URL-encoded name": `${right}  my%20os%2B1.qcow2\n${other}  100%.img`,
  "a repeated entry": `${right}  ${name}\n${right} *${name}`,
  "a PGP signature": [
    `${other}  ${name}`,
    "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n",
    `- SHA256 (${name}) = ${right}`,
    `-----BEGIN PGP SIGNATURE-----\n\n${other}\n-----END PGP SIGNATURE-----`,
    `${other}  ${name}`,
  ].join("\n"),
};

for (const [form, text] of Object.entries(FORMS)) {
  test(`a sums file with ${form} gives the image's digest`, () => {
    assert.deepEqual(find(text), { algorithm: "sha256", hex: right });
  });
}

test("SHA-512 is preferred where both are listed", () => {
  assert.deepEqual(find(`${other}  ${name}\n${right}${right}  ${name}`), { algorithm: "sha512", hex: right + right });
});

test("a missing, ambiguous or weak entry is refused with its cause", () => {
  const cases: [string, RegExp][] = [
    [
      `${other}  README\n${other}  ${name}.xz`,
      /no entry for "my os\+1.qcow2". It lists "my os\+1.qcow2.xz" and 1 more/,
    ],
    [`${right}  a/${name}\n${other}  b/${name}`, /2 different checksums/],
    [`${right}\n${other}`, /2 different checksums/],
    [`${"0".repeat(40)}  ${name}`, /only SHA1/],
    [`${right.slice(1)}  ${name}`, /holds no checksums/],
    ["", /holds no checksums/],
    ["<html>Sign in</html>", /web page/],
    [Buffer.from(`${right}  ${name}`, "utf16le").toString(), /UTF-16/],
  ];
  for (const [text, message] of cases) assert.throws(() => find(text), { name: "SteadyError", message });
});

test("a sums file is downloaded, for a local image too, up to a limit", async (t) => {
  const server = await serveFiles(t, { SUMS: `${right}  disk.img\n`, image: Buffer.alloc(17 * MIB) });
  const local = { path: "/images/disk.img" };
  assert.equal((await resolveSums(server.url("SUMS"), local, quiet)).hex, right);
  await assertRefused(resolveSums(server.url("image"), local, quiet), /limit of 16 MiB/);
  await assertRefused(resolveSums(server.url("missing"), local, quiet), /404/);
});

test("any text gives a digest that is in it, or a refusal", () => {
  const marks = [
    " ",
    "  ",
    "*",
    "\n",
    "\r",
    "(",
    ")",
    " = ",
    "/",
    "\\",
    "%",
    "- ",
    "SHA256",
    "SHA512",
    "(".repeat(4000),
  ];
  const piece = fc.oneof(fc.constantFrom(right, other, name), fc.constantFrom(...marks), fc.string({ unit: "binary" }));
  const property = fc.property(fc.array(piece, { maxLength: 12 }), (pieces) => {
    const text = pieces.join("");
    try {
      const { algorithm, hex } = find(text);
      return text.toLowerCase().includes(hex) && hex.length === { sha256: 64, sha512: 128 }[algorithm];
    } catch (error) {
      return error instanceof SteadyError;
    }
  });
  fc.assert(property, { seed: 4, numRuns: 2000 });
});
