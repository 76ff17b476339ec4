import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { dirname } from "node:path";
import { test, type TestContext } from "node:test";
import { gzipSync } from "node:zlib";
import { buildSeedIso } from "../../provider/cloud-init/iso";
import { needs } from "../support/needs";
import { tempFile, tinyQcow2, tinyRaw } from "./fixtures";
import { assertRefused, assertSameBytes, contentOf, edited, noise, readAll } from "./reading";

const iso = buildSeedIso({ "user-data": "#cloud-config\n" });
const asIso = (t: TestContext, bytes: Buffer) => contentOf(t, bytes, undefined, "iso");

test("a CD image is passed on byte for byte, however it is packed", async (t) => {
  const hybrid = edited(iso, (copy) => copy.writeUInt16BE(0x55aa, 510));
  const endsLikeVhd = Buffer.concat([iso, edited(Buffer.alloc(512), (footer) => footer.write("conectix"))]);
  for (const cd of [iso, hybrid, endsLikeVhd]) {
    const tar = execFileSync("tar", ["-cf", "-", "setup"], { cwd: dirname(tempFile(t, cd, "setup")) });
    for (const bytes of [cd, gzipSync(cd), tar, gzipSync(tar)]) assertSameBytes(await readAll(asIso(t, bytes)), cd);
    assert.deepEqual(await asIso(t, cd).probe(), { compression: undefined, format: "raw", virtualSize: cd.length });
  }
});

test("a UDF disc is a CD image, with or without an ISO 9660 bridge", needs("isoinfo"), async (t) => {
  const bridge = execFileSync("genisoimage", ["-quiet", "-udf", tempFile(t, noise(5000))], { maxBuffer: 2 ** 24 });
  const udf = bridge.indexOf("BEA01") - 1;
  const alone = edited(bridge, (copy) => copy.copyWithin(32768, udf, udf + 3 * 2048));
  for (const cd of [bridge, alone]) {
    assertSameBytes(await readAll(asIso(t, cd)), cd);
    await assertRefused(contentOf(t, cd).probe(), /is an ISO .*`as: "iso"`/);
  }
});

test("what is no whole CD image is refused for what it is", async (t) => {
  const cases: [Buffer, RegExp][] = [
    [tinyQcow2(), /is a disk image, not a CD image\. Leave out `as: "iso"`/],
    [tinyRaw(), /is a disk image/],
    [edited(iso, (copy) => copy.write("QFI\xfb", "latin1")), /is a disk image/],
    [Buffer.from("<html>Sign in</html>"), /web page or XML, not a CD image/],
    [noise(100_000), /neither an ISO 9660 nor a UDF/],
    [Buffer.alloc(0), /is empty/],
    [iso.subarray(0, -2048), /cut off/],
  ];
  for (const [bytes, message] of cases) await assertRefused(asIso(t, bytes).probe(), message);
  await assertRefused(readAll(asIso(t, gzipSync(iso.subarray(0, -2048)))), /cut off/);
});
