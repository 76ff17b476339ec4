import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test, type TestContext } from "node:test";
import { buildSeedIso } from "../../provider/cloud-init/iso";
import { tempFile } from "../images/fixtures";
import { needs } from "../support/needs";

const seed = {
  "user-data": `#cloud-config\n# Grüße 🌍\n${"# filler\n".repeat(30_000)}`,
  "meta-data": "",
  "network-config": "version: 2\n".padEnd(2048, "#"),
};

function isoinfoOf(t: TestContext, files: Record<string, string>): (...options: string[]) => string {
  const path = tempFile(t, buildSeedIso(files), "seed.iso");
  return (...options) => execFileSync("isoinfo", ["-i", path, ...options], { encoding: "utf8" });
}

test("another reader finds the label and every file, under its real name", needs("isoinfo"), (t) => {
  const isoinfo = isoinfoOf(t, seed);
  assert.match(isoinfo("-d"), /^Volume id: cidata$/m);
  assert.match(isoinfo("-d"), /Joliet with UCS level 3 found/);
  assert.equal(isoinfo("-J", "-f"), "/meta-data\n/network-config\n/user-data\n");
  for (const [name, text] of Object.entries(seed)) assert.equal(isoinfo("-J", "-x", `/${name}`), text);
  assert.equal(isoinfo("-x", "/NETWORK_.1;1"), seed["network-config"]);
});

test("blkid, with which cloud-init looks for its seed, sees the label", needs("blkid"), (t) => {
  const found = execFileSync("blkid", ["-p", "-o", "export", tempFile(t, buildSeedIso(seed))], { encoding: "utf8" });
  assert.match(found, /^LABEL=cidata$/m);
  assert.match(found, /^TYPE=iso9660$/m);
});

test("the same files give the same bytes, in any order and at any time", (t) => {
  const first = buildSeedIso(seed);
  t.mock.timers.enable({ apis: ["Date"], now: 0 });
  assert.ok(buildSeedIso(Object.fromEntries(Object.entries(seed).reverse())).equals(first));
});

test("the most files with the longest names fit, and more is refused", needs("isoinfo"), (t) => {
  const names = Array.from({ length: 12 }, (_, index) => String(index).padStart(64, "x"));
  const files = Object.fromEntries(names.map((name) => [name, name]));
  const isoinfo = isoinfoOf(t, files);
  for (const name of names) assert.equal(isoinfo("-J", "-x", `/${name}`), name);
  assert.throws(() => buildSeedIso({ ...files, more: "" }), /12 files at most/);
  assert.throws(() => buildSeedIso({ "a/b": "" }), /can't hold a file named "a\/b"/);
});
