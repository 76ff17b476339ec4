import assert from "node:assert/strict";
import { test } from "node:test";
import { eventually, lab, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { bootedVm, idleVm, stateOf, storedXml } from "./setting";

const lib = needs("libvirt");
const headroom = { memory: "256MiB", maxCores: 3, maxMemory: "512MiB" };
const live = async () => {
  const [, cores, kib] = /CPU\(s\): +(\d+)[^]*Max memory: +(\d+)/.exec(await virsh("dominfo", "web"))!;
  return `${cores} cores, ${Number(kib) / 1024} MiB`;
};

test("cores and memory rise under a real guest, which uses them", lib, async (t) => {
  const { program, inGuest, lifecycle } = await bootedVm(t, headroom);
  const usable = async () => Number(await inGuest("awk '/MemTotal/ { print $2 }' /proc/meminfo")) / 1024;
  await eventually(() => virsh("guestvcpus", "web"));
  const before = await usable();

  const { messages } = await program.edit("web", { cores: 2, memory: "384MiB" }).up();
  assert.match(messages, /^will change live: cores 1 -> 2, memory 256MiB -> 384MiB/);
  assert.deepEqual([await inGuest("nproc"), (await usable()) - before], ["2", 128]);
  await program.edit("web", { cores: 3, memory: "512MiB" }).up();
  assert.deepEqual([await inGuest("nproc"), (await usable()) - before], ["3", 256]);
  assert.deepEqual(lifecycle.events(), []);
  await program.assertSettled();
});

test("a VM that has used up its headroom starts again, and has it back once it is lowered", lib, async (t) => {
  const { program, lifecycle } = await idleVm(t, headroom);
  await program.up();
  await program.edit("web", { cores: 3, memory: "512MiB" }).up();
  await virsh("destroy web; start web");
  assert.equal(await live(), "3 cores, 512 MiB");
  await program.assertSettled();

  assert.match((await program.edit("web", { cores: 2, memory: "384MiB" }).up()).messages, /^will restart/);
  const events = lifecycle.events().length;
  await program.edit("web", { cores: 3, memory: "512MiB" }).up();
  assert.deepEqual([await live(), lifecycle.events().length], ["3 cores, 512 MiB", events]);
});

test("past the headroom it is one restart, whose forecast says what would avoid the next", lib, async (t) => {
  const { program } = await idleVm(t, headroom);
  await program.up();
  const { messages } = await program.edit("web", { cores: 4, memory: "640MiB" }).up();
  assert.match(messages, /^will restart: .*With headroom in maxCores and maxMemory, the next rise needs no restart/);
  assert.equal(await live(), "4 cores, 640 MiB");
  await program.assertSettled();

  assert.doesNotMatch((await program.edit("web", { memory: "768MiB", maxMemory: "1GiB" }).up()).messages, /headroom/);
  assert.match((await program.edit("web", { memory: "1GiB" }).up()).messages, /^will change live/);
  assert.equal(await live(), "4 cores, 1024 MiB");
});

test("headroom that can't boot is taken off again, with its NUMA cell", lib, async (t) => {
  const { program } = await idleVm(t);
  await program.up();
  const devices = `<serial type='dev'><source path='${lab.dir}'/></serial>`;
  program.edit("web", { ...headroom, libvirt: { type: "qemu", devices } });
  assert.match((await program.up({ expectFailure: true })).error, /running on its old settings/);
  assert.deepEqual([await stateOf(), await live()], ["running", "1 cores, 128 MiB"]);
  assert.doesNotMatch(await storedXml(), /<maxMemory|<numa|current='|memoryLimit/);
});

test("maxMemory takes the place of a balloon", lib, async (t) => {
  const { program } = await idleVm(t, { memory: "256MiB", libvirt: { type: "qemu", maxMemory: "768MiB" } });
  await program.up();
  await program.edit("web", { maxMemory: "512MiB", libvirt: { type: "qemu" } }).up();
  assert.equal(await live(), "1 cores, 256 MiB");
  assert.match((await program.edit("web", { memory: "384MiB" }).up()).messages, /^will change live/);
  assert.equal(await live(), "1 cores, 384 MiB");
});

test("sizes that a guest can't bring online, and two maximums for one thing, are refused", lib, async (t) => {
  const { program } = await idleVm(t, { ...headroom, memory: "300MiB" });
  assert.match(await program.refusal(), /memory: .*Set it to 256MiB or 384MiB/);
  program.edit("web", { memory: "256MiB", libvirt: { type: "qemu", maxCores: 2 } });
  assert.match(await program.refusal(), /libvirt.maxCores: can't be combined with maxCores/);
  await program.edit("web", { maxMemory: "896GiB", libvirt: { type: "qemu", machine: "q35" } }).up();
  assert.equal(await stateOf(), "running");
  assert.match(await program.edit("web", { maxMemory: "1TiB" }).refusal(), /maxMemory: must be at most 896GiB/);
});
