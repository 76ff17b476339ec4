import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { decompress } from "../../provider/images/compression";
import type { Compression } from "../../provider/images";
import { needs } from "../support/needs";
import { digestOf, tempFile, tinyRaw } from "./fixtures";
import { assertRefused, assertSameBytes, contentOf, disk, edited, MIB, noise, packed, readAll } from "./reading";

const TOOLS = { gz: "gzip", xz: "xz", zst: "zstd", bz2: "bzip2" };
const small = tinyRaw("small", 4096);

for (const [compression, tool] of Object.entries(TOOLS)) {
  test(`a .${compression} image with a signature after its data is imported`, needs(tool), async (t) => {
    const data = packed(tool, disk);
    for (const trailer of ["\n", "# signature\n", Buffer.concat([Buffer.alloc(3), noise(2000)])]) {
      const file = Buffer.concat([data, Buffer.from(trailer)]);
      assertSameBytes(await readAll(contentOf(t, file, digestOf(file))), disk);
    }
    const signed = Buffer.concat([data, Buffer.from("# signature\n")]);
    await assertRefused(readAll(contentOf(t, signed, digestOf(data))), /does not match/);
  });

  test(`a .${compression} image whose second stream is cut off is refused`, needs(tool), async (t) => {
    const file = Buffer.concat([packed(tool, disk), packed(tool, small).subarray(0, 20)]);
    await assertRefused(readAll(contentOf(t, file)), /cut-off or corrupt/);
  });

  test(`a .${compression} image unpacks the same when it arrives byte by byte`, needs(tool), async (t) => {
    // Made from a file, so that the header holds a name or a size.
    const named = packed(tool, Buffer.alloc(0), tempFile(t, small));
    const file = Buffer.concat([named, packed(tool, small), Buffer.from("# signature\n")]);
    async function* bytes() {
      for (const byte of file) yield Buffer.of(byte);
    }
    const chunks: Buffer[] = [];
    for await (const chunk of decompress(compression as Compression, bytes())) chunks.push(chunk);
    assertSameBytes(Buffer.concat(chunks), Buffer.concat([small, small]));
  });
}

test("a stream whose start is damaged is not taken for a signature", needs("gzip", "xz", "zstd"), async (t) => {
  for (const tool of ["gzip", "xz", "zstd"]) {
    const file = Buffer.concat([packed(tool, small), edited(packed(tool, disk), (copy) => (copy[0] ^= 0xff))]);
    await assertRefused(readAll(contentOf(t, file)), /cut-off or corrupt/);
  }
});

test("a reader that falls behind still gets every byte, in order", needs("gzip", "zstd"), async (t) => {
  const big = noise(24 * MIB)
    .fill(0, 3_000_000, 9_000_000)
    .fill(0, 20_000_000);
  for (const tool of ["gzip", "zstd"]) {
    const chunks: Buffer[] = [];
    for await (const chunk of (await contentOf(t, packed(tool, big, "-1")).open()).bytes) {
      chunks.push(await sleep(5, chunk));
    }
    assertSameBytes(Buffer.concat(chunks), big);
  }
});
