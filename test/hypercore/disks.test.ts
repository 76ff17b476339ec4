import assert from "node:assert/strict";
import { test } from "node:test";
import type { HypercoreSimulator, HypercoreVm } from "../../provider/testing";
import { action, GiB, onBoth, type Scene, setUp } from "./support";

const DATA = { disks: { data: { size: "5GiB" } } };
const DROP = { disks: {}, deleteDisks: ["data"] };

const contents = (vm: HypercoreVm) => vm.stored.disks.toSorted((a, b) => a.slot - b.slot).map(({ content }) => content);
const snapshots = (sim: HypercoreSimulator) => sim.vms().flatMap((vm) => vm.snapshots.map(({ label }) => label));

/** A running VM whose guest has written to both its disks, and a newer source. */
async function used({ sim, web }: Scene, args = {}) {
  sim.addVm({ name: "next" });
  const vm = await web({ ...DATA, ...args });
  const [boot, data] = vm.stored.disks;
  vm.editDisk(boot!.uuid, { content: "my system" });
  vm.editDisk(data!.uuid, { content: "my data" });
  return vm;
}

onBoth("a data disk is removed with the VM off, if the policy allows a restart", async (scene) => {
  const { sim, program, change } = scene;
  const vm = await used(scene);
  const { error } = await program.edit("web", { ...DROP, restart: "deny" }).up({ expectFailure: true });
  assert.match(error, /restart: is "deny"/);
  assert.deepEqual([vm.state, vm.boots, contents(vm)], ["RUNNING", 1, ["my system", "my data"]]);

  assert.match(await change({ restart: "allow" }), /will delete disk.*\nwill restart/);
  assert.deepEqual([vm.state, vm.boots, contents(vm), snapshots(sim)], ["RUNNING", 2, ["my system"], []]);
});

onBoth("a removed disk comes back with its data if the VM won't start without it", async (scene) => {
  const { sim, program, change } = scene;
  const vm = await used(scene);
  sim.failStarts();
  assert.match((await program.edit("web", DROP).up({ expectFailure: true })).error, /running on its old settings/);
  assert.deepEqual([vm.state, contents(vm), snapshots(sim)], ["RUNNING", ["my system", "my data"], []]);

  await change({ disks: { data: { size: "6GiB" } }, deleteDisks: [] });
  assert.deepEqual([contents(vm), vm.stored.disks[1]!.capacity], [["my system", "my data"], 6 * GiB]);
  await program.destroy();
  assert.equal(vm.exists, false);
});

onBoth("a new source replaces the boot disk alone, in one restart", async (scene) => {
  const vm = await used(scene, {
    disks: { ...DATA.disks, boot: { size: "12GiB", hypercore: { tieringPriority: 7 } } },
  });
  const { nics } = vm.stored;
  assert.match(await scene.change({ source: "next" }), /will reimage/);
  assert.deepEqual([vm.bootedFrom, contents(vm), vm.boots], ["os:next", ["os:next", "my data"], 2]);
  const boot = vm.running!.disks.find(({ slot }) => slot === 0)!;
  assert.deepEqual([boot.capacity, boot.tieringPriorityFactor], [12 * GiB, 64]);
  assert.deepEqual([vm.stored.nics, snapshots(scene.sim)], [nics, []]);
});

onBoth("a reimage that won't start is undone, and can be tried again", async (scene) => {
  const { sim, program, change } = scene;
  const vm = await used(scene);
  for (let tries = 0; tries < 2; tries++) {
    sim.failStarts();
    const { error } = await program.edit("web", { source: "next" }).up({ expectFailure: true });
    assert.match(error, /running on its old settings/);
    assert.deepEqual([vm.bootedFrom, contents(vm), snapshots(sim)], ["my system", ["my system", "my data"], []]);
  }
  await change({ source: "next" });
  assert.deepEqual([vm.bootedFrom, snapshots(sim)], ["os:next", []]);
});

onBoth("a reimage whose copy fails after the old disk has gone brings that disk back", async (scene) => {
  const vm = await used(scene);
  const rule = scene.sim.faults.failTask({ path: "/VirDomainBlockDevice/*/clone" }, "out of space");
  assert.match((await scene.program.edit("web", { source: "next" }).up({ expectFailure: true })).error, /out of space/);
  assert.deepEqual([rule.hits, vm.bootedFrom, snapshots(scene.sim)], [1, "my system", []]);
});

test("without the Backup role a reimage fails before any downtime, and a new disk is still taken back", async (t) => {
  const roles = ["Read", "VM Create/Edit", "VM Power Controls"] as const;
  const scene = await setUp(t, {
    preset: "strict",
    users: [{ username: "ops", password: "no-backups-here", roles: [...roles] }],
  });
  const { sim, program, hypervisor } = scene;
  const vm = await used(scene, { hypervisor: { ...hypervisor, username: "ops", password: "no-backups-here" } });
  assert.match((await program.edit("web", { source: "next" }).up({ expectFailure: true })).error, /role "Backup"/);
  assert.deepEqual([vm.state, vm.boots], ["RUNNING", 1]);

  sim.failStarts();
  await program
    .edit("web", { source: "template", cores: 2, disks: { ...DATA.disks, more: { size: "1GiB" } } })
    .up({ expectFailure: true });
  assert.deepEqual([vm.running?.numVCPU, contents(vm)], [1, ["my system", "my data"]]);

  await program.edit("web", DROP).up({ expectFailure: true });
  assert.deepEqual([vm.state, contents(vm)], ["RUNNING", ["my system", "my data"]]);
});

test("a disk that snapshots leave out is never replaced", async (t) => {
  const { sim, program, web } = await setUp(t, { vms: [{ name: "template", disks: [{ disableSnapshotting: true }] }] });
  sim.addVm({ name: "next" });
  await web();
  assert.match(await program.edit("web", { source: "next" }).refusal(), /source: the disk is left out of snapshots/);
});

onBoth("a disk that someone else attached is left alone, and blocks a destroy", async ({ program, web, change }) => {
  const vm = await web();
  const theirs = vm.attachDisk({ content: "their volume" });
  vm.attachDisk({ type: "IDE_CDROM", capacity: 0 });
  await program.assertSettled();
  await change({ ...DATA, cores: 2 });
  assert.equal(vm.stored.disks.length, 4);

  const { error } = await program.destroy({ expectFailure: true });
  assert.match(error, /Someone else attached virtio1.*The VM is untouched, and running/);
  vm.removeDevice(theirs);
  await program.destroy();
  assert.equal(vm.exists, false);
});

onBoth("a disk that was deleted by hand is made again, once", async ({ program, web }) => {
  const vm = await web(DATA);
  vm.removeDevice(vm.stored.disks[1]!.uuid);
  await program.up();
  assert.deepEqual(
    vm.stored.disks.map(({ capacity }) => capacity / GiB),
    [10, 5],
  );
  await program.assertSettled();
});

onBoth("a VM that was kept and is adopted again gets no second copy of its disks", async ({ program, web }) => {
  const args = { disks: { data: { size: "1GiB" } }, onDelete: "keep" };
  const vm = await web(args);
  const before = vm.stored.disks.map(({ uuid }) => uuid);
  await program.destroy();
  await web({ ...args, source: undefined, adopt: "web" });
  assert.deepEqual(
    vm.stored.disks.map(({ uuid }) => uuid),
    before,
  );
});

onBoth(
  "a disk that was restored from a snapshot by hand gets no blank twin, and is not erased",
  async ({ program, web }) => {
    const vm = await web(DATA);
    const { uuid, slot, capacity } = vm.stored.disks[1]!;
    vm.removeDevice(uuid);
    vm.attachDisk({ slot, capacity, content: "restored" });
    await program.assertSettled();
    assert.match(await program.edit("web", { disks: {}, deleteDisks: ["data"] }).refusal(), /nothing shows/);
  },
);

onBoth("going back to a boot disk whose snapshot has been deleted is refused before any stop", async (scene) => {
  const { sim, program, web, change } = scene;
  sim.addVm({ name: "next" });
  const vm = await web();
  sim.faults.after(action("START"), () => program.current.kill());
  await program.edit("web", { source: "next" }).up({ expectFailure: true });
  while (vm.state !== "RUNNING") await scene.clock.sleep(1000);
  for (const { uuid } of vm.snapshots) vm.deleteSnapshot(uuid);

  assert.match(await program.edit("web", { source: sim.template }).refusal(), /source: .* has been deleted/);
  await change({ source: "next" });
  assert.deepEqual([vm.state, vm.boots], ["RUNNING", 2]);
});

onBoth("a rollback puts dropped CD drives back in their slots, whatever the order of their keys", async (scene) => {
  const vm = await scene.web({ cdroms: { a: {}, b: {} } });
  await scene.change({ cdroms: { b: {} } });
  await scene.change({ cdroms: { b: {}, c: {} } });
  const { error } = await scene.program.edit("web", { cdroms: {}, memory: "9000GiB" }).up({ expectFailure: true });
  assert.match(error, /running on its old settings/);
  const drives = vm.stored.disks.filter(({ type }) => type === "IDE_CDROM");
  assert.deepEqual(
    drives.map(({ slot }) => slot),
    [0, 1],
  );
});
