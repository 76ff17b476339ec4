import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { repoDir } from "../../tools/paths";

function filesMatching(folder: string, pattern: RegExp) {
  const root = path.join(repoDir, "provider", folder);
  const sources = readdirSync(root, { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
  assert.ok(sources.length > 0);
  return sources.filter((file) => pattern.test(readFileSync(path.join(root, file), "utf8")));
}

test("the planner and the loop know no platform and no Pulumi package", () => {
  assert.deepEqual(filesMatching("reconcile", /proxmox|libvirt|hypercore|@pulumi|\/host\//i), []);
});

test("drivers and simulators share no code, and drivers don't know the planner", () => {
  assert.deepEqual(filesMatching("testing", /from "[./]*(drivers|transport|spec|reconcile)\b/), []);
  assert.deepEqual(filesMatching("drivers", /from "[./]*\.\.\/\.\.\/(testing|reconcile|host)\b/), []);
});
