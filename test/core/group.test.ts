import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { hypercore } from "../../provider";
import { startHypercore } from "../../provider/testing";
import { VirtualClock } from "../support/clock";
import { Program } from "../support/program";

const NAMES = ["a", "b", "c", "d"];

/** Four members whose guests take ten seconds to tell an address. */
async function fleet(t: TestContext, group: object = {}, args: object = {}) {
  const clock = new VirtualClock();
  const sim = await startHypercore({
    clock,
    guests: { bootTime: 10_000 },
    vms: [{ name: "template" }, { name: "next" }],
  });
  t.after(() => sim.close());
  const { url, username, password, fingerprint } = sim;
  const lifecycle = {
    hypervisor: hypercore({ url, username, password, tls: { fingerprint } }),
    waitFor: { ip: true },
    restartGroup: { name: "web", ...group },
  };
  const program = new Program({ clock });
  for (const name of NAMES) program.vm(name, { ...lifecycle, source: "template", ...args });
  await program.up();
  const applied = clock.now();

  /** From each stop until the guest has booted again, by the simulator's own history. */
  const mostDown = (began = applied) => {
    const edges = NAMES.flatMap((name) => sim.vm(name).history.filter(({ at }) => at >= began))
      .flatMap(({ event, at }) => (event === "stop" ? [[at, 1]] : event === "boot" ? [[at + 10_000, -1]] : []))
      .sort(([a, x], [b, y]) => a - b || x - y);
    let down = 0;
    return Math.max(...edges.map(([, step]) => (down += step)));
  };
  const editAll = (edit: object) => NAMES.reduce((each, name) => each.edit(name, edit), program);
  return { sim, clock, program, lifecycle, mostDown, editAll, boots: () => NAMES.map((name) => sim.vm(name).boots) };
}

test("creation is parallel, and then exactly maxUnavailable members are down at once", async (t) => {
  const { sim, editAll, mostDown, boots } = await fleet(t, { maxUnavailable: 2 });
  const firstBoots = NAMES.map((name) => sim.vm(name).history[0].at);
  assert.ok(Math.max(...firstBoots) - Math.min(...firstBoots) < 10_000);
  await editAll({ cores: 2 }).up();
  assert.deepEqual([mostDown(), boots()], [2, [2, 2, 2, 2]]);
});

test("reimages go in turn too, and a member that is already down comes back first", async (t) => {
  const { sim, editAll, mostDown } = await fleet(t);
  sim.vm("d").stop();
  await editAll({ source: "next" }).up();
  assert.deepEqual([mostDown(), NAMES.map((name) => sim.vm(name).bootedFrom)], [1, NAMES.map(() => "os:next")]);
});

test("a member that is down and that this run won't reach holds the rest back, with no deadlock", async (t) => {
  const { sim, program, boots } = await fleet(t);
  sim.vm("d").stop();
  for (const name of ["b", "c", "d"]) program.remove(name);
  const { error } = await program.edit("a", { cores: 2 }).up({ expectFailure: true });
  assert.match(error, /held back: in restart group "web", "d" is down.*The VM is running/);
  assert.deepEqual(boots(), [1, 1, 1, 1]);
});

test("a drain that fails stops nothing, and a member that isn't healthy holds back the rest", async (t) => {
  const { editAll, boots, sim } = await fleet(t);
  const draining = { name: "web", drain: "echo no room >&2; exit 3" };
  assert.match(
    (await editAll({ cores: 2, restartGroup: draining }).up({ expectFailure: true })).error,
    /drain exited with 3, saying "no room"/,
  );
  assert.deepEqual(boots(), [1, 1, 1, 1]);

  const { error } = await editAll({ restartGroup: { name: "web", healthy: "false", timeout: "1s" } }).up({
    expectFailure: true,
  });
  assert.match(error, /restartGroup\.healthy.*exited with 1.*running on its old settings/);
  assert.deepEqual(
    [boots().sort((a, b) => a - b), NAMES.map((name) => sim.vm(name).running?.numVCPU)],
    [
      [1, 1, 1, 3],
      [1, 1, 1, 1],
    ],
  );
});

test("PowerStates restart in turn", async (t) => {
  const { clock, program, lifecycle, mostDown, boots } = await fleet(
    t,
    {},
    { power: "unmanaged", restartGroup: undefined },
  );
  for (const name of NAMES) program.power(`${name}-power`, { ...lifecycle, vm: program.handle(name), restartOn: 1 });
  await program.up();
  for (const name of NAMES) program.edit(`${name}-power`, { restartOn: 2 });
  const began = clock.now();
  await program.up();
  assert.deepEqual([mostDown(began), boots()], [1, [2, 2, 2, 2]]);
});
