// A fleet's diffs take their looks from a listing, which must tell all that a look at one VM would.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { setUp } from "./setup";

const NAMES = ["paused", "off", "edited", "managed", "plain", "other"];
const FULL_LIST = { when: ({ params }: { params: Record<string, unknown> }) => params.full === "1", times: Infinity };

async function driftedFleet(t: TestContext) {
  const { sim, program, declare } = await setUp(t, { virtual: true });
  for (const name of NAMES) declare({ cores: 1 }, name);
  await program.up();
  sim.vm("paused").pause();
  sim.vm("off").stop();
  sim.vm("edited").edit({ cores: 3 });
  sim.vm("managed").manageWithHa();
  await sim.idle();

  /** The names of the VMs whose own status the preview asked for. */
  async function preview() {
    const from = sim.requests.length;
    const { changes } = await program.preview();
    assert.deepEqual(changes, ["update paused", "update off", "update edited"]);
    const paths = sim.requests.slice(from).map(({ path }) => path);
    return NAMES.filter((name) => paths.some((path) => path.endsWith(`/${sim.vm(name).vmid}/status/current`)));
  }
  return { sim, preview };
}

test("a fleet's drift shows, and only a VM under HA is asked for its own status", async (t) => {
  const { preview } = await driftedFleet(t);
  assert.deepEqual(await preview(), ["managed"]);
});

test("a node that can't list every status is asked about each VM", async (t) => {
  const { sim, preview } = await driftedFleet(t);
  sim.faults.refuse(FULL_LIST, 596, "Connection timed out");
  assert.deepEqual(await preview(), NAMES);
});
