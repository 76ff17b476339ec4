import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import type { ObservedVm, VmConfig } from "../../provider/drivers/model";
import { type Desired, desiredHardware, type Situation } from "../../provider/plan/desired";
import { findDisk } from "../../provider/plan/differences/disk-identity";
import { withPending, withSwapDone } from "../../provider/plan/pending-update";
import { planUpdate } from "../../provider/plan/update";
import { newRecord } from "../../provider/record/record";
import { perform, rulesOf, type When } from "./model";

// The model keeps no record on its VM.
const plan = (situation: Situation, done: string[] = []) => {
  const planned = planUpdate(situation, { now: 0, done: new Set(done.filter((step) => step === "bringOnline")) });
  return { ...planned, steps: planned.steps.filter((step) => step.do !== "writeRecord") };
};

const maybe = <T>(arbitrary: fc.Arbitrary<T>) => fc.option(arbitrary, { nil: undefined, freq: 2 });
const small = fc.integer({ min: 1, max: 3 });
const network = fc.constantFrom("lan", "dmz");

const hardware = fc.record({ cores: small, memory: small, network, tags: fc.subarray(["ours", "theirs"]) });
const configOf = ({
  network: name,
  ...settings
}: {
  cores: number;
  memory: number;
  network: string;
  tags: string[];
}): VmConfig => ({
  settings: { ...settings, name: "web", bootOrder: ["virtio0"] },
  disks: ["boot", "data", "foreign"].map((id, slot) => ({
    id,
    volume: id,
    bus: "virtio",
    slot,
    size: 2,
    settings: {},
  })),
  nics: [{ slot: 0, mac: "02:00:00:00:00:01", settings: { network: name } }],
});

const situations = fc
  .record({
    stored: hardware,
    running: maybe(hardware),
    power: fc.constantFrom("running", "running", "stopped", "stopping", "paused", "saved", "crashed" as const),
    whens: fc.array(fc.constantFrom<When>("live", "staged", "offline"), { minLength: 1, maxLength: 5 }),
    declared: fc.record({
      cores: maybe(small),
      memory: maybe(small),
      tags: maybe(fc.subarray(["ours", "new"])),
      bootOrder: maybe(fc.constantFrom(["boot"], ["nic0", "boot"])),
      nics: fc.array(fc.record({ network: maybe(network) }), { maxLength: 3 }),
      disks: fc.record(
        { boot: fc.record({ size: maybe(small) }), data: fc.record({ size: small }), logs: fc.record({ size: small }) },
        { requiredKeys: [] },
      ),
    }),
    wantedPower: fc.constantFrom("running", "stopped", "unmanaged" as const),
    reimage: fc.boolean(),
  })
  .map(({ stored, running, power, whens, declared, wantedPower, reimage }): Situation => {
    const vm = {
      uuid: "u",
      vmId: "1",
      power,
      stored: configOf(stored),
      running: power === "stopped" ? undefined : configOf(running ?? stored),
    };
    const desired: Desired = {
      ...desiredHardware(declared, []),
      deleteDisks: ["data"],
      power: wantedPower,
      source: reimage ? { key: "new", resolved: { id: "new", name: "new", size: 1 } } : undefined,
    };
    const disks = { boot: vm.stored.disks[0], data: vm.stored.disks[1] };
    const record = {
      ...newRecord("owner", "claim"),
      creation: "finished" as const,
      disks,
      inherited: ["boot"],
      tags: ["ours"],
    };
    return { desired, vm: vm as ObservedVm, record, rules: rulesOf(whens) };
  })
  // Saved memory refers to its disks, so a change to them is refused while the VM is to stay off.
  .filter((situation) => plan(situation).problems.every(({ message }) => !message.includes("saved to disk")));

/** The executor in miniature: one step, then a new plan. */
function carryOut(first: Situation) {
  let { vm, record } = first;
  const done: string[] = [];
  while (done.length < 30) {
    const next = plan({ ...first, vm, record }, done);
    assert.deepEqual(next.problems, []);
    record = next.record;
    const step = next.steps.find((each) => !["prepare", "checkStop"].includes(each.do));
    if (!step) return { vm, record, done };
    done.push(step.do);
    vm = perform(vm, step, first.rules);
    if (step.do === "apply") record = step.changes.reduce(withSwapDone, record);
    if (step.do === "awaitReady") record = withPending(record, { awaitsReady: undefined });
    if (step.do === "erase") record = { ...record, trash: undefined };
  }
  throw new Error(`It doesn't end: ${done.join(", ")}`);
}

test("from any state, the plan leads to the declared one with one restart at most, and then is empty", () => {
  const property = fc.property(situations, (situation) => {
    const { desired } = situation;
    const foretold = plan(situation).steps.map((step) => step.do);
    const { vm, record, done } = carryOut(situation);

    for (const verb of ["stop", "start"]) {
      assert.equal(done.filter((each) => each === verb).length, Number(foretold.includes(verb as never)), verb);
    }
    if (desired.power === "running") assert.equal(vm.power, "running");
    if (desired.power === "stopped") assert.ok(["stopped", "saved"].includes(vm.power) && !done.includes("start"));
    if (desired.power === "unmanaged" && ["running", "stopped"].includes(situation.vm.power))
      assert.equal(vm.power, situation.vm.power);

    for (const config of vm.power === "running" ? [vm.stored, vm.running!] : [vm.stored]) {
      for (const [key, value] of Object.entries(desired.settings)) assert.equal(config.settings[key], value);
      for (const [key, { size = 0 }] of Object.entries(desired.disks))
        assert.ok(findDisk(config, record, key)!.size >= size);
      for (const { slot, settings } of desired.nics) {
        const nic = config.nics.find((each) => each.slot === slot)!;
        assert.equal(nic.settings.network, settings.network ?? nic.settings.network);
      }
      const ids = config.disks.map(({ id }) => id);
      assert.deepEqual(
        ["foreign", "data", "boot-new"].map((id) => ids.includes(id)),
        [true, "data" in desired.disks, Boolean(desired.source)],
      );
    }
    assert.equal((vm.stored.settings.tags as string[]).includes("ours"), desired.tags?.includes("ours") ?? false);
    assert.equal(
      (vm.stored.settings.tags as string[]).includes("theirs"),
      (situation.vm.stored.settings.tags as string[]).includes("theirs"),
    );

    const again = plan({ ...situation, vm, record });
    assert.deepEqual([again.steps, again.record, record.pendingUpdate], [[], record, undefined]);
  });
  fc.assert(property, { seed: 20, numRuns: 2000 });
});

test("what can change live never costs a restart", () => {
  const live = situations.filter(
    ({ vm, desired }) => vm.power === "running" && desired.power !== "stopped" && !desired.source,
  );
  const property = fc.property(live, (situation) => {
    const { done } = carryOut({
      ...situation,
      vm: { ...situation.vm, running: situation.vm.stored },
      rules: rulesOf(["live"]),
    });
    assert.ok(!done.includes("stop"));
  });
  fc.assert(property, { seed: 21, numRuns: 300 });
});
