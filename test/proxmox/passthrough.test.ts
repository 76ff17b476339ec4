// The host's own devices, serial numbers and Secure Boot.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { CLUSTER, setUp, strays, watchWrites } from "./setup";

const DRIVE = "/dev/disk/by-id/ata-EXAMPLE_Z1";

async function equipped(t: TestContext) {
  const scene = await setUp(t, { virtual: true });
  // The node gets whatever a VM is made with.
  scene.sim
    .addVm({ name: "donor", config: { scsi5: DRIVE, hostpci0: "0000:01:00.0", hostpci1: "0000:02:00.0" } })
    .delete();
  return scene;
}

test("a disk of the host is attached live, is never erased, and goes with no deleteDisks", async (t) => {
  const { sim, program, deploy, declare, root, hypervisor } = await equipped(t);
  const disks = { bay: { device: DRIVE, serial: "Z1" } };
  const vm = await deploy();
  assert.match(await program.edit("web", { disks }).refusal(), /disks.bay.device: only root@pam/);
  await program.edit("web", { hypervisor: root }).up();
  assert.match(vm.running!.scsi1!, /^\/dev\/disk\/by-id\/ata-EXAMPLE_Z1,.*serial=Z1/);
  await program.assertSettled();

  declare({ hypervisor: root, disks }, "other");
  assert.match(await program.refusal(), /disks.bay.device: is attached to web/);
  program.remove("other");
  assert.match(
    await program.edit("web", { disks: { bay: { size: "9TiB" } } }).refusal(),
    /disks.bay.size: has no meaning/,
  );
  assert.doesNotMatch((await program.edit("web", { disks: {} }).up()).messages, /delete disk/);
  assert.deepEqual([vm.running?.scsi1, vm.starts], [undefined, 1]);

  await program.edit("web", { disks }).up();
  await program.edit("web", { hypervisor }).up();
  await program.destroy();
  assert.deepEqual([sim.vms().length, strays(sim)], [1, []]);
});

test("a PCI device takes one restart, a missing one is refused, and one that can't boot is taken off again", async (t) => {
  const { sim, program, deploy, root } = await equipped(t);
  sim.addMapping("pci", "gpu", { pve1: "0000:02:00.0" });
  const vm = await deploy({ hypervisor: root });
  const declare = (gpu: object | undefined, more = {}) => program.edit("web", { pci: { gpu }, ...more });
  assert.match(await declare({ address: "09:00.0" }).refusal(), /pci.gpu: pve1 has no PCI device 0000:09:00.0/);
  assert.match(await declare({ mapping: "gup" }).refusal(), /no PCI mapping "gup"/);
  assert.match(await declare({ address: "01:00.0", pcie: true }).refusal(), /pci.gpu.pcie: needs proxmox.machine/);

  assert.match((await declare({ address: "01:00.0", romBar: false }).up()).messages, /will restart: pci.gpu added/);
  const given = vm.running?.hostpci0;
  assert.match(given!, /0000:01:00.0.*rombar=0/);
  await declare({ mapping: "gpu" }, { memory: "9000GiB" }).up({ expectFailure: true });
  assert.equal(vm.running?.hostpci0, given);
  await declare({ mapping: "gpu" }, { memory: "256MiB" }).up();
  assert.match(vm.running!.hostpci0!, /^mapping=gpu/);
  await declare(undefined).up();
  assert.deepEqual([vm.running?.hostpci0, vm.starts], [undefined, 5]);
});

test("a USB device is plugged in and out live", async (t) => {
  const { program, deploy, root } = await equipped(t);
  const vm = await deploy({ hypervisor: root, proxmox: { osType: "l26" } });
  await program.edit("web", { usb: { radio: { id: "10c4:ea60" }, dock: { port: "1-2.3", usb3: true } } }).up();
  assert.deepEqual([vm.running?.usb0, vm.running?.usb1], ["host=10c4:ea60", "host=1-2.3,usb3=1"]);
  await program.edit("web", { usb: { dock: { port: "1-2.3" } } }).up();
  assert.deepEqual([vm.running?.usb0, vm.running?.usb1, vm.starts], [undefined, "host=1-2.3,usb3=1", 1]);
});

test("a new serial number reaches the guest, and the disk stays ours", async (t) => {
  const { sim, program, deploy } = await equipped(t);
  const vm = await deploy({ disks: { data: { size: "1GiB" } } });
  const [{ identity }, old] = [vm.volumes.scsi1!, vm.running?.scsi1];
  const disks = { data: { size: "1GiB", serial: "DATA-1" } };
  await program.edit("web", { disks, memory: "9000GiB" }).up({ expectFailure: true });
  assert.equal(vm.running?.scsi1, old);
  await program.edit("web", { memory: "256MiB" }).up();
  assert.deepEqual([/serial=([^,]+)/.exec(vm.running!.scsi1!)?.[1], vm.volumes.scsi1?.identity], ["DATA-1", identity]);
  await program.assertSettled();
  await program.edit("web", { disks: {}, deleteDisks: ["data"] }).up();
  assert.deepEqual([vm.config.scsi1, strays(sim)], [undefined, []]);
});

test("Secure Boot gets variables with keys, and going back finds the old ones again", async (t) => {
  const { sim, program, deploy } = await equipped(t);
  const vm = await deploy();
  assert.match(await program.edit("web", { secureBoot: true }).refusal(), /secureBoot: needs firmware: "uefi"/);
  await program.edit("web", { firmware: "uefi", secureBoot: false }).up();
  const plain = vm.volumes.efidisk0!.identity;
  await program.edit("web", { secureBoot: true }).up();
  assert.match(vm.running!.efidisk0!, /pre-enrolled-keys=1/);
  assert.notEqual(vm.volumes.efidisk0!.identity, plain);
  await program.edit("web", { secureBoot: false }).up();
  assert.equal(vm.volumes.efidisk0!.identity, plain);
  await program.destroy();
  assert.deepEqual(strays(sim), []);
});

test("UEFI variables that were detached still go with the VM after a rollback has taken their successor off", async (t) => {
  const { sim, program, deploy } = await equipped(t);
  const vm = await deploy();
  vm.takeSnapshot("bios");
  await program.edit("web", { firmware: "uefi", secureBoot: false }).up();
  const plain = vm.volumes.efidisk0!.volid;
  await program.edit("web", { secureBoot: true }).up();
  vm.rollBack("bios");
  await program.up();
  await program.destroy();
  assert.ok(!strays(sim).includes(plain));
});

test("a new key takes over a device from a dropped key, or from whoever attached it, and nothing is unplugged", async (t) => {
  const { sim, program, deploy, root } = await equipped(t);
  const iso = sim.addIso("tools.iso");
  const devices = (key: string) => ({
    disks: { [`bay-${key}`]: { device: DRIVE } },
    cdroms: { [key]: { source: iso } },
    pci: { [key]: { address: "01:00.0" } },
    usb: { [key]: { id: "10c4:ea60" } },
  });
  const vm = await deploy({ hypervisor: root, ...devices("old") });
  vm.edit({ scsi7: "/dev/sdb" });
  const writes = watchWrites(sim);
  const renamed = devices("new");
  await program.edit("web", { ...renamed, disks: { ...renamed.disks, spare: { device: "/dev/sdb" } } }).up();
  const keys = writes().flatMap(({ params }) => Object.keys(params));
  assert.deepEqual([[...new Set(keys)].sort(), vm.starts, strays(sim)], [["description", "digest"], 1, []]);
  await program.assertSettled();

  await program.edit("web", { disks: {}, cdroms: {}, pci: {}, usb: {} }).up();
  const { scsi1, scsi7, ide0, hostpci0, usb0 } = vm.running!;
  assert.deepEqual([scsi1, scsi7, ide0, hostpci0, usb0].filter(Boolean), []);
});

test("two new VMs don't get one disk of the host, but each node has a /dev/sdb of its own", async (t) => {
  const { sim, program, declare, root } = await setUp(t, { ...CLUSTER, virtual: true });
  for (const node of CLUSTER.nodes) sim.addVm({ name: "donor", node, config: { scsi5: "/dev/sdb" } }).delete();
  const member = (name: string, node: string) =>
    declare({ hypervisor: root, node, clone: "full", disks: { bay: { device: "/dev/sdb" } } }, name);
  member("a", "pve1");
  member("b", "pve1");
  assert.match(await program.refusal(), /disks.bay.device: is declared for [ab] too/);
  await program.remove("b").up();
  member("b", "pve2");
  await program.up();
  assert.deepEqual([sim.vm("b").node, sim.vm("b").running?.scsi1?.split(",")[0]], ["pve2", "/dev/sdb"]);

  program.vm("copy", { hypervisor: root, source: "a" });
  assert.match(await program.refusal(), /source: has \/dev\/sdb, a disk of its host/);
});

test("a VM is not stopped for a PCI device that another one is using, or for a machine that can't hold its own", async (t) => {
  const { program, deploy, root } = await equipped(t);
  await deploy({ hypervisor: root, pci: { gpu: { address: "01:00" } } }, "other");
  const vm = await deploy({ hypervisor: root });
  const express = { pci: { gpu: { address: "01:00.0", pcie: true } }, proxmox: { machine: "q35" } };
  assert.match(await program.edit("web", express).refusal(), /pci.gpu: is in use by other/);
  await program.edit("web", { pci: {}, proxmox: {} }).edit("other", { power: "stopped" }).up();
  await program.edit("web", express).up();
  assert.deepEqual([vm.running?.hostpci0, vm.starts], ["host=0000:01:00.0,pcie=1", 2]);
  assert.match(await program.edit("web", { proxmox: { machine: "pc" } }).refusal(), /must be "q35" while hostpci0/);
});

test("a move that a device of the host would block is refused", async (t) => {
  const { sim, program, deploy, root } = await setUp(t, { ...CLUSTER, storage: "shared", virtual: true });
  sim.addVm({ name: "donor", config: { hostpci0: "0000:01:00.0" } }).delete();
  sim.addMapping("pci", "gpu", { pve1: "0000:01:00.0" });
  await deploy({ hypervisor: root, pci: { gpu: { address: "01:00.0" } } });
  assert.match(await program.edit("web", { node: "pve2", pci: {} }).refusal(), /can't migrate a VM with hostpci0/);
  await program.edit("web", { node: "pve1", pci: { gpu: { mapping: "gpu" } } }).up();
  assert.match(await program.edit("web", { node: "pve2" }).refusal(), /a running VM with hostpci0, a mapped device/);
  await program.edit("web", { node: "pve1", power: "stopped" }).up();
  assert.match(await program.edit("web", { node: "pve2" }).refusal(), /the mapping "gpu" has no device on pve2/);
});

test("ejecting a CD for a move leaves the boot order alone", async (t) => {
  const { sim, program, deploy } = await setUp(t, { ...CLUSTER, storage: "shared", virtual: true });
  const vm = await deploy({ cdroms: { tools: { source: sim.addIso("tools.iso") } } });
  const { boot } = vm.config;
  await program.edit("web", { node: "pve2", cdroms: { tools: {} } }).up();
  assert.deepEqual([vm.node, vm.stored.boot, vm.pending], ["pve2", boot, {}]);
});

test("trunks on a bridge that is not VLAN aware are refused", async (t) => {
  const { program, declare } = await setUp(t, { nodes: [{ name: "pve1", vlanAware: false }], virtual: true });
  declare({ nics: [{ proxmox: { trunks: [20, 30] } }] });
  assert.match(await program.refusal(), /nics\[0\].proxmox.trunks: needs vmbr0 to be "VLAN aware"/);
  await program.edit("web", { nics: [{ proxmox: { trunks: [] } }] }).preview();
});

test("a disk of the host that a killed run was detaching comes back under a new key", async (t) => {
  const { sim, program, deploy, root } = await equipped(t);
  const vm = await deploy({ hypervisor: root, disks: { old: { device: DRIVE } } });
  sim.faults.hang({ path: "/status/shutdown" });
  sim.faults.before({ path: "/status/shutdown" }, () => program.current.kill());
  await program.edit("web", { disks: {}, cores: 2 }).up({ expectFailure: true });
  await program.edit("web", { disks: { bay: { device: DRIVE } } }).up();
  const attached = Object.values(vm.running!).filter((value) => value.startsWith(DRIVE));
  assert.deepEqual([attached.length, strays(sim)], [1, []]);
  await program.assertSettled();
});
