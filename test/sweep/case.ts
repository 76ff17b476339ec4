// One case: one operation, one fault at one call, and then the promise, checked on the site's own state.
import assert from "node:assert/strict";
import type { Blow, Inventory, Site, Strike, VmFacts } from "../sites/site";
import type { Program, Run } from "../support/program";
import { type Operation, OPERATIONS, stage } from "./operations";

const BLOWS: Blow[] = ["refuse", "lose reply", "hang", "fail task", "expire login"];
const DEATHS = ["die before", "die after"] as const;
const MEDDLING = ["stop", "start", "lock", "edit", "delete"] as const;
export const FAULTS = [...BLOWS, ...DEATHS, ...MEDDLING.map((action) => `someone: ${action}`)];

export interface Case {
  operation: string;
  label: string;
  nth: number;
  fault: string;
  /** What the program says in the run after the fault. */
  afterwards: "kept" | "reverted";
}

/** What the operation does when nothing goes wrong. */
export interface Baseline {
  calls: { label: string; nth: number; writes: boolean }[];
  inventory: Inventory;
  /** With snapshots: what is left once the stack has been destroyed. */
  destroyed: Omit<Inventory, "tokens">;
  shape?: ReturnType<typeof shapeOf>;
}

/** "unheard": the run died after its very last write, and the program no longer declares what it had made. */
export type Outcome = "held" | "not reached" | "unheard";

const shapeOf = ({ cores, memory, macs, disks }: VmFacts["stored"]) => ({
  cores,
  memory,
  nics: macs.length,
  disks: disks.length,
});

/** A poll is repeated any number of times, and its third round tells nothing that its second didn't. */
export async function recordBaseline(site: Site, name: string): Promise<Baseline> {
  const operation = OPERATIONS[name];
  const { program } = await stage(site, operation);
  const from = site.calls().length;
  assert.equal(Boolean((await act(operation, program, site)).error), operation.fails ?? false);
  const seen = new Map<string, number>();
  let sinceWrite = new Map<string, number>();
  const calls = site
    .calls()
    .slice(from)
    .flatMap((call) => {
      const count = (counts: Map<string, number>) =>
        counts.set(call.label, (counts.get(call.label) ?? 0) + 1).get(call.label)!;
      if (call.writes) sinceWrite = new Map();
      const nth = count(seen);
      return count(sinceWrite) > 2 ? [] : [{ ...call, nth }];
    });
  await site.settle();
  const facts = await site.facts(operation.watches ?? "web");
  const inventory = await site.inventory();
  if (operation.restores ?? operation.snapshots) await program.destroy();
  const { vms, volumes } = await site.inventory();
  return { calls, inventory, destroyed: { vms, volumes }, shape: facts && shapeOf(facts) };
}

/** Arranges the fault, runs `up` or some other `work`, and says whether the fault struck. */
export async function upWithFault(
  site: Site,
  program: Program,
  { label, nth, fault }: Pick<Strike, "label" | "nth"> & Pick<Case, "fault">,
  vm: string,
  work = () => program.up({ expectFailure: "maybe" }),
) {
  let thaw = () => {};
  const die = () => {
    thaw = site.freeze();
    program.current.kill();
    return new Promise(() => {});
  };
  const action = MEDDLING.find((each) => fault === `someone: ${each}`);
  const strike: Strike = { label, nth, blow: BLOWS.find((blow) => blow === fault) };
  if (fault === "die before") strike.before = die;
  if (fault === "die after") strike.after = die;
  if (action) strike.before = () => site.byHand[action](vm);

  const lift = site.strike(strike);
  const run = await work();
  const struck = lift();
  if (run.killed) await site.clock.sleep(1);
  thaw();
  return { run, struck };
}

export async function runCase(site: Site, test: Case, baseline: Baseline): Promise<Outcome> {
  const operation = OPERATIONS[test.operation];
  const name = operation.watches ?? "web";
  const { program, revert } = await stage(site, operation);
  const [before, inventoryBefore] = [await site.facts(name), await site.inventory()];
  const { run, struck } = await upWithFault(site, program, test, name, () => act(operation, program, site));
  if (!struck) return "not reached";
  if (operation.restores) return checkRestore(site, program, { test, baseline, run });

  const meddled = test.fault.startsWith("someone");
  // Half the time the next run begins at once, while a dead one's tasks are still under way.
  if (!run.killed || test.nth % 2 === 0) await site.settle();
  if (!run.killed && !meddled) checkPromise(operation, before, await site.facts(name), run.error);
  if (!run.killed && test.fault === "someone: edit" && before?.power === "running" && endsRunning(operation)) {
    assert.equal((await site.facts(name))?.power, "running", run.error);
  }

  const reverted = test.afterwards === "reverted";
  if (reverted) revert();
  const wrecked = test.fault === "someone: delete";
  const next = await program.up({ expectFailure: "maybe" });
  await site.settle();
  const [after, inventory] = [await site.facts(name), await site.inventory()];
  const fails = Boolean(operation.fails) && !reverted;

  if (run.killed && reverted && isUnheard(test, baseline)) {
    const stray =
      test.operation !== "several changes" &&
      inventory.vms + inventory.volumes + inventory.tokens > Object.values(inventoryBefore).reduce((a, b) => a + b);
    // A disk that was added for good is not erased unasked.
    if (stray || /holds data.*deleteDisks/.test(next.error)) return "unheard";
  }
  // An adopted VM that is gone can't be made anew, and a new VM with settings that won't start has nothing to go back to.
  if (wrecked && (operation.watches || fails))
    return (assert.ok(after === undefined || fails || next.errors.length === 0), "held");
  // A disk that has been grown and recorded as such can't be shrunk by going back.
  if (reverted && run.errors.length === 0 && /can't shrink/.test(next.error)) return "held";
  assert.equal(
    next.errors.length > 0,
    fails,
    `the next up: ${next.error || "it should have failed"}\nthe first: ${run.error}`,
  );
  // A dead run's first write, to the record, may land after a next run that found nothing to do. It touches no setting.
  const lateRecord = run.killed && next.changes.length === 0;
  if (lateRecord) assert.equal((await program.up()).messages, "");
  if (!fails) await program.assertSettled();

  const expected =
    reverted || fails ? before : operation.expect === null ? undefined : { ...before, ...operation.expect };
  // Someone who stops a VM just before a change that won't start leaves nothing running to roll back.
  const leftOff = fails && ["someone: stop"].includes(test.fault) && after?.power === "stopped";
  // A VM that is off when it is adopted stays off.
  const adoptedOff = test.operation === "adopt" && test.fault === "someone: stop" && precedesWrites(test, baseline);
  if (leftOff || (adoptedOff && after?.power === "stopped")) return "held";
  assert.equal(after?.power, expected?.power, `power, after: ${run.error}\n${next.error}`);
  if (after && expected) {
    const shape = reverted || fails ? shapeOf(before!) : baseline.shape;
    // After a failure, what someone else has staged stays staged.
    if (!(fails && test.fault === "someone: edit"))
      assert.deepEqual([shapeOf(after), shapeOf(after.stored)], [shape, shape]);
    if (!reverted) assert.equal(after.description, expected.description ?? after.description);
  }
  const reimages = test.operation.startsWith("reimage");
  const remade = wrecked || test.operation === "delete";
  if (before && after && !remade) {
    assert.deepEqual([after.id, after.macs[0], after.disks[1]?.id], [before.id, before.macs[0], before.disks[1]?.id]);
    const reimaged = reimages && (!reverted || after.disks[0].id !== before.disks[0].id);
    if (!reimages || !reverted) assert.equal(after.disks[0].id !== before.disks[0].id, reimaged, "the boot disk");
  }
  // Whoever deletes a VM by hand leaves what wasn't attached to it at that moment.
  if (wrecked) assert.equal(inventory.vms, (reverted ? inventoryBefore : baseline.inventory).vms);
  else if (operation.snapshots) await checkSnapshots(site, program, { reverted, baseline, inventory });
  else assert.deepEqual(inventory, reverted ? inventoryBefore : baseline.inventory, `after: ${run.error}`);
  return "held";
}

/** A reverted change may have been made and taken back, each time with a snapshot. */
async function checkSnapshots(
  site: Site,
  program: Program,
  { reverted, baseline, inventory }: { reverted: boolean; baseline: Baseline; inventory: Inventory },
) {
  const { snapshots = [] } = (await site.facts("web")) ?? {};
  if (!reverted) assert.deepEqual([snapshots.length, inventory], [1, baseline.inventory]);
  if (!reverted) assert.notEqual(snapshots[0], "steadyvm-1");
  await program.destroy();
  const { vms, volumes } = await site.inventory();
  assert.deepEqual({ vms, volumes }, baseline.destroyed);
}

function act({ restores }: Operation, program: Program, { hypervisor }: Site) {
  const options = { expectFailure: "maybe" } as const;
  return restores ? program.restore(hypervisor, "web", restores, options) : program.up(options);
}

/** However it ended, the same command finishes it. The program has been reverted, and then has nothing to change. */
async function checkRestore(
  site: Site,
  program: Program,
  { test, baseline, run }: { test: Case; baseline: Baseline; run: Run },
): Promise<Outcome> {
  assert.doesNotMatch(run.error, /^\s+at |TypeError|Cannot read prop|undefined|is a bug/m);
  await site.settle();
  if (test.fault === "someone: delete") return (assert.equal(await site.facts("web"), undefined), "held");
  const meddled = test.fault.startsWith("someone");
  if (!run.killed && !meddled && (await site.facts("web"))?.power !== "running") assert.match(run.error, /THE VM IS/);
  if (run.error) assert.equal((await act(OPERATIONS[test.operation], program, site)).error, "", run.error);
  await site.settle();

  const after = await site.facts("web");
  if (!meddled) assert.deepEqual([after?.power, after && shapeOf(after)], ["running", baseline.shape], run.error);
  assert.doesNotMatch((await program.up()).messages, meddled ? /reimage|delete disk/ : /will /);
  assert.equal((await site.facts("web"))?.disks[0].id, after?.disks[0].id);
  await program.destroy();
  const { vms, volumes } = await site.inventory();
  assert.deepEqual({ vms, volumes }, baseline.destroyed, `after: ${run.error}`);
  return "held";
}

const endsRunning = ({ expect }: Operation) => expect !== null && expect?.power !== "stopped";

function precedesWrites({ label, nth }: Case, { calls }: Baseline) {
  const at = calls.findIndex((call) => call.label === label && call.nth === nth);
  return !calls.slice(0, at + 1).some((call) => call.writes && !/login|ticket/.test(call.label));
}

function isUnheard({ operation, label, nth, fault }: Case, { calls }: Baseline) {
  const at = calls.findIndex((call) => call.label === label && call.nth === nth);
  const writesLeft = calls
    .slice(fault === "die after" ? at + 1 : at)
    .filter((call) => call.writes && !/logout/.test(call.label)).length;
  // A rotation's last write revokes the old token, which Pulumi does know.
  return ["create", "image import", "several changes"].includes(operation)
    ? writesLeft === 0
    : operation === "token rotation" && writesLeft <= 1;
}

/** Promises 1, 2 and 4, for a run that lived to tell how it ended. */
function checkPromise(operation: Operation, before: VmFacts | undefined, after: VmFacts | undefined, error: string) {
  assert.doesNotMatch(error, /^\s+at |TypeError|Cannot read prop|undefined/m);
  if (!error && operation.expect === null) return assert.equal(after, undefined);
  if (!error) assert.deepEqual(after, { ...after, ...operation.expect, power: operation.expect?.power ?? "running" });
  if (before?.power === "running" && endsRunning(operation))
    assert.equal(after?.power, "running", `left off: ${error}`);
  if (operation.expect === null || !after) return;
  const starts = after.starts! - (before?.starts ?? 0);
  // A failure may cost one more start, to go back.
  assert.ok(starts <= operation.starts + Number(Boolean(error) && operation.starts > 0), `${starts} starts: ${error}`);
}
