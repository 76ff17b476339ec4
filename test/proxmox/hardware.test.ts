import assert from "node:assert/strict";
import { test } from "node:test";
import { names, setUp, strays, watchWrites } from "./setup";

const TWO_STORAGES = {
  storages: [
    { name: "fast", type: "zfspool" as const },
    { name: "files", type: "dir" as const, content: ["images", "iso"] },
  ],
};

test("the whole proxmox block reaches the guest, and reads back", async (t) => {
  const { sim, program, root, deploy } = await setUp(t);
  for (const poolid of ["one", "two"]) await sim.api("POST", "/pools", { poolid });
  sim.hardware().pci.push({ address: "0000:01:00.0", id: "10de:2204" });
  const config = { hostpci0: "01:00,pcie=1", numa: true, balloon: 0, smbios1: "serial=YWJj,base64=1" };
  const proxmox = { agent: false, cpuType: "host", sockets: 2, kvm: false, args: "-a b,c", osType: "win11", config };
  const more = { vga: "serial0", machine: "q35", hotplug: ["disk"], pool: "one" };
  const vm = await deploy({
    hypervisor: root,
    cores: 6,
    firmware: "uefi",
    tpm: true,
    proxmox: { ...proxmox, ...more },
  });
  const expected = { agent: "0", cpu: "host", sockets: "2", cores: "3", kvm: "0", args: "-a b,c", ostype: "win11" };
  const rest = { vga: "serial0", machine: "q35", hotplug: "disk", numa: "1", balloon: "0", bios: "ovmf", onboot: "1" };
  assert.deepEqual(vm.running, { ...vm.running, ...expected, ...rest, hostpci0: "01:00,pcie=1" });
  assert.match(vm.running!.smbios1!, new RegExp(`^serial=YWJj,base64=1,uuid=${program.outputs("web").uuid}$`));
  assert.ok(vm.volumes.efidisk0 && vm.volumes.tpmstate0);

  await program.edit("web", { proxmox: { ...proxmox, ...more, pool: "two" } }).up();
  assert.deepEqual([vm.pool, vm.starts], ["two", 1]);
  await program.assertSettled();
});

test("other spellings of the same values are no change", async (t) => {
  const { sim, program, hypervisor } = await setUp(t);
  const spelt = {
    agent: "enabled=1,fstrim_cloned_disks=1",
    cpu: "cputype=host",
    memory: "current=2048",
    startup: "up=5,order=2",
  };
  const net0 = "virtio=BC:24:11:AA:BB:CC,bridge=vmbr0,firewall=0";
  const vm = sim.addVm({
    name: "old",
    running: true,
    config: { ...spelt, net0, machine: "pc-q35-9.0", smbios1: null },
  });
  const proxmox = {
    agent: true,
    cpuType: "host",
    sockets: 1,
    kvm: true,
    machine: "q35",
    config: { startup: "order=2,up=5" },
  };
  const nics = [{ mac: "bc-24-11-aa-bb-cc", proxmox: { firewall: false } }];
  program.vm("old", { hypervisor, adopt: "old", memory: "2GiB", nics, proxmox });
  const writes = watchWrites(sim);
  await program.up();
  assert.deepEqual([...new Set(writes().flatMap(({ params }) => Object.keys(params)))], ["description", "digest"]);
  await program.assertSettled();
  await program.destroy();
  assert.deepEqual([vm.power, vm.config.description], ["running", undefined]);
});

test("a NIC is rewired live with its MAC and other options, and a new model waits for the VM to be off", async (t) => {
  const { sim, program, deploy } = await setUp(t, { nodes: [{ name: "pve1", bridges: ["vmbr0", "vmbr1"] }] });
  sim.vm("template").edit({ net0: "virtio,bridge=vmbr0,rate=5" });
  const vm = await deploy();
  const mac = /=([\w:]+),/.exec(vm.config.net0!)![1];
  await program.edit("web", { nics: [{ network: "vmbr1", vlan: 7 }] }).up();
  assert.deepEqual([vm.running?.net0, vm.starts], [`virtio=${mac},bridge=vmbr1,rate=5,tag=7`, 1]);
  await program.edit("web", { nics: [{ model: "e1000" }] }).up();
  assert.match(vm.history.find(({ event }) => event === "shutdown")!.config.net0!, /^virtio/);
  assert.equal(vm.running?.net0, `e1000=${mac},bridge=vmbr1,rate=5,tag=7`);
});

test("a NIC that the guest won't release stays, with nothing left staged", async (t) => {
  const { program, deploy } = await setUp(t, { guests: { deaf: true } });
  const vm = await deploy({ nics: [{}, {}], tags: ["a"] });
  const { error } = await program.edit("web", { nics: [{}], tags: ["b"] }).up({ expectFailure: true });
  assert.match(error, /hot-unplugging.*proxmox.hotplug/);
  assert.deepEqual([Boolean(vm.running?.net1), vm.pending, vm.config.tags], [true, {}, "a"]);
});

test("memory and cores rise live on a VM that is set up for it", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  sim.vm("template").edit({ hotplug: "cpu,memory", numa: 1, cores: 8, vcpus: 2 });
  const vm = await deploy();
  await program.edit("web", { cores: 4, memory: "2GiB" }).up();
  assert.deepEqual([vm.running?.vcpus, vm.running?.memory, vm.starts], ["4", "2048", 1]);
});

test("a disk keeps its data as it grows, moves and changes bus, also by hand", async (t) => {
  const { sim, program, deploy } = await setUp(t, TWO_STORAGES);
  const vm = await deploy({ disks: { data: { size: "1GiB" } } });
  const before = [vm.volumes.scsi0?.identity, vm.volumes.scsi1?.identity];
  await program.edit("web", { disks: { data: { size: "2GiB", storage: "files", proxmox: { backup: false } } } }).up();
  assert.match(vm.running!.scsi1!, /^files:.*backup=0.*size=2G/);
  assert.equal(vm.starts, 1);

  await sim.api("POST", `/nodes/pve1/qemu/${vm.vmid}/move_disk`, { disk: "scsi0", storage: "files", delete: 1 });
  const disks = { boot: { bus: "virtio" }, data: { bus: "sata", proxmox: { ssd: true, discard: true } } };
  await program.edit("web", { disks }).up();
  assert.deepEqual([vm.volumes.virtio0?.identity, vm.volumes.sata0?.identity], before);
  assert.match(vm.running!.boot!, /^order=virtio0;/);
  assert.deepEqual([vm.starts, strays(sim)], [2, []]);
  await program.assertSettled();
});

test("a dropped disk comes back if the start fails, and is erased if it doesn't", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  const vm = await deploy({ tpm: true, disks: { data: { size: "1GiB", bus: "sata" } } });
  const before = vm.volumes;
  vm.failNextStart();
  await program.edit("web", { tpm: false, disks: {}, deleteDisks: ["data"] }).up({ expectFailure: true });
  assert.deepEqual([vm.volumes, vm.power], [before, "running"]);
  await program.up();
  assert.ok(!sim.volumes().some(({ identity }) => identity === before.sata0?.identity));
  await program.destroy();
  assert.deepEqual(strays(sim), []);
});

test("destroy spares the disks that others attached, even in a slot that was ours", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  const vm = await deploy({ disks: { data: { size: "1GiB" } } });
  const config = `/nodes/pve1/qemu/${vm.vmid}/config`;
  await sim.api("POST", "/nodes/pve1/storage/local-lvm/content", { vmid: 9999, filename: "vm-9999-pvc", size: "1G" });
  await sim.api("POST", config, { delete: "scsi1", force: 1 });
  await sim.api("POST", config, { scsi1: "local-lvm:2", scsi5: "local-lvm:vm-9999-pvc" });
  const foreign = [vm.volumes.scsi1!.volid, vm.volumes.scsi5!.volid];
  assert.match((await program.destroy()).messages, /spared local-lvm:vm-100-disk-1/);
  assert.deepEqual([names(sim), strays(sim).sort()], [["template"], foreign]);
});

test("a protected VM is not even stopped by destroy", async (t) => {
  const { program, deploy } = await setUp(t);
  const vm = await deploy({ proxmox: { config: { protection: true } } });
  assert.match((await program.destroy({ expectFailure: true })).error, /It is protected/);
  assert.deepEqual([vm.power, vm.stops], ["running", 0]);
});

test("a blank VM boots from its new disk, and needs cores and memory", async (t) => {
  const { sim, program, declare, deploy } = await setUp(t);
  declare({ source: undefined });
  assert.match(await program.refusal(), /cores: is required[^]*memory: is required/);
  sim.addFile("local:iso/installer.iso", Buffer.alloc(4096));
  const proxmox = { config: { ide2: "local:iso/installer.iso,media=cdrom" } };
  const vm = await deploy({
    source: undefined,
    cores: 1,
    memory: "512MiB",
    disks: { boot: { size: "4GiB" } },
    proxmox,
  });
  assert.match(vm.running!.boot!, /^order=scsi0/);
  assert.equal(vm.volumes.ide2?.volid, "local:iso/installer.iso");
  await program.assertSettled();
});

test("addresses are those of the VM's own NICs, once they are routable", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  const ip = (address: string) => [{ "ip-address": address, "ip-address-type": "ipv4" as const, prefix: 16 }];
  sim.guests.interfaces = ([, eth0], call) => [
    { name: "docker0", "hardware-address": "02:42:00:00:00:01", "ip-addresses": ip("198.51.100.1") },
    { name: "veth1", "hardware-address": "02:42:00:00:00:02" },
    { ...eth0!, "ip-addresses": ip(call < 3 ? "169.254.0.9" : "192.0.2.77") },
  ];
  await deploy({ waitFor: { ip: true } });
  assert.equal(program.outputs("web").ipv4, "192.0.2.77");
});

test("memory that hot-plug can't give is refused in preview, with the nearest sizes that work", async (t) => {
  const { program, deploy } = await setUp(t);
  const vm = await deploy();
  const hotplug = ["memory"];
  assert.match(await program.edit("web", { proxmox: { hotplug } }).refusal(), /needs proxmox.config.numa: true/);
  await program.edit("web", { proxmox: { hotplug, config: { numa: true } } }).up();
  for (const [memory, next] of [
    ["512MiB", "1GiB"],
    ["1800MiB", "1536MiB or 2GiB"],
    ["17920MiB", "17GiB or 18GiB"],
  ]) {
    assert.match(await program.edit("web", { memory }).refusal(), new RegExp(`memory: .*Set memory to ${next}`));
  }
  await program.edit("web", { memory: "18GiB" }).up();
  assert.deepEqual([vm.running?.memory, vm.starts], ["18432", 2]);
});

test("a machine version that is newer than the node's QEMU is refused in preview", async (t) => {
  const { program, deploy } = await setUp(t, { qemu: "10.1.2" });
  const vm = await deploy({ proxmox: { machine: "q35" } });
  const refusal = await program.edit("web", { proxmox: { machine: "pc-q35-10.2" } }).refusal();
  assert.match(refusal, /proxmox.machine: pve1 runs machine versions up to 10.1/);
  await program.edit("web", { proxmox: { machine: "pc-q35-9.2" } }).up();
  assert.equal(vm.running?.machine, "pc-q35-9.2");
});
