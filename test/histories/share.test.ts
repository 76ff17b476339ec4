// CI's share of `npm run histories`.
import assert from "node:assert/strict";
import { test } from "node:test";
import { lab } from "../lab/libvirt";
import { needs } from "../support/needs";
import { describeFailure, play } from "./play";

async function assertHold(site: string, seeds: number[]) {
  for (const seed of seeds) {
    const result = await play(site, seed);
    if (result.failure) assert.fail(describeFailure(result));
  }
}

const SIMULATED = {
  "proxmox-8.4": [1, 2],
  "proxmox-9.2": [3, 4],
  "hypercore-lenient": [5, 6],
  "hypercore-strict": [7, 8],
};

for (const [site, seeds] of Object.entries(SIMULATED))
  test(`nothing is lost through random histories, on ${site}`, () => assertHold(site, seeds));

// Importing the lab is what gives this file one.
test("nothing is lost through random histories, on real libvirt", needs("libvirt"), () => {
  assert.ok(lab.dir);
  return assertHold("libvirt", [1, 2, 3, 4, 5, 6]);
});
