import assert from "node:assert/strict";
import { test } from "node:test";
import { GiB, onBoth, setUp } from "./support";

onBoth("what HyperCore can change live causes no restart", async ({ sim, web, change, program }) => {
  const schedule = sim.addSnapshotSchedule("nightly");
  const vm = await web({ tags: ["old"] });
  vm.edit({ tags: "theirs,old" });
  const forecast = await change({
    name: "shop",
    description: "Tills & <b>stock</b>",
    tags: ["edge"],
    disks: { boot: { size: "20GiB", hypercore: { tieringPriority: 11 } }, data: { size: "5GiB" } },
    nics: [{ hypercore: { connected: false } }],
    hypercore: { snapshotSchedule: "nightly", affinity: { strict: true, preferredNode: "192.0.2.1" } },
  });
  assert.match(forecast, /^will change live/);

  const { name, description, tags, snapshotScheduleUUID, affinityStrategy } = vm.stored;
  assert.deepEqual([name, tags, snapshotScheduleUUID], ["shop", "theirs,edge", schedule]);
  assert.match(description, /^Tills & <b>stock<\/b>\n\n<!-- steadyvm:\S+ -->$/);
  assert.deepEqual(affinityStrategy, {
    strictAffinity: true,
    preferredNodeUUID: sim.nodes[0]!.uuid,
    backupNodeUUID: "",
  });
  const disks = vm.running!.disks.map(({ capacity, tieringPriorityFactor }) => [capacity / GiB, tieringPriorityFactor]);
  assert.deepEqual(disks, [
    [20, 10240],
    [5, 8],
  ]);
  assert.deepEqual([vm.running!.nics[0]!.connected, vm.boots], [false, 1]);
  assert.equal(program.outputs("web").node, "192.0.2.1");
});

onBoth("everything else reaches the guest in one restart", async ({ web, change }) => {
  const vm = await web();
  const mac = vm.stored.nics[0]!.macAddress;
  const forecast = await change({
    firmware: "uefi",
    tpm: true,
    disks: { boot: { bus: "ide", hypercore: { cache: "writethrough" } }, old: { size: "1GiB", bus: "ide" } },
    nics: [{ vlan: 20, model: "e1000" }, { mac: "7C-4C-58-00-AA-BB" }],
    bootOrder: ["nic1", "boot"],
    hypercore: { operatingSystem: "os_windows_server_2012" },
  });
  assert.match(forecast, /^will restart/);

  const { disks, nics, bootDevices, machineType, operatingSystem } = vm.running!;
  assert.deepEqual([machineType, operatingSystem, vm.boots], ["scale-uefi-tpm-9.3", "os_windows_server_2012", 2]);
  assert.deepEqual(
    disks.map(({ type }) => type),
    ["IDE_DISK", "IDE_DISK", "NVRAM", "VTPM"],
  );
  assert.equal(disks[0]!.cacheMode, "WRITETHROUGH");
  assert.deepEqual(
    nics.map(({ macAddress, vlan, type }) => [macAddress, vlan, type]),
    [
      [mac, 20, "INTEL_E1000"],
      ["7C:4C:58:00:AA:BB", 0, "VIRTIO"],
    ],
  );
  assert.deepEqual(bootDevices, [nics[1]!.uuid, disks[0]!.uuid]);
});

onBoth("a failed start puts back firmware, NICs and the boot order", async ({ sim, program, web }) => {
  const vm = await web({ nics: [{}, { vlan: 7 }], bootOrder: ["boot", "nic1"] });
  const hardware = () => {
    const { machineType, nics, bootDevices } = vm.running!;
    const order = bootDevices.map((uuid) => nics.find((nic) => nic.uuid === uuid)?.macAddress ?? uuid);
    return { machineType, order, nics: nics.map(({ macAddress, vlan }) => [macAddress, vlan]) };
  };
  const before = hardware();
  sim.failStarts();
  await program.edit("web", { firmware: "uefi", nics: [{ vlan: 9 }], bootOrder: ["boot"] }).up({ expectFailure: true });
  assert.deepEqual(hardware(), before);
});

onBoth("a NIC that we added goes when it is dropped, and the source's stays", async ({ web, change }) => {
  const vm = await web({ nics: [{}, { vlan: 7 }] });
  await change({ nics: [] });
  assert.deepEqual(
    vm.running!.nics.map(({ vlan }) => vlan),
    [0],
  );
});

onBoth("a blank VM gets its firmware's devices and a boot order, and no guest tools", async ({ web, program }) => {
  const disks = { data: { size: "2GiB" }, boot: { size: "1GiB" } };
  const { running } = await web({
    source: undefined,
    cores: 1,
    memory: "1GiB",
    firmware: "uefi",
    disks,
    nics: [{}],
    hypercore: { operatingSystem: "os_windows_server_2012" },
  });
  assert.deepEqual(
    running!.disks.map(({ type }) => type),
    ["NVRAM", "VIRTIO_DISK", "VIRTIO_DISK"],
  );
  assert.deepEqual(running!.bootDevices, [running!.disks.find(({ capacity }) => capacity === GiB)!.uuid]);
  await program.assertSettled();
});

onBoth("an adopted VM with no boot order still boots once it has a second disk", async (scene) => {
  const { sim, program, hypervisor, change } = scene;
  const vm = sim.addVm({ name: "legacy", running: true, description: "Ask Ops" });
  vm.edit({ bootDevices: [] });
  program.vm("web", { hypervisor, adopt: "legacy" });
  await program.up();
  assert.match(await change({ disks: { data: { size: "1GiB" } } }), /will restart/);
  assert.equal(vm.bootedFrom, "os:legacy");

  await program.destroy();
  assert.deepEqual([vm.state, vm.stored.description], ["RUNNING", "Ask Ops"]);
});

onBoth("a template has no vCPUs, is never started, and hands its cores to its clones", async (scene) => {
  const { sim, program, declare } = scene;
  const source = declare("base", { template: true, cores: 3, tags: ["gold"], description: "Golden" });
  declare("web", { source });
  await program.up();
  const [base, vm] = [sim.vm("base"), sim.vm("web")];
  assert.throws(() => base.start(), /Unable to start/);
  assert.deepEqual([vm.running?.numVCPU, vm.stored.tags], [3, "gold"]);
  assert.match(vm.stored.description, /^Golden\n\n<!-- steadyvm:\S+ -->$/);
  await program.assertSettled();

  base.edit({ numVCPU: 3 });
  await program.up();
  assert.deepEqual([base.stored.numVCPU, base.boots], [0, 0]);
  await program.edit("base", { template: false }).up();
  assert.equal(base.running?.numVCPU, 3);
});

test("what HyperCore can't honour is refused in preview, with only the Read role", async (t) => {
  const users = [{ username: "viewer", password: "only-looking", roles: ["Read" as const] }];
  const { sim, program, hypervisor, declare, web, writes } = await setUp(t, { preset: "strict", users });
  const viewer = { ...hypervisor, username: "viewer", password: "only-looking" };
  sim.addVm({ name: "guarded", numVCPU: 0 });
  const always: [object, RegExp][] = [
    [{ node: "192.0.2.9" }, /node: .*hypercore.affinity.preferredNode/],
    [{ autostart: false }, /autostart: can't be turned off/],
    [{ cores: 65 }, /cores: is more than the 64 threads/],
    [{ tpm: true }, /tpm: .*needs firmware: "uefi"/],
    [{ tpm: false, hypercore: { machineType: "scale-7.2" } }, /machineType: can't be combined/],
    [{ nics: [{ network: "vmbr0" }] }, /nics\[0\].network: .*Use vlan/],
    [{ nics: [{ model: "vmxnet3" }] }, /nics\[0\].model: must be one of/],
    [{ storage: "fast" }, /storage: /],
    [{ disks: { data: { size: "1GiB", storage: "fast" } } }, /disks.data.storage: has no meaning/],
    [{ disks: { data: { size: "1GiB", bus: "sata" } } }, /disks.data.bus: must be "virtio" or "ide"/],
    [{ disks: { data: { size: "1GiB", bus: "ide", slot: 2 } } }, /disks.data.slot: can only be 0/],
    [{ disks: { boot: { slot: 3 } } }, /disks.boot.slot: is decided when the disk is made/],
    [{ hypercore: { snapshotSchedule: "hourly" } }, /no schedule "hourly". It has none/],
    [{ hypercore: { operatingSystem: "linux" } }, /no operating system "linux"/],
    [{ hypercore: { affinity: { strict: true, preferredNode: "" } } }, /nowhere to start/],
    [{ hypercore: { affinity: { backupNode: "192.0.2.9" } } }, /no node at "192.0.2.9". It has "192.0.2.1"/],
    [{ ignition: '{"ignition":{"version":"3.4.0"}}' }, /ignition: HyperCore has no way/],
    [{ cloudInit: { vendorData: "#cloud-config\n{}" } }, /cloudInit.vendorData: HyperCore has no way/],
    [{ cloudInit: { via: "platform" } }, /cloudInit.via: is "platform", which only Proxmox has/],
    [{ source: "tempalte" }, /source: .*has no VM "tempalte". It has "guarded", "template"/],
  ];
  const refuses = async (cases: typeof always) => {
    const written = writes().length;
    for (const [args, expected] of cases) {
      declare("web", { ...args, hypervisor: viewer });
      assert.match((await program.preview({ expectFailure: "maybe" })).error, expected);
    }
    declare("web", { cores: 2, hypervisor: viewer });
    await program.preview();
    assert.equal(writes().length, written);
  };
  await refuses([
    ...always,
    [{ source: "guarded" }, /cores: is required/],
    [{ cloudInit: { networkConfig: "version: 2" } }, /networkConfig: HyperCore has no way/],
    [
      { cloudInit: { metaData: "network-interfaces: x" }, nics: [{ ipv4: "dhcp" }] },
      /metaData: has network-interfaces/,
    ],
  ]);
  await web();
  await refuses(always);
});
