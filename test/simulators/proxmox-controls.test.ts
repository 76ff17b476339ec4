import assert from "node:assert/strict";
import { test } from "node:test";
import { givenProxmox } from "./proxmox-client";

// What no recording shows: clusters, block storage, and the controls that tests use.

const VM = "/nodes/pve1/qemu/100";
const CLONE = "POST /nodes/pve1/qemu/9000/clone";
const QEMU_FAILED = "start failed: QEMU exited with code 1";
const cluster = { nodes: ["pve1", "pve2", "pve3"] };

test("a clone reaches another node only from shared storage", async (t) => {
  const { sim, run } = await givenProxmox(t, cluster);
  assert.match(await run(CLONE, { newid: 100, target: "pve2" }), /VM uses local storage/);
  sim.addVm({ name: "shared", vmid: 9001, template: true, storage: "shared" });
  assert.equal(await run("POST /nodes/pve1/qemu/9001/clone", { newid: 100, target: "pve2" }), "OK");
  assert.deepEqual([sim.vm(100).node, sim.vm(100).volumes.scsi0.content], ["pve2", "os:shared"]);
});

test("a running VM migrates with its local disks only when asked to", async (t) => {
  const { sim, run } = await givenProxmox(t, cluster);
  const vm = sim.addVm({ name: "web", running: true });
  const { identity } = vm.volumes.scsi0;
  assert.match(await run(`POST ${VM}/migrate`, { target: "pve2" }), /without --online/);
  assert.equal(await run(`POST ${VM}/migrate`, { target: "pve2", online: 1 }), "migration aborted");
  assert.equal(await run(`POST ${VM}/migrate`, { target: "pve2", online: 1, "with-local-disks": 1 }), "OK");
  assert.deepEqual([vm.node, vm.power, vm.starts, vm.volumes.scsi0.identity], ["pve2", "running", 1, identity]);
  assert.match(await run(`GET ${VM}/config`), /does not exist/);
});

test("an offline node answers 595 through the others, and shows in the cluster's status", async (t) => {
  const { sim, send, get } = await givenProxmox(t, cluster);
  await sim.setOnline("pve2", false);
  assert.equal((await send("GET /nodes/pve2/qemu")).status, 595);
  const status = (await get("/cluster/status")).map((row: any) => [row.name, row.quorate ?? row.online]);
  assert.deepEqual(status, [
    ["simulated", 1],
    ["pve1", 1],
    ["pve2", 0],
    ["pve3", 1],
  ]);
});

test("a node describes itself", async (t) => {
  const { sim, get } = await givenProxmox(t, { nodes: [{ name: "pve1", cpus: 8, memoryMib: 4096, bridges: ["lan"] }] });
  sim.addVm({ name: "web", running: true });
  const { cpuinfo, memory } = await get("/nodes/pve1/status");
  assert.deepEqual([cpuinfo.cpus, memory.free], [8, 3 * 2 ** 30]);
  assert.equal((await get("/nodes/pve1/network", { type: "any_bridge" }))[0].iface, "lan");
  assert.equal((await get("/nodes/pve1/certificates/info"))[1].fingerprint, sim.fingerprint);
});

test("HA restarts a crashed VM, and gives up on one that cannot start", async (t) => {
  const { sim, clock, get } = await givenProxmox(t);
  const vm = sim.addVm({ name: "web", running: true });
  vm.manageWithHa();
  vm.powerOff("crash");
  await clock.pass(1000);
  assert.equal(vm.power, "running");
  sim.failStarts({ times: Infinity });
  vm.powerOff("crash");
  await clock.pass(1000);
  assert.deepEqual([vm.power, (await get("/cluster/ha/status/current"))[1].state], ["stopped", "error"]);
});

test("a start fails for want of memory, or on cue, and only the log says why", async (t) => {
  const { sim, run } = await givenProxmox(t, { nodes: [{ name: "pve1", memoryMib: 4096 }] });
  const vm = sim.addVm({ name: "web", config: { memory: 8192 } });
  assert.equal(await run(`POST ${VM}/status/start`), QEMU_FAILED);
  assert.match(sim.tasks()[0].log[0], /Cannot allocate memory/);
  vm.edit({ memory: 2048 });
  const rule = sim.failStarts({ when: (config) => config.memory === "2048" });
  assert.equal(await run(`POST ${VM}/status/start`), QEMU_FAILED);
  assert.equal(await run(`POST ${VM}/status/start`), "OK");
  assert.deepEqual([rule.hits, vm.count("failed-start"), vm.starts], [1, 2, 1]);
});

test("a slow guest goes on shutting down after the task has given up", async (t) => {
  const { sim, clock, run } = await givenProxmox(t);
  const vm = sim.addVm({ name: "web", running: true, guest: { shutdownTime: 90_000 } });
  vm.edit({ cores: 2 });
  assert.deepEqual([vm.running?.cores, vm.stored.cores], ["1", "2"]);
  assert.match(await run(`POST ${VM}/status/shutdown`), /got timeout/);
  assert.equal(vm.power, "running");
  await clock.pass(31_000);
  assert.deepEqual([vm.power, vm.pending], ["stopped", { cores: "2" }]);
});

test("waking from hibernation applies nothing that is staged", async (t) => {
  const { sim, run } = await givenProxmox(t);
  const vm = sim.addVm({ name: "web", running: true });
  vm.edit({ cores: 2 });
  assert.equal(await run(`POST ${VM}/status/suspend`, { todisk: 1 }), "OK");
  assert.equal(vm.power, "hibernated");
  assert.equal(await run(`POST ${VM}/status/resume`), "OK");
  assert.deepEqual([vm.running?.cores, vm.pending], ["1", { cores: "2" }]);
});

test("a disk keeps its identity when it passes to another VM, and outlives the first", async (t) => {
  const { sim, run } = await givenProxmox(t);
  const { identity } = sim.addVm({ name: "old" }).volumes.scsi0;
  const heir = sim.addVm({ name: "new" });
  assert.equal(await run(`POST ${VM}/move_disk`, { disk: "scsi0", "target-vmid": 101, "target-disk": "scsi1" }), "OK");
  assert.equal(await run(`DELETE ${VM}`, { "destroy-unreferenced-disks": 1 }), "OK");
  assert.deepEqual([heir.config.scsi1, heir.volumes.scsi1.identity], ["local-lvm:vm-101-disk-1,size=8G", identity]);
});

test("a volume can be allocated and deleted without a VM", async (t) => {
  const { sim, send, run } = await givenProxmox(t, { template: false });
  const content = "/nodes/pve1/storage/local-lvm/content";
  const { body } = await send(`POST ${content}`, { vmid: 100, filename: "vm-100-data", size: "2G" });
  assert.deepEqual(
    sim.volumes().map(({ volid, size }) => [volid, size]),
    [[body.data, 2 ** 31]],
  );
  assert.equal(await run(`DELETE ${content}/${body.data}`), "OK");
  assert.deepEqual(sim.volumes(), []);
});

test("of two writes with the same digest, one fails", async (t) => {
  const { sim, send, get, run } = await givenProxmox(t);
  const vm = sim.addVm({ name: "web" });
  const { digest } = await get(`${VM}/config`);
  await send(`POST ${VM}/config`, { cores: 2, digest });
  assert.match(await run(`POST ${VM}/config`, { cores: 3, digest }), /checksum mismatch/);
  assert.equal(vm.config.cores, "2");
});

test("a failed task leaves no half-made VM, and a ticket ends after two hours", async (t) => {
  const { sim, clock, send, run } = await givenProxmox(t);
  sim.faults.failTask({ method: "POST", path: "/qemu" }, "disk on fire");
  assert.equal(await run("POST /nodes/pve1/qemu", { vmid: 100 }), "disk on fire");
  assert.equal(sim.vms().length, 1);

  const { ticket } = (await send("POST /access/ticket", { username: sim.username, password: sim.password })).body.data;
  const withTicket = () => run("GET /version", {}, { headers: { cookie: `PVEAuthCookie=${ticket}` } });
  assert.equal(await withTicket(), "OK");
  await clock.pass(2 * 3600_000);
  assert.equal(await withTicket(), "Authentication failed!");
});

test("a node downloads a published file from a host that is never dialled", async (t) => {
  const { sim, run } = await givenProxmox(t);
  const dial = t.mock.method(globalThis, "fetch", () => Promise.reject(new Error("dialled")));
  const download = () =>
    run("POST /nodes/pve1/storage/local/download-url", { url, content: "import", filename: "a.raw" });
  const url = "https://images.invalid/a.raw";
  assert.equal(await download(), "download failed: exit code 4");
  sim.publish(url, Buffer.from("disk"));
  assert.equal(await download(), "OK");
  assert.equal(
    sim
      .volumes()
      .find(({ volid }) => volid === "local:import/a.raw")
      ?.file?.bytes?.toString(),
    "disk",
  );
  assert.equal(dial.mock.callCount(), 0);
});

test("there is room for 1,000 running clones", async (t) => {
  const { sim, get } = await givenProxmox(t, { timings: { task: 0, start: 0 } });
  for (let newid = 100; newid < 1100; newid++) {
    await sim.api("POST", "/nodes/pve1/qemu/9000/clone", { newid });
    await sim.api("POST", `/nodes/pve1/qemu/${newid}/status/start`);
  }
  assert.equal((await get("/nodes/pve1/qemu")).filter((vm: any) => vm.status === "running").length, 1000);
});

test("a rollback by hand brings back the disk's data and the settings, but not the notes", async (t) => {
  const { sim, run } = await givenProxmox(t);
  const vm = sim.addVm({ name: "web", running: true });
  vm.writeDisk("scsi0", "monday");
  vm.takeSnapshot("before");
  vm.writeDisk("scsi0", "tuesday");
  vm.edit({ description: "later notes", tags: "later" });
  assert.equal(await run(`POST ${VM}/config`, { scsi0: "local-lvm:1" }), "OK");
  assert.match(await run(`POST ${VM}/config`, { delete: "unused0" }), /still in use \(snapshot\?\)/);

  vm.rollBack("before");
  assert.deepEqual([vm.power, vm.config.description, vm.config.tags], ["stopped", "later notes", undefined]);
  assert.deepEqual(
    Object.entries(vm.volumes).map(([slot, { content }]) => `${slot} ${content}`),
    ["ide2 blank", "scsi0 monday", "unused1 blank"],
  );
  vm.deleteSnapshot("before");
  assert.deepEqual([vm.snapshots, vm.config.parent], [[], undefined]);
});

test("ZFS rolls back only to its newest snapshot, and thick LVM takes none", async (t) => {
  const storages = [
    { name: "zfs", type: "zfspool" },
    { name: "thick", type: "lvm" },
  ] as const;
  const { sim } = await givenProxmox(t, { storages: [...storages] });
  const vm = sim.addVm({ name: "web" });
  for (const name of ["old", "new"]) vm.takeSnapshot(name);
  assert.throws(() => vm.rollBack("old"), /not most recent snapshot/);
  assert.throws(() => sim.addVm({ name: "db", storage: "thick" }).takeSnapshot("old"), /not available/);
});
