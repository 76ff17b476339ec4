// What a run owes to a VM that an earlier run, or someone else, has left in the middle of something.
import assert from "node:assert/strict";
import { test } from "node:test";
import { SECOND } from "../../provider/time";
import { IMAGE, OTHER_IMAGE } from "../sites/site";
import { on, SIMULATORS } from "./setting";

const isShutdown = ({ label }: { label: string }) => label.endsWith("status/shutdown");

test("a change that someone else has staged, and that can't boot, doesn't leave the VM off", async (t) => {
  const { site, program, declare } = await on(t, SIMULATORS.proxmox);
  await declare({ source: site.template, cores: 1 }).up();
  const vm = site.sim.vm("web");
  const { memory } = vm.running!;
  vm.edit({ memory: 9_000_000 });
  const { messages } = await program.edit("web", { cores: 2 }).up({ expectFailure: true });
  assert.match(messages, /someone else had staged for it is undone too: memory/);
  assert.deepEqual([vm.power, vm.running?.memory, vm.running?.cores], ["running", memory, "1"]);
});

test("a guest that a backup's lock kept from hearing the request is not forced off", async (t) => {
  const { site, program, declare } = await on(t, SIMULATORS.proxmox);
  await declare({ source: site.template, cores: 1, shutdown: { timeout: "60s" } }).up();
  const vm = site.sim.vm("web");
  vm.setGuest({ shutdownTime: 20 * SECOND });
  const backUp = () => {
    vm.lock();
    const end = site.clock.now() + 55 * SECOND;
    site.strike({ label: () => site.clock.now() > end, nth: 1, before: () => vm.unlock() });
  };
  site.strike({ label: isShutdown, nth: 1, before: backUp });
  assert.doesNotMatch((await program.edit("web", { cores: 2 }).up()).messages, /forced off/);
  assert.equal(vm.running?.cores, "2");
});

test("a VM whose killed creation got as far as its start is not reimaged unforetold", async (t) => {
  const { site, program, hypervisor, declare, facts } = await on(t, SIMULATORS.proxmox);
  const image = (path: string) => program.image("base", { hypervisor, path, ...site.args.image });
  const args = { cores: 1, memory: "256MiB" };
  site.strike({ label: ({ label }) => label.endsWith("status/start"), nth: 1, after: () => program.current.kill() });
  await declare({ source: image(IMAGE), ...args }).up({ expectFailure: true });
  await site.settle();
  const { disks } = await facts();

  const source = image(OTHER_IMAGE);
  assert.match((await declare({ source, ...args }).preview()).messages, /will reimage: source/);
  program.vm("web", { hypervisor, source, ...args }, { protect: true });
  assert.match(await program.refusal(), /protect/);
  program.vm("web", { hypervisor, source, ...args }, { ignoreChanges: ["source"] });
  await program.up();
  assert.deepEqual((await facts()).disks, disks);
});

test("a VM that a killed run took down is started before it is let go", async (t) => {
  const { site, program, declare, facts } = await on(t, SIMULATORS.proxmox);
  await declare({ source: site.template, cores: 1, onDelete: "keep" }).up();
  site.strike({ label: isShutdown, nth: 1, after: () => program.current.kill() });
  await program.edit("web", { cores: 2 }).up({ expectFailure: true });
  await site.settle();
  await program.destroy();
  const { power, cores } = await facts();
  assert.deepEqual([power, cores, site.sim.vm("web").config.description], ["running", 1, undefined]);
});

test("a PowerState that is removed finishes its killed restart", async (t) => {
  const { site, program, hypervisor, facts } = await on(t, SIMULATORS.proxmox);
  await site.byHand.make("web");
  const declare = (restartOn: number) => (program.power("switch", { hypervisor, vm: "web", restartOn }), program);
  await declare(1).up();
  site.strike({ label: isShutdown, nth: 1, after: () => program.current.kill() });
  await declare(2).up({ expectFailure: true });
  await site.settle();
  await program.destroy();
  assert.deepEqual([(await facts()).power, site.sim.vm("web").config.description], ["running", undefined]);
});

test("a deleted disk that a snapshot has brought back is taken up again with its key", async (t) => {
  const { site, program, declare, facts } = await on(t, SIMULATORS.proxmox);
  const disks = { data: { size: "1GiB" } };
  await declare({ source: site.template, disks, power: "stopped" }).up();
  const [vm, before] = [site.sim.vm("web"), await facts()];
  vm.takeSnapshot("monday");
  await program.edit("web", { disks: {}, deleteDisks: ["data"] }).up();
  vm.rollBack("monday");
  vm.deleteSnapshot("monday");
  assert.doesNotMatch((await program.edit("web", { disks, deleteDisks: [] }).up()).messages, /will delete/);
  assert.deepEqual((await facts()).disks, before.disks);
  await program.assertSettled();
});

test("the autostart that a killed run turned off stays off", async (t) => {
  const { site, program, declare } = await on(t, SIMULATORS.proxmox);
  await declare({ source: site.template }).up();
  site.strike({ label: () => site.sim.vm("web").stored.onboot === "0", nth: 1, before: () => program.current.kill() });
  await program.edit("web", { power: "stopped" }).up({ expectFailure: true });
  await program.up();
  assert.equal(site.sim.vm("web").stored.onboot, "0");
});

test("notes from before a NIC changed its place don't get it removed", async (t) => {
  const { site, program, declare } = await on(t, SIMULATORS.proxmox);
  const nics = (...digits: number[]) => digits.map((digit) => ({ ...site.args.nic, mac: `52:54:00:00:00:0${digit}` }));
  await declare({ source: site.template, nics: nics(2, 1) }).up();
  const vm = site.sim.vm("web");
  const { description } = vm.config;
  await program.edit("web", { nics: nics(1) }).up();
  vm.edit({ description });
  await program.edit("web", { cores: 3 }).up();
  assert.deepEqual([vm.running?.net0?.includes("00:00:01"), vm.running?.net1], [true, undefined]);
});

test("after a killed run, the preview of a VM that is to stay off still looks up what it needs", async (t) => {
  const { site, program, declare } = await on(t, SIMULATORS.proxmox);
  await declare({ source: site.template, cores: 1 }).up();
  site.strike({ label: isShutdown, nth: 1, after: () => program.current.kill() });
  await program.edit("web", { cores: 2, power: "stopped" }).up({ expectFailure: true });
  await site.settle();
  assert.equal(site.sim.vm("web").power, "stopped");
  assert.match(await program.edit("web", { nics: [{ network: "vmbr7" }] }).refusal(), /vmbr7/);
});
