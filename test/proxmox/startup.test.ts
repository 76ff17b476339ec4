import assert from "node:assert/strict";
import { test } from "node:test";
import { setUp } from "./setup";

test("a startup order and its delays change live, and a part that is left out stays", async (t) => {
  const { program, deploy } = await setUp(t);
  const vm = await deploy({ proxmox: { startup: { order: 0, upDelay: 30 } } });
  assert.equal(vm.config.startup, "order=0,up=30");
  await program.edit("web", { proxmox: { startup: { order: 3, downDelay: 60 } } }).up();
  assert.deepEqual([vm.config.startup, vm.starts], ["order=3,up=30,down=60", 1]);
  await program.assertSettled();
});

test("moving from the raw startup key to its argument changes nothing, and giving both is refused", async (t) => {
  const { program, deploy } = await setUp(t);
  const [config, startup] = [{ startup: "2,up=5" }, { order: 2, upDelay: 5 }];
  const vm = await deploy({ proxmox: { config } });
  const refusal = await program.edit("web", { proxmox: { config, startup } }).refusal();
  assert.match(refusal, /proxmox.config.startup: can't be combined with proxmox.startup/);
  await program.edit("web", { proxmox: { startup } }).up();
  assert.deepEqual([vm.config.startup, vm.starts], ["2,up=5", 1]);
});

test("a failed update takes back the startup order that it gave", async (t) => {
  const { program, deploy } = await setUp(t);
  const vm = await deploy();
  vm.failNextStart();
  await program.edit("web", { cores: 2, proxmox: { startup: { order: 1, upDelay: 5 } } }).up({ expectFailure: true });
  assert.deepEqual([vm.config.startup, vm.power], [undefined, "running"]);
});

test("a startup order takes Sys.Modify, and preview says so", async (t) => {
  const { sim, program, endpoint, deploy } = await setUp(t);
  sim.addUser("ci@pve");
  sim.grant("ci@pve", "/", "PVEAdmin");
  await deploy({ hypervisor: { ...endpoint, token: sim.addToken("ci@pve!test") } });
  const refusal = await program.edit("web", { proxmox: { startup: { order: 1 } } }).refusal();
  assert.match(refusal, /proxmox.startup.order: takes Sys.Modify on \/,/);
});
