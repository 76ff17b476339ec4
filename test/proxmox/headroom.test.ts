import assert from "node:assert/strict";
import { test } from "node:test";
import { onBothVersions, setUp, watchWrites } from "./setup";

const headroom = { cores: 2, memory: "1GiB", maxCores: 8, maxMemory: "8GiB" };
const agent = { agent: true };

onBothVersions("within the headroom, cores and memory rise with no restart", async (t, version) => {
  const { program, deploy } = await setUp(t, { version });
  const vm = await deploy(headroom);
  const { messages } = await program.edit("web", { cores: 8, memory: "8GiB" }).up();
  assert.match(messages, /^will change live: cores 2 -> 8, memory 1GiB -> 8GiB/);
  assert.deepEqual([vm.running?.vcpus, vm.running?.memory, vm.starts, vm.pending], ["8", "8192", 1, {}]);
  await program.assertSettled();
});

test("headroom costs one restart, keeps the other kinds of hot-plug, and is all that the forecast names", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  sim.vm("template").edit({ hotplug: "disk" });
  const vm = await deploy({ cores: 2, memory: "1GiB" });
  const { messages } = await program.edit("web", headroom).up();
  assert.match(
    messages,
    /^will restart: maxCores unset -> 8, maxMemory unset -> 8GiB need the VM off. Ends running.$/m,
  );
  const { cores, vcpus, numa, hotplug } = vm.running!;
  assert.deepEqual([cores, vcpus, numa, hotplug, vm.starts], ["8", "2", "1", "cpu,disk,memory", 2]);
});

test("lowering, or a rise past the headroom, is one restart", async (t) => {
  const { program, deploy } = await setUp(t);
  const vm = await deploy({ ...headroom, cores: 4, maxCores: 4, memory: "2GiB" });
  await program.edit("web", { cores: 2, memory: "1GiB" }).up();
  assert.deepEqual([vm.running?.vcpus, vm.running?.cores, vm.running?.memory, vm.starts], ["2", "4", "1024", 2]);
  const { messages } = await program.edit("web", { cores: 6 }).up();
  assert.match(messages, /^will restart: cores 2 -> 6.*With headroom in maxCores, the next rise needs no restart/);
  assert.deepEqual([vm.running?.vcpus, vm.running?.cores, vm.starts], ["6", "6", 3]);
  await program.assertSettled();
});

test("headroom that can't boot is taken off again, with all that it took", async (t) => {
  const { program, deploy } = await setUp(t);
  const vm = await deploy({ cores: 2, memory: "1GiB" });
  const { error } = await program
    .edit("web", { ...headroom, memory: "1009GiB", maxMemory: "2TiB" })
    .up({ expectFailure: true });
  assert.match(error, /running on its old settings/);
  const { cores, vcpus, numa, hotplug = "disk,network,usb", memory } = vm.running!;
  assert.deepEqual([cores, vcpus, numa, hotplug, memory], ["2", undefined, undefined, "disk,network,usb", "1024"]);
});

test("what Proxmox would round, or could not start, is refused in preview", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  await deploy(headroom);
  const writes = watchWrites(sim);
  assert.match(await program.edit("web", { memory: "1800MiB" }).refusal(), /memory: .*Set memory to 1536MiB or 2GiB/);
  assert.match(await program.edit("web", { memory: "1GiB", maxCores: 4096 }).refusal(), /maxCores: 4096 is more than/);
  program.edit("web", { maxCores: 7, proxmox: { sockets: 2 } });
  assert.match(await program.refusal(), /maxCores: 7 cores can't be spread over 2 sockets/);
  program.edit("web", { maxCores: 8, proxmox: { config: { numa0: "cpus=0-7,memory=1024" } } });
  assert.match(await program.refusal(), /can't start a VM that has numa0/);
  assert.deepEqual(writes(), []);
});

test("a maximum that someone has staged by hand makes a rise a restart", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  const vm = await deploy(headroom);
  await sim.api("PUT", `/nodes/${vm.node}/qemu/${vm.vmid}/config`, { cores: 3 });
  assert.match((await program.edit("web", { cores: 4 }).up()).messages, /^will restart/);
  assert.deepEqual([vm.running?.vcpus, vm.running?.cores, vm.pending], ["4", "8", {}]);
});

test("headroom works though the proxmox block is ignored", async (t) => {
  const { sim, program, hypervisor } = await setUp(t);
  program.vm("web", { hypervisor, source: sim.template, cores: 2, memory: "1GiB" }, { ignoreChanges: ["proxmox"] });
  await program.up();
  await program.edit("web", headroom).up();
  await program.edit("web", { cores: 3, memory: "2GiB" }).up();
  const { running, starts } = sim.vm("web");
  assert.deepEqual([running?.vcpus, running?.memory, starts], ["3", "2048", 2]);
});

test("a guest that leaves them offline is told to use them, also by the run after a killed one", async (t) => {
  const { sim, program, deploy, clock } = await setUp(t, { virtual: true });
  const vm = await deploy({ ...headroom, proxmox: agent });
  vm.setGuest({ leavesOffline: true });
  const onlineCpus = async () => {
    const { result } = await sim.api("GET", `/nodes/${vm.node}/qemu/${vm.vmid}/agent/get-vcpus`);
    return result.filter(({ online }) => online).length;
  };
  await clock!.sleep(60_000);
  assert.doesNotMatch((await program.edit("web", { cores: 3 }).up()).messages, /guest uses/);
  assert.equal(await onlineCpus(), 3);

  sim.faults.before({ path: "/get-vcpus" }, () => program.current.kill());
  await program.edit("web", { cores: 4 }).up({ expectFailure: true });
  assert.deepEqual([vm.running?.vcpus, await onlineCpus()], ["4", 3]);
  await program.up();
  assert.deepEqual([await onlineCpus(), vm.starts], [4, 1]);
});

test("a login that may not run programs in the guest is told what the guest lacks", async (t) => {
  const { sim, program, deploy, clock, endpoint } = await setUp(t, { virtual: true });
  const vm = await deploy({ ...headroom, proxmox: agent });
  vm.setGuest({ leavesOffline: true });
  const config = ["CPU", "Memory", "Options"].map((each) => `VM.Config.${each}`);
  sim.addRole("Resizer", ["VM.Audit", "VM.GuestAgent.Audit", "Sys.Audit", ...config]);
  sim.addUser("narrow@pve");
  sim.grant("narrow@pve", "/", "Resizer");
  await clock!.sleep(60_000);
  const hypervisor = { ...endpoint, token: sim.addToken("narrow@pve!test") };
  const { messages } = await program.edit("web", { hypervisor, cores: 4, memory: "2GiB" }).up();
  assert.match(messages, /its guest uses only 2 of 4 cores, and 1GiB of 2GiB of memory/);
});
