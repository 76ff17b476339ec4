import assert from "node:assert/strict";
import { test } from "node:test";
import { MINUTE } from "../../provider/time";
import { names, onBothVersions, setUp, strays, watchWrites } from "./setup";

onBothVersions("a change of cores is foretold, staged, and takes one restart", async (t, version) => {
  const { sim, program, deploy } = await setUp(t, { version });
  const vm = await deploy({ cores: 2 });
  assert.equal(vm.running?.cores, "2");

  program.edit("web", { cores: 4 });
  assert.match((await program.preview()).messages, /will restart: cores 2 -> 4/);
  let staged;
  sim.faults.before({ path: "/status/shutdown" }, () => (staged = vm.pending));
  await program.up();
  assert.deepEqual(staged, { cores: "4" });
  assert.deepEqual([vm.running?.cores, vm.pending, vm.starts, vm.count("shutdown")], ["4", {}, 2, 1]);
  await program.assertSettled();

  await program.destroy();
  assert.deepEqual([names(sim), strays(sim)], [["template"], []]);
});

test("a VM that was stopped by hand loses its NIC while off, and starts once", async (t) => {
  const { program, deploy } = await setUp(t);
  const vm = await deploy({ nics: [{}, { vlan: 20 }] });
  assert.match(vm.running!.net1!, /tag=20/);
  vm.stop();
  await program.edit("web", { nics: [{}] }).up();
  assert.deepEqual([vm.power, vm.starts, vm.history.at(-1)?.config.net1], ["running", 2, undefined]);
});

test("a guest that was only just started is not asked for its address, unless waitFor needs it", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  const asked = () => sim.requests.filter(({ path }) => path.includes("/agent/")).length;
  await deploy();
  assert.equal(asked(), 0);
  await program.edit("web", { cores: 3, waitFor: { ip: true } }).up();
  assert.notEqual(asked(), 0);
});

test("a new tag sends only tags, and the VM stays up", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  const vm = await deploy({ tags: ["Blue"], cloudInit: { password: "hunter2" }, disks: { data: { size: "1GiB" } } });
  const writes = watchWrites(sim);
  await program.edit("web", { tags: ["Blue", "canary"] }).up();
  const sent = new Set(writes().flatMap(({ params }) => Object.keys(params)));
  assert.deepEqual([...sent].sort(), ["description", "digest", "tags"]);
  assert.deepEqual([vm.config.tags, vm.starts, vm.stops], ["blue;canary", 1, 0]);
  await program.assertSettled();
});

onBothVersions("settings that can't boot are rolled back, and the error has QEMU's reason", async (t, version) => {
  const { program, deploy } = await setUp(t, { version });
  const vm = await deploy({ memory: "1GiB" });
  const { error } = await program.edit("web", { memory: "1TiB", cores: 2 }).up({ expectFailure: true });
  assert.match(error, /Cannot allocate memory.*running on its old settings/);
  assert.deepEqual([vm.running?.memory, vm.running?.cores, vm.pending], ["1024", "1", {}]);
});

test("a change that someone staged still counts as owed", async (t) => {
  const { program, deploy } = await setUp(t);
  const vm = await deploy({ cores: 1 });
  vm.edit({ cores: 4 });
  await program.edit("web", { cores: 4 }).up();
  assert.equal(vm.running?.cores, "4");

  vm.edit({ cores: 8 });
  await program.up();
  assert.deepEqual([vm.pending, vm.starts], [{}, 2]);
});

test("a deferred change that is taken back leaves nothing staged", async (t) => {
  const { program, deploy } = await setUp(t);
  const vm = await deploy({ restart: "defer", cores: 2, proxmox: { sockets: 1, cpuType: "kvm64" } });
  await program.edit("web", { proxmox: { sockets: 2, cpuType: "host" } }).up();
  assert.deepEqual(vm.pending, { sockets: "2", cores: "1", cpu: "host" });
  await program.edit("web", { proxmox: { sockets: 1, cpuType: "kvm64" } }).up();
  assert.deepEqual([vm.pending, vm.starts], [{}, 1]);
});

test("a start that warns, or finds the VM running, is a success", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  sim.vm("template").edit({ net1: "virtio" });
  const vm = await deploy();
  assert.match(sim.tasks().find(({ type }) => type === "qmstart")!.exitstatus!, /^WARNINGS/);
  vm.stop();
  sim.faults.before({ path: "/status/start" }, () => vm.start());
  await program.up();
  assert.match(sim.tasks().findLast(({ type }) => type === "qmstart")!.exitstatus!, /already running/);
});

for (const sleep of ["pause", "hibernate"] as const) {
  test(`a VM is woken from ${sleep}, and then gets its change`, async (t) => {
    const { program, deploy } = await setUp(t);
    const vm = await deploy({ cores: 1 });
    vm[sleep]();
    await program.edit("web", { cores: 2 }).up();
    assert.deepEqual([vm.power, vm.running?.cores, vm.count("stop")], ["running", "2", 0]);
  });
}

test("a guest that is still booting is asked again, and not forced", async (t) => {
  const { program, deploy } = await setUp(t, { virtual: true, guests: { bootTime: 8000 } });
  const vm = await deploy({ cores: 1 });
  await program.edit("web", { cores: 2 }).up();
  assert.deepEqual([vm.running?.cores, vm.count("shutdown"), vm.count("stop")], ["2", 1, 0]);
});

test("a deaf guest is forced off past the shutdown task, or left running if that is forbidden", async (t) => {
  const { program, deploy } = await setUp(t, { virtual: true, guests: { deaf: true } });
  const vm = await deploy({ cores: 1, shutdown: { timeout: "5s", force: false } });
  await program.edit("web", { cores: 2 }).up({ expectFailure: true });
  assert.deepEqual([vm.running?.cores, vm.pending, vm.stops], ["1", {}, 0]);
  const { messages } = await program.edit("web", { shutdown: { timeout: "5s" } }).up();
  assert.match(messages, /forced off/);
  assert.equal(vm.running?.cores, "2");
});

test("the lock that 9.2 holds for 30 seconds after a quick restart is waited out", async (t) => {
  const { sim, program, deploy } = await setUp(t, { virtual: true, timings: { lockTimeout: 10_000 } });
  const vm = await deploy({ cores: 1 });
  vm.raceNextStart();
  await program.edit("web", { cores: 2 }).up();
  assert.ok(sim.requests.some(({ reason }) => reason?.includes("can't lock file")));
  await program.assertSettled();
});

test("a backup's lock is waited out", async (t) => {
  const { sim, program, deploy } = await setUp(t, { virtual: true });
  const vm = await deploy({ cores: 1 });
  vm.lock("backup");
  sim.faults.before({ path: "/pending", nth: 8 }, () => vm.unlock());
  await program.edit("web", { cores: 2 }).up();
  assert.equal(vm.running?.cores, "2");
});

test("a VM that is off counts as off while a backup reads it", async (t) => {
  const { program, deploy } = await setUp(t, { virtual: true });
  const vm = await deploy({ power: "stopped" });
  vm.beginBackup();
  await program.assertSettled();
  const { messages } = await program.edit("web", { cores: 2, power: "unmanaged" }).preview();
  assert.match(messages, /Ends stopped/);
});

for (const minutes of [25, 120]) {
  test(`a backup that begins while the VM is off, and takes ${minutes} minutes, doesn't leave it off`, async (t) => {
    const { sim, clock, program, deploy } = await setUp(t, { virtual: true });
    const vm = await deploy({ cores: 1 });
    const until = clock!.now() + minutes * MINUTE;
    let endBackup = () => {};
    const isOff = () => vm.power === "stopped" && vm.count("shutdown") > 0;
    sim.faults.before({ when: isOff }, () => (endBackup = vm.beginBackup()));
    sim.faults.before({ when: () => clock!.now() > until }, () => endBackup());
    // Time passes quickly while the VM is locked.
    sim.faults.before({ when: () => Boolean(vm.config.lock), times: Infinity }, () => clock!.skip(MINUTE / 2));
    await program.edit("web", { cores: 2 }).up({ expectFailure: minutes > 30 });
    endBackup();
    assert.deepEqual([vm.power, vm.starts], ["running", 2]);
  });
}

test("PowerState drives a VM that it doesn't own, and leaves its config as it was", async (t) => {
  const { sim, program, hypervisor } = await setUp(t);
  const vm = sim.addVm({ name: "legacy", running: true });
  const before = vm.config;
  program.power("legacy", { hypervisor, vm: "legacy", state: "stopped" });
  await program.up();
  assert.equal(vm.power, "stopped");
  await program.edit("legacy", { state: "running" }).up();
  assert.deepEqual([vm.power, vm.config], ["running", before]);
});
