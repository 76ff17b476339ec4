import assert from "node:assert/strict";
import { test } from "node:test";
import { tempFile, tinyRaw } from "../images/fixtures";
import { names, setUp, strays } from "./setup";

const NO_WORKER = "got no worker upid - start worker failed";
const LIST_RACE = "Configuration file 'nodes/pve1/qemu-server/900.conf' does not exist";

test("a VM is made while another on its node is being destroyed", async (t) => {
  const { sim, deploy } = await setUp(t, { timings: { task: 20 } });
  sim.addVm({ name: "doomed", vmid: 900 });
  sim.faults.before({ method: "GET", path: "/pve1/qemu" }, () => void sim.api("DELETE", "/nodes/pve1/qemu/900"));
  assert.equal((await deploy()).power, "running");
  assert.ok(sim.requests.some(({ path, status }) => path.endsWith("/qemu") && status === 500));
});

for (const [reason, match] of [
  [LIST_RACE, { method: "GET", path: "/pve1/qemu" }],
  ["user name not set", { method: "PUT" }],
  ["user name not set", { method: "POST", path: "/token/*" }],
  ["user name not set", { path: "/upload" }],
  [NO_WORKER, { path: "/clone" }],
  [NO_WORKER, { method: "POST", path: "/pve1/qemu" }],
  [NO_WORKER, { path: "/status/start" }],
  [NO_WORKER, { method: "DELETE", path: "/qemu/*" }],
] as const) {
  test(`a whole life goes on after "${reason}" from ${Object.values(match).join(" ")}`, async (t) => {
    const { sim, program, hypervisor, declare } = await setUp(t, { virtual: true });
    const rule = sim.faults.refuse({ ...match, times: 3 }, 500, reason);
    program.token("ci", { hypervisor });
    const source = program.image("base", { hypervisor, path: tempFile(t, tinyRaw()) });
    declare({ source, cores: 1, memory: "1GiB", cloudInit: { user: "ops" } });
    await program.up();
    assert.deepEqual([sim.vms().length, sim.vm("web").starts], [3, 1]);
    await program.destroy();
    assert.deepEqual([rule.hits, names(sim), strays(sim), sim.tokens().length], [3, ["template"], [], 1]);
  });
}

test("the empty VM that a failed worker leaves is named in a warning", async (t) => {
  const { sim, program, declare } = await setUp(t, { virtual: true });
  const creation = { method: "POST", path: "/pve1/qemu" };
  sim.faults.refuse(creation, 500, NO_WORKER);
  // Proxmox writes a locked config before it starts the worker.
  sim.faults.after(creation, () => sim.addVm({ name: "empty", vmid: 100 }).lock("create"));
  declare({ source: undefined, cores: 1, memory: "1GiB", disks: { boot: { size: "1GiB" } } });
  assert.match((await program.up()).messages, /may have left an empty, locked VM 100/);
  assert.deepEqual([sim.vm("web").power, sim.vm(100).config.lock], ["running", "create"]);
});

test("a power state that we don't know is an error, and the VM is left alone", async (t) => {
  const { sim, program, deploy } = await setUp(t, { virtual: true });
  const vm = await deploy();
  vm.reportState("levitating");
  const { error } = await program.edit("web", { cores: 2 }).up({ expectFailure: true });
  assert.match(error, /VM 100 is in the state "levitating"/);
  assert.deepEqual([vm.stored.cores, sim.vm("web").stops], ["1", 0]);
});

test("a reply of the wrong shape is an error that names the call and the field", async (t) => {
  const { sim, program, declare } = await setUp(t);
  sim.faults.refuse({ path: "/pending", times: Infinity }, 200, "OK");
  declare();
  assert.match(await program.refusal(), /GET \/nodes\/pve1\/qemu\/9000\/pending .*expected array/);
});
