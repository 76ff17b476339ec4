// Restores to a snapshot that has more memory than the VM has now.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { GiB, setUp } from "./support";

/** On nodes of 8 GiB, a VM that had 6 and has 2. A neighbour on its node takes `taken`. */
async function shrunk(t: TestContext, taken: number, { nodes = 1, args = {} } = {}) {
  const scene = await setUp(t, { nodes, nodeMemory: 8 * GiB });
  const { sim, program, hypervisor } = scene;
  const vm = await scene.web({ memory: "6GiB", snapshot: { before: "restart" }, ...args });
  await scene.change({ memory: "2GiB" });
  sim.addVm({ name: "neighbour", mem: taken * GiB, running: true });
  const restore = (expectFailure = false) => program.restore(hypervisor, "web", "steadyvm-1", { expectFailure });
  return { ...scene, vm, restore };
}

test("a restore whose old memory no longer fits is refused before the VM is stopped", async (t) => {
  const { vm, restore, writes } = await shrunk(t, 3);
  const before = writes().length;
  assert.match((await restore(true)).error, /needs 6GiB of memory, .* The VM is running, and was not changed/);
  assert.deepEqual([vm.running?.mem, writes().length], [2 * GiB, before]);

  vm.stop();
  await restore();
  assert.deepEqual([vm.running, vm.stored.mem], [undefined, 6 * GiB]);
});

test("a restore counts on the memory that its own stop frees", async (t) => {
  const { vm, restore } = await shrunk(t, 2);
  await restore();
  assert.equal(vm.running?.mem, 6 * GiB);
});

test("a restore counts on another node's memory, unless the VM is pinned to its own", async (t) => {
  const free = await shrunk(t, 3, { nodes: 2 });
  await free.restore();
  assert.equal(free.vm.running?.mem, 6 * GiB);

  const args = { hypercore: { affinity: { strict: true, preferredNode: "192.0.2.1" } } };
  const pinned = await shrunk(t, 3, { nodes: 2, args });
  assert.match((await pinned.restore(true)).error, /needs 6GiB of memory/);
  assert.equal(pinned.vm.running?.mem, 2 * GiB);
});
