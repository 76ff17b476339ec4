// VMs whose disks and settings people have changed by hand.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { decodeRecord, encodeRecord } from "../../provider/record/record-format";
import { CLUSTER, setUp, strays } from "./setup";

const storages = [
  { name: "local", type: "dir" as const, content: ["iso", "import"] },
  { name: "local-lvm", type: "lvmthin" as const },
  { name: "second", type: "lvmthin" as const },
];
const TWO_DISKS = { scsi1: "local-lvm:1", scsi2: "local-lvm:1" };
const KEYS = { db: { slot: 1 }, scratch: { slot: 2 } };
const DROP_SCRATCH = { disks: { db: {} }, deleteDisks: ["scratch"] };
const DATA = { disks: { data: { size: "1GiB" } } };

async function lived(t: TestContext, args = {}) {
  const scene = await setUp(t, { ...CLUSTER, storages, virtual: true });
  const { sim } = scene;
  sim.addVm({ name: "two", template: true, config: TWO_DISKS });
  if ("adopt" in args) sim.addVm({ name: "web", config: TWO_DISKS });
  const vm = await scene.deploy({ power: "stopped", ...args });
  const call = (path: string, params: object) => sim.api("POST", `/nodes/${vm.node}/qemu/${vm.vmid}${path}`, params);
  const exists = (identity: string) => sim.volumes().some((volume) => volume.identity === identity);
  /** As the web interface does it: a disk that is attached again has lost its options. */
  const rearrange = async (moves: Record<string, string>) => {
    const { volumes } = vm;
    await call("/config", { delete: Object.keys(moves).join() });
    await call("/config", Object.fromEntries(Object.entries(moves).map(([from, to]) => [to, volumes[from]!.volid])));
  };
  return { ...scene, vm, call, exists, rearrange };
}

const ADOPTED = { source: undefined, adopt: "web", disks: KEYS };

test("after two adopted disks are swapped by hand, deleteDisks erases the right one", async (t) => {
  const { program, vm, exists, rearrange } = await lived(t, ADOPTED);
  const { scsi1: db, scsi2: scratch } = vm.volumes;
  await rearrange({ scsi1: "scsi2", scsi2: "scsi1" });
  await program.edit("web", DROP_SCRATCH).up();
  assert.deepEqual([vm.volumes.scsi2?.identity, exists(scratch!.identity)], [db!.identity, false]);
});

test("after a restore, two disks of one size that may have traded names are not erased", async (t) => {
  const { program, call, rearrange } = await lived(t, ADOPTED);
  await rearrange({ scsi1: "scsi2", scsi2: "scsi1" });
  await call("/config", { vmgenid: "1" });
  assert.match(await program.edit("web", DROP_SCRATCH).refusal(), /disks.scratch: scsi1 holds .*nothing shows/);
});

test("a record that knows disks by their slots, as release 0.1.0 wrote it, follows them too", async (t) => {
  const { program, vm, exists, rearrange } = await lived(t, { ...ADOPTED, power: "running" });
  const { scsi1: db, scsi2: scratch } = vm.volumes;
  const [, text = ""] = /steadyvm:(\S+)/.exec(vm.config.description!)!;
  const record = decodeRecord(text)!;
  for (const [key, { volume, bus, slot }] of Object.entries(record.disks))
    record.disks[key] = { id: bus + slot, volume, bus, slot };
  const old = encodeRecord({ ...record, inherited: ["scsi0", "scsi1", "scsi2"] });
  vm.edit({ description: vm.config.description!.replace(text, old) });
  await rearrange({ scsi1: "scsi2", scsi2: "scsi1" });
  await program.edit("web", DROP_SCRATCH).up();
  assert.deepEqual([vm.volumes.scsi2?.identity, exists(scratch!.identity), vm.stops], [db!.identity, false, 0]);
});

test("deleteDisks refuses a stranger's disk in an adopted slot", async (t) => {
  const { program, call } = await lived(t, ADOPTED);
  await call("/config", { scsi2: "local-lvm:1" });
  await program.assertSettled();
  assert.match(await program.edit("web", DROP_SCRATCH).refusal(), /disks.scratch: scsi2 holds .*nothing shows/);
});

test("a stranger's disk in an inherited slot survives destroy", async (t) => {
  const { program, vm, call, exists } = await lived(t, { source: "two" });
  const [kept, replaced] = [vm.volumes.scsi1!, vm.volumes.scsi2!];
  await call("/config", { scsi2: "local-lvm:1" });
  await call("/config", { delete: "unused0" });
  const stranger = vm.volumes.scsi2!;
  await program.destroy();
  assert.deepEqual(
    [stranger, kept, replaced].map(({ identity }) => exists(identity)),
    [true, false, false],
  );
});

test("inherited disks that were moved to another storage and node by hand still go with the VM", async (t) => {
  const { sim, program, vm, call } = await lived(t, { source: "two", clone: "full" });
  for (const disk of ["scsi0", "scsi2"]) await call("/move_disk", { disk, storage: "second", delete: 1 });
  vm.migrate("pve2");
  await program.destroy();
  assert.deepEqual(strays(sim), []);
});

test("a disk that was moved to another slot by hand is recognised", async (t) => {
  const { sim, program, vm, rearrange } = await lived(t, DATA);
  const { identity } = vm.volumes.scsi1!;
  await rearrange({ scsi1: "virtio3" });
  await program.edit("web", { disks: { data: { size: "2GiB" } } }).up();
  assert.deepEqual([vm.volumes.virtio3?.identity, vm.volumes.virtio3?.size], [identity, 2 ** 31]);
  assert.equal(vm.config.scsi1, undefined);
  await program.destroy();
  assert.deepEqual(strays(sim), []);
});

test("a VM that was kept and is adopted again gets no second copy of its disks", async (t) => {
  const args = { disks: { data: { size: "1GiB" }, logs: { size: "1GiB" } }, onDelete: "keep" };
  const { program, vm, deploy, exists } = await lived(t, args);
  const before = vm.volumes;
  await program.destroy();
  await deploy({ ...args, source: undefined, adopt: "web" });
  assert.deepEqual(vm.volumes, before);
  await program.edit("web", { disks: { logs: {} }, deleteDisks: ["data"] }).up();
  assert.deepEqual([exists(before.scsi1!.identity), exists(before.scsi2!.identity)], [false, true]);
});

test("a template's login survives a static address, which a failed change takes back", async (t) => {
  const { sim, program, deploy } = await setUp(t, { virtual: true });
  sim.vm("template").edit({ ciuser: "legacy", cipassword: "open sesame" });
  const nics = (address: string) => [{ ipv4: { address, gateway: "192.0.2.1" } }];
  const vm = await deploy({ nics: nics("192.0.2.10/24") });
  assert.deepEqual([vm.cloudInit?.ciuser, vm.cloudInit?.ipconfig0], ["legacy", "ip=192.0.2.10/24,gw=192.0.2.1"]);
  assert.ok(vm.cloudInit?.cipassword);
  await program.assertSettled();

  vm.failNextStart();
  program.edit("web", { nics: nics("192.0.2.11/24"), cloudInit: { onChange: "rerun" } });
  await program.up({ expectFailure: true });
  assert.deepEqual([vm.power, vm.cloudInit?.ipconfig0], ["running", "ip=192.0.2.10/24,gw=192.0.2.1"]);
  await program.up();
  assert.deepEqual([vm.cloudInit?.ciuser, vm.cloudInit?.ipconfig0], ["legacy", "ip=192.0.2.11/24,gw=192.0.2.1"]);
});

test('a pinned machine version that fails to start goes back to exactly "q35"', async (t) => {
  const { program, deploy } = await setUp(t, { virtual: true });
  const vm = await deploy({ proxmox: { machine: "q35" } });
  vm.failNextStart();
  await program.edit("web", { proxmox: { machine: "pc-q35-7.2" } }).up({ expectFailure: true });
  assert.deepEqual([vm.config.machine, vm.running?.machine], ["q35", "q35"]);
});

test("a disk of ours that another VM has attached keeps its own VM from being destroyed", async (t) => {
  const { program, sim, vm, exists } = await lived(t, DATA);
  const data = vm.volumes.scsi1!;
  sim.addVm({ name: "borrower" }).edit({ scsi5: data.volid });
  assert.match((await program.destroy({ expectFailure: true })).error, /used by borrower.*untouched/);
  assert.ok(vm.exists && exists(data.identity));
});

test("a larger disk that has taken an inherited disk's name survives destroy", async (t) => {
  const { program, vm, call, exists } = await lived(t, { source: "two" });
  const { volid } = vm.volumes.scsi2!;
  await call("/config", { delete: "scsi2" });
  await call("/config", { delete: "unused0" });
  await call("/config", { scsi2: "local-lvm:5" });
  const stranger = vm.volumes.scsi2!;
  assert.equal(stranger.volid, volid);
  await program.edit("web", { cores: 2 }).up();
  assert.match((await program.destroy()).messages, /spared/);
  assert.ok(exists(stranger.identity));
});

test("an inherited disk that was grown by hand is ours again once the program gives its size", async (t) => {
  const { sim, program, vm } = await lived(t, { source: "two", disks: { db: { slot: 1 } } });
  for (const disk of ["scsi0", "scsi1", "scsi2"])
    await sim.api("PUT", `/nodes/${vm.node}/qemu/${vm.vmid}/resize`, { disk, size: "40G" });
  await program.assertSettled();
  assert.match(await program.edit("web", { disks: {}, deleteDisks: ["db"] }).refusal(), /declare its size as 40 ?GiB/);
  const disks = { db: { size: "40GiB" }, scratch: { slot: 2, size: "40GiB" } };
  await program.edit("web", { disks, deleteDisks: [] }).up();
  await program.destroy();
  assert.deepEqual(strays(sim), []);
});

test("a disk whose serial number was edited gets no blank twin, though it is also grown or moved", async (t) => {
  const { sim, program, vm, call } = await lived(t, { disks: { data: { size: "1GiB" }, logs: { size: "1GiB" } } });
  for (const slot of ["scsi1", "scsi2"]) await call("/config", { [slot]: `${vm.volumes[slot]!.volid},serial=${slot}` });
  await program.assertSettled();
  await sim.api("PUT", `/nodes/${vm.node}/qemu/${vm.vmid}/resize`, { disk: "scsi1", size: "2G" });
  await call("/move_disk", { disk: "scsi2", storage: "second", delete: 1 });
  const before = vm.volumes;
  await program.edit("web", { cores: 2 }).up();
  assert.deepEqual(vm.volumes, before);
});

test("the disks that release 0.1.0 added are recognised at an adoption, or their slots are asked for", async (t) => {
  const { sim, program, declare } = await setUp(t, { virtual: true });
  const sized = (gib: number, slot: number) => [`scsi${slot}`, `local-lvm:${gib},serial=svm-0123456789a${slot}`];
  const vm = sim.addVm({ name: "web", config: Object.fromEntries([sized(1, 1), sized(2, 2), sized(2, 3)]) });
  const before = vm.volumes;
  const disks = { data: { size: "1GiB" }, db: { size: "2GiB" }, logs: { size: "2GiB" } };
  declare({ source: undefined, adopt: "web", disks });
  assert.match(await program.refusal(), /disks.db.slot: is required, .* scsi2 or scsi3/);
  await program.edit("web", { disks: { ...disks, db: { slot: 3 }, logs: { slot: 2 } } }).up();
  assert.deepEqual(vm.volumes, before);
});

test("a seed that is rolled back leaves a boot order as it was set", async (t) => {
  const { program, deploy } = await setUp(t, { virtual: true });
  const vm = await deploy();
  vm.edit({ boot: "order=net0;scsi0" });
  vm.failNextStart();
  await program.edit("web", { cloudInit: { user: "ops", onChange: "rerun" } }).up({ expectFailure: true });
  assert.deepEqual([vm.power, vm.config.boot], ["running", "order=net0;scsi0"]);
});

test("a deleted disk that another VM has attached keeps its own VM from being destroyed", async (t) => {
  const { program, sim, vm, exists } = await lived(t, DATA);
  const data = vm.volumes.scsi1!;
  sim.addVm({ name: "borrower" }).edit({ scsi5: data.volid });
  await program.edit("web", { disks: {}, deleteDisks: ["data"] }).up();
  assert.match((await program.destroy({ expectFailure: true })).error, /used by borrower.*untouched/);
  assert.ok(vm.exists && exists(data.identity));
});

/** Makes the record list the inherited disks by their slots. */
function asRelease010(vm: Awaited<ReturnType<typeof lived>>["vm"]) {
  const [, text = ""] = /steadyvm:(\S+)/.exec(vm.config.description!)!;
  const { disks, ...record } = decodeRecord(text)!;
  const boot = { id: "scsi0", volume: disks.boot!.volume, bus: "scsi", slot: 0 };
  const old = { ...record, disks: { boot }, unkeyed: undefined, inherited: ["scsi0", "scsi1", "scsi2"] };
  vm.edit({ description: vm.config.description!.replace(text, encodeRecord(old)) });
}

test("a record of release 0.1.0 that lists only slots gains its volumes at a plain up, with no restart", async (t) => {
  const { program, vm } = await lived(t, { source: "two", power: "running" });
  const before = vm.volumes;
  asRelease010(vm);
  await program.up();
  const { unkeyed } = decodeRecord(/steadyvm:(\S+)/.exec(vm.config.description!)![1])!;
  assert.deepEqual(
    unkeyed?.map(({ volume }) => volume),
    [before.scsi1!.volid, before.scsi2!.volid],
  );
  assert.deepEqual([vm.volumes, vm.stops], [before, 0]);
  await program.assertSettled();
});

test("with no up since release 0.1.0, a stranger's disk in an inherited slot survives destroy", async (t) => {
  const { program, vm, call, exists } = await lived(t, { source: "two" });
  asRelease010(vm);
  await call("/config", { scsi2: "local-lvm:1" });
  const { scsi1: inherited, scsi2: stranger } = vm.volumes;
  await program.destroy();
  assert.deepEqual([exists(inherited!.identity), exists(stranger!.identity)], [false, true]);
});
