// VMs that people have snapshotted, copied and protected.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { setUp, strays, watchWrites } from "./setup";

const storages = [
  { name: "local", type: "dir" as const, content: ["iso", "import"] },
  { name: "local-lvm", type: "lvmthin" as const },
  { name: "second", type: "lvmthin" as const },
];
const DATA = { disks: { data: { size: "1GiB" } } };
const SEEDED = { cloudInit: { user: "ops" } };

const ERASURES = {
  "a new image": { before: {}, after: { source: "next" }, slot: "scsi0" },
  deleteDisks: { before: DATA, after: { disks: {}, deleteDisks: ["data"] }, slot: "scsi1" },
  "a cloud-init rerun": { before: SEEDED, after: { cloudInit: { user: "dev", onChange: "rerun" } }, slot: "ide2" },
};

async function lived(t: TestContext, args = {}) {
  const scene = await setUp(t, { storages, virtual: true });
  scene.sim.addVm({ name: "next", template: true });
  const vm = await scene.deploy(args);
  const call = (method: string, path: string, params = {}) =>
    scene.sim.api(method, `/nodes/pve1/qemu/${vm.vmid}${path}`, params);
  return { ...scene, vm, call };
}

for (const [what, { before, after, slot }] of Object.entries(ERASURES)) {
  test(`what a snapshot needs outlives ${what}, and is erased once it is free`, async (t) => {
    const { sim, program, vm } = await lived(t, before);
    const old = vm.volumes[slot]!.volid;
    vm.takeSnapshot("monday");
    assert.match((await program.edit("web", after).up()).messages, /kept .* for the snapshot "monday"/);
    assert.deepEqual([strays(sim), vm.power], [[old], "running"]);
    await program.assertSettled();

    vm.deleteSnapshot("monday");
    await program.up();
    assert.deepEqual(strays(sim), []);
  });

  test(`after a snapshot and ${what}, destroy leaves nothing`, async (t) => {
    const { sim, program, vm } = await lived(t, before);
    vm.takeSnapshot("monday");
    await program.edit("web", after).up();
    await program.destroy();
    assert.deepEqual(strays(sim), []);
  });

  test(`a snapshot from before ${what} reverts and starts, and destroy then leaves nothing`, async (t) => {
    const { sim, program, vm } = await lived(t, before);
    const old = vm.volumes[slot]!.identity;
    vm.takeSnapshot("monday");
    await program.edit("web", after).up();
    vm.rollBack("monday");
    vm.start();
    assert.deepEqual([vm.volumes[slot]?.identity, vm.power], [old, "running"]);
    await program.destroy();
    assert.deepEqual(strays(sim), []);
  });
}

test("an old boot disk is erased though the VM's config no longer lists it", async (t) => {
  const { sim, program, vm, call } = await lived(t);
  vm.takeSnapshot("monday");
  await program.edit("web", { source: "next" }).up();
  vm.deleteSnapshot("monday");
  await call("PUT", "/config", { unused0: vm.volumes.scsi0!.volid });
  assert.deepEqual([vm.config.unused0, strays(sim).length], [undefined, 1]);
  await program.up();
  assert.deepEqual(strays(sim), []);
});

test("going back to a snapshot from before a reimage shows in preview, and the next up reimages", async (t) => {
  const { sim, program, vm } = await lived(t);
  vm.takeSnapshot("monday");
  await program.edit("web", { source: "next" }).up();
  const displaced = vm.volumes.scsi0?.volid;
  vm.rollBack("monday");
  vm.start();
  assert.match((await program.preview()).messages, /source/);
  await program.up();
  assert.equal(vm.volumes.scsi0?.content, "os:next");
  vm.deleteSnapshot("monday");
  await program.up();
  assert.deepEqual(strays(sim), [displaced], "no preview named the disk that the rollback displaced");
  await program.destroy();
  assert.deepEqual(strays(sim), []);
});

test("a copy made by hand keeps the seed that it shares, through a rerun and a destroy", async (t) => {
  const { sim, program, call } = await lived(t, SEEDED);
  await call("POST", "/clone", { newid: 500, name: "copy" });
  const { messages } = await program.edit("web", ERASURES["a cloud-init rerun"].after).up();
  assert.match(messages, /kept the replaced cloud-init seed for copy \(500\)/);
  assert.match((await program.destroy()).messages, /left its seed, .* copy \(500\)/);
  sim.vm("copy").start();
  assert.deepEqual([sim.vm("copy").power, strays(sim)], ["running", []]);
});

test("with a snapshot, moving a disk or making a template is refused in preview", async (t) => {
  const { sim, program, vm } = await lived(t);
  vm.takeSnapshot("monday");
  const writes = watchWrites(sim);
  const moved = await program.edit("web", { disks: { boot: { storage: "second" } } }).refusal();
  assert.match(moved, /disks.boot.storage: can't change while the VM has the snapshot "monday"/);
  assert.match(await program.edit("web", { disks: undefined, template: true }).refusal(), /template: .*"monday"/);
  assert.deepEqual(writes(), []);
});

test("a disk that was added after a snapshot still moves", async (t) => {
  const { program, vm } = await lived(t);
  vm.takeSnapshot("monday");
  await program.edit("web", DATA).up();
  await program.edit("web", { disks: { data: { size: "1GiB", storage: "second" } } }).up();
  assert.match(vm.config.scsi1!, /^second:/);
});

for (const what of ["a new image", "deleteDisks"] as const) {
  test(`on a protected VM ${what} is refused in preview, unless the same run lifts the protection`, async (t) => {
    const { sim, program, vm } = await lived(t, ERASURES[what].before);
    const old = vm.volumes[ERASURES[what].slot]!.identity;
    vm.edit({ protection: 1 });
    assert.match(await program.edit("web", ERASURES[what].after).refusal(), /the VM is protected/);
    assert.equal(vm.stops, 0);
    await program.edit("web", { proxmox: { config: { protection: false } } }).up();
    assert.ok(!sim.volumes().some(({ identity }) => identity === old));
  });
}

test("a protected VM that fails to start after it got a disk is running again", async (t) => {
  const { program, vm } = await lived(t);
  vm.edit({ protection: 1 });
  vm.failNextStart();
  await program.edit("web", { ...DATA, cores: 2 }).up({ expectFailure: true });
  assert.deepEqual([vm.power, vm.running?.cores], ["running", "1"]);
});

test("notes with no room for the record are refused in preview, with the length that works", async (t) => {
  const { program, vm } = await lived(t, DATA);
  const notes = vm.config.description!;
  const fill = (length: number) => vm.edit({ description: `${"n".repeat(length - notes.length - 2)}\n\n${notes}` });
  fill(8100);
  const refusal = await program.edit("web", { source: "next", cores: 2, disks: {}, deleteDisks: ["data"] }).refusal();
  assert.equal(vm.stops, 0);
  fill(8100 - Number(/description: .*Shorten them there by (\d+)/.exec(refusal)![1]));
  await program.up();
  assert.equal(vm.volumes.scsi0?.content, "os:next");
});

test("a disk that takes an erased boot disk's name is not taken for it", async (t) => {
  const { program, vm, call } = await lived(t, SEEDED);
  await call("POST", "/clone", { newid: 500, name: "copy" });
  const old = vm.volumes.scsi0!.volid;
  await program.edit("web", { source: "next", ...ERASURES["a cloud-init rerun"].after }).up();
  await call("POST", "/config", { scsi5: "local-lvm:1" });
  await call("POST", "/move_disk", { disk: "scsi0", storage: "second", delete: 1 });
  assert.equal(vm.volumes.scsi5!.volid, old);
  // The record follows the boot disk to its new storage, and nothing else happens.
  const [volumes, starts] = [vm.volumes, vm.starts];
  assert.equal((await program.up()).messages, "");
  assert.deepEqual([vm.volumes, vm.starts], [volumes, starts]);
  await program.assertSettled();
});

for (const what of ["a new image", "deleteDisks"] as const) {
  test(`someone's detached disk that has the name of one that ${what} left behind is never erased`, async (t) => {
    for (const end of ["up", "destroy"] as const) {
      const { sim, program, vm, call } = await lived(t, ERASURES[what].before);
      const old = vm.volumes[ERASURES[what].slot]!.volid;
      vm.takeSnapshot("monday");
      await program.edit("web", ERASURES[what].after).up();
      vm.deleteSnapshot("monday");
      await call("PUT", "/config", { delete: "unused0" });
      await call("POST", "/config", { scsi5: "local-lvm:7" });
      await call("PUT", "/config", { delete: "scsi5" });
      await program[end]();
      assert.deepEqual(strays(sim), [old]);
    }
  });
}

test("a disk that was grown by hand is still erased by deleteDisks or a new image", async (t) => {
  const { sim, program, call } = await lived(t, DATA);
  for (const disk of ["scsi0", "scsi1"]) await call("PUT", "/resize", { disk, size: "+5G" });
  await program.edit("web", { source: "next", ...ERASURES.deleteDisks.after }).up();
  assert.deepEqual(strays(sim), []);
});
