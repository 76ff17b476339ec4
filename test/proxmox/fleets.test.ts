// A fleet's diffs take their looks from a listing, which must tell all that a look at one VM would.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { setUp } from "./setup";

const NAMES = ["paused", "off", "edited", "managed", "plain", "other"];
const FULL_LIST = { when: ({ params }: { params: Record<string, unknown> }) => params.full === "1", times: Infinity };

async function driftedFleet(t: TestContext) {
  const { sim, clock, program, declare } = await setUp(t, { virtual: true });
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
  return { sim, clock, preview };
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

test("a list of statuses that never comes is waited for once, and not for long", async (t) => {
  const { sim, clock, preview } = await driftedFleet(t);
  const hung = sim.faults.hang(FULL_LIST);
  const began = clock!.now();
  assert.deepEqual(await preview(), NAMES);
  assert.equal(hung.hits, 1);
  assert.ok(clock!.now() - began < 60_000);
});

test("a few VMs among many of other people's don't make the node ask every QEMU", async (t) => {
  const { sim, preview } = await driftedFleet(t);
  for (let i = 0; i < 20; i++) sim.addVm({ name: `theirs${i}` });
  const asked = sim.faults.before(FULL_LIST, () => {});
  assert.deepEqual([await preview(), asked.hits], [NAMES, 0]);
});

/** "web" is to restart, in a group that declares `groupSize` members, while another VM's node is slow to answer. */
async function besideSilentVm(t: TestContext, groupSize: number, times: number) {
  const { sim, hypervisor, program } = await setUp(t, { virtual: true });
  const restartGroup = { name: "web", healthy: "true" };
  program.vm("web", { hypervisor, source: sim.template, cores: 1, restartGroup }, { groupSize });
  await program.up();
  const path = `/${sim.addVm({ name: "unknown" }).vmid}/pending`;
  const silence = sim.faults.refuse({ path, times }, 596, "Connection timed out");
  return { web: sim.vm("web"), silence, program: program.edit("web", { cores: 2 }) };
}

test("a VM that doesn't answer holds a group back while a member is unaccounted for", async (t) => {
  const { web, program } = await besideSilentVm(t, 2, Infinity);
  const { error } = await program.up({ expectFailure: true });
  assert.match(error, /held back: in restart group "web", a VM that may be a member .*596.*The VM is running/);
  assert.deepEqual([web.starts, web.running?.cores], [1, "1"]);
});

for (const [why, groupSize, times] of [
  ["every member is known", 1, Infinity],
  ["it answers the next time", 2, 1],
] as const) {
  test(`a VM that doesn't answer holds no group back if ${why}`, async (t) => {
    const { web, silence, program } = await besideSilentVm(t, groupSize, times);
    await program.up();
    assert.ok(silence.hits > 0);
    assert.deepEqual([web.starts, web.running?.cores], [2, "2"]);
  });
}
