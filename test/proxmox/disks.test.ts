import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { test, type TestContext } from "node:test";
import { tempFile, tinyRaw } from "../images/fixtures";
import { needs } from "../support/needs";
import { CLUSTER, followAdvice, setUp, strays, watchWrites } from "./setup";

const GIB = 2 ** 30;
const files = { name: "files", type: "dir" as const, content: ["images", "iso", "import"] };
const FILES = {
  storage: "files",
  storages: [files, { name: "other", type: "dir" as const }, { name: "thin", type: "lvmthin" as const }],
};
const cached = { proxmox: { cache: "writeback" } };

function vmdkFile(t: TestContext) {
  const raw = tempFile(t, tinyRaw());
  execFileSync("qemu-img", ["convert", "-f", "raw", "-O", "vmdk", raw, `${raw}.vmdk`]);
  return tempFile(t, readFileSync(`${raw}.vmdk`));
}

test("a disk grows and changes its cache in one restart", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  const vm = await deploy();
  // A guest that exits while no shutdown task waits for it leaves the change staged.
  sim.faults.before({ path: "/status/shutdown" }, () => vm.powerOff());
  await program.edit("web", { disks: { boot: { size: "10GiB", ...cached } } }).up();
  assert.match(vm.running!.scsi0!, /cache=writeback,size=10G/);
  assert.deepEqual([vm.starts, vm.volumes.scsi0?.size], [2, 10 * GIB]);
  await program.assertSettled();
});

test("a disk moves to another storage while a change to it waits for a restart", async (t) => {
  const { sim, program, deploy } = await setUp(t, FILES);
  const vm = await deploy({ restart: "defer" });
  for (const more of [{}, { storage: "other" }])
    await program.edit("web", { disks: { boot: { ...cached, ...more } } }).up();
  assert.equal(vm.starts, 1);
  vm.stop();
  vm.start();
  assert.match(vm.running!.scsi0!, /^other:.*cache=writeback/);
  assert.deepEqual([vm.volumes.scsi0?.content, strays(sim)], ["os:template", []]);
});

test("a config that understates a disk's size is corrected, with no restart", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  const vm = await deploy();
  vm.edit({ scsi0: `${vm.config.scsi0},discard=on` });
  await sim.api("PUT", `/nodes/pve1/qemu/${vm.vmid}/resize`, { disk: "scsi0", size: "10G" });
  vm.stop();
  vm.start();
  assert.match(vm.config.scsi0!, /size=8G/);
  await program.edit("web", { disks: { boot: { size: "10GiB" } } }).up();
  assert.match(vm.config.scsi0!, /discard=on,size=10G/);
  assert.deepEqual([vm.starts, vm.pending], [2, {}]);
});

test("a vmdk image on directory storage gives disks that can grow", needs("qemu-img"), async (t) => {
  const { sim, program, hypervisor, declare } = await setUp(t, FILES);
  const source = program.image("base", { hypervisor, path: vmdkFile(t), storage: "files" });
  declare({ source, cores: 1, memory: "1GiB", clone: "full", disks: { boot: { size: "1GiB" } } });
  await program.up();
  assert.equal(sim.vm("web").volumes.scsi0?.size, GIB);
});

test("every copy of a template's vmdk can grow", async (t) => {
  const { sim, program, hypervisor, declare, deploy } = await setUp(t, FILES);
  const image = program.image("base", { hypervisor, path: tempFile(t, tinyRaw()), storage: "files" });
  sim.addVm({ name: "old", template: true, config: { scsi0: "files:1,format=vmdk" } });
  await deploy({}, "reimaged");
  // Release 0.1.0 left an imported vmdk as it was.
  const imported = sim.vms().find(({ name }) => name?.startsWith("base"))!;
  const asVmdk = { disk: "scsi0", storage: "files", format: "vmdk", delete: 1 };
  await sim.api("POST", `/nodes/pve1/qemu/${imported.vmid}/move_disk`, asVmdk);
  const boot = { size: "9GiB" };
  program.edit("reimaged", { source: "old", clone: "full", disks: { boot } });
  declare({ source: "old", clone: "full", disks: { boot } }, "full");
  declare({ source: "old", storage: "thin", disks: { boot } }, "block");
  declare({ disks: { data: { source: image, size: "9GiB" } } }, "second");
  await program.up();
  const disks = [
    ...["reimaged", "full", "block"].map((name) => sim.vm(name).volumes.scsi0),
    sim.vm("second").volumes.scsi1,
  ];
  assert.deepEqual(
    disks.map((disk) => [disk?.content, disk?.size]),
    ["os:old", "os:old", "os:old", imported.volumes.scsi0?.content].map((content) => [content, 9 * GIB]),
  );
  await program.assertSettled();
});

test("growing a vmdk that a VM already has is refused in preview, with a command that converts it", async (t) => {
  const { sim, program, declare } = await setUp(t, FILES);
  const vm = sim.addVm({ name: "web", running: true, config: { scsi0: "files:1,format=vmdk" } });
  declare({ source: undefined, adopt: "web", disks: { boot: { size: "2GiB" } } });
  await followAdvice(sim, await program.refusal());
  await program.up();
  assert.deepEqual([vm.volumes.scsi0?.size, vm.volumes.scsi0?.content, vm.starts], [2 * GIB, "os:web", 1]);
});

for (const type of ["dir", "zfspool"] as const) {
  test(`moving a linked clone on local ${type} storage is refused in preview, with the way round`, async (t) => {
    const storages = [
      { name: "first", type },
      { name: "second", type },
    ];
    const { sim, program, deploy } = await setUp(t, { ...CLUSTER, storages });
    const vm = await deploy();
    const writes = watchWrites(sim);
    const refusal = await program.edit("web", { node: "pve2" }).refusal();
    assert.match(refusal, /node: Proxmox can't migrate scsi0, .*linked clone.*another storage/);
    assert.deepEqual(writes(), []);

    await program.edit("web", { node: undefined, disks: { boot: { storage: "second" } } }).up();
    await program.edit("web", { node: "pve2" }).up();
    assert.deepEqual([vm.node, vm.starts], ["pve2", 1]);
  });
}

test("whatever else ties a VM to its node is refused in preview", async (t) => {
  const { sim, program, deploy } = await setUp(t, { ...CLUSTER, storages: [files] });
  const vm = await deploy({ clone: "full" });
  sim.addFile("files:iso/tools.iso", Buffer.alloc(2048));
  program.edit("web", { node: "pve2" });
  vm.stop();
  vm.edit({ ide0: "files:iso/tools.iso,media=cdrom" });
  assert.match(await program.refusal(), /node: .*files:iso\/tools.iso in ide0.*Eject/);
  vm.edit({ ide0: null, usb0: "host=1234:5678" });
  assert.match(await program.refusal(), /node: .*usb0, a device of pve1/);
  vm.edit({ usb0: null });
  await program.up();
  assert.equal(vm.node, "pve2");
});

test("moving a template away from its linked clones is refused in preview", async (t) => {
  const { sim, program, deploy } = await setUp(t, { ...CLUSTER, storages: [files] });
  const base = await deploy({ clone: "full", template: true }, "base");
  await sim.api("POST", `/nodes/pve1/qemu/${base.vmid}/clone`, { newid: 500, name: "child" });
  assert.match(await program.edit("base", { node: "pve2" }).refusal(), /node: .*linked clones.*child \(500\)/);
});
