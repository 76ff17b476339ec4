import assert from "node:assert/strict";
import type { HypercoreVm } from "../../provider/testing";
import { action, GiB, MiB, onBoth } from "./support";

const stops = (vm: HypercoreVm) => vm.history.flatMap((each) => ("how" in each ? each.how : []));
const events = (vm: HypercoreVm) => vm.history.map(({ event }) => event);

onBoth("a clone given two cores runs with them after one up", async ({ sim, program, web, change }) => {
  const vm = await web({ cores: 2 });
  assert.equal(vm.running?.numVCPU, 2);
  assert.equal(vm.bootedFrom, "os:template");
  assert.equal(vm.boots, 1);
  await program.assertSettled();

  assert.match(await change({ cores: 4, memory: "2GiB" }), /will restart: cores 2 -> 4, memory .* need the VM off/);
  assert.deepEqual([vm.running?.numVCPU, vm.running?.mem, vm.boots], [4, 2 * GiB, 2]);

  await program.destroy();
  assert.deepEqual(
    sim.vms().map(({ name }) => name),
    ["template"],
  );
  assert.equal(sim.vm("template").boots, 0);
  assert.deepEqual(sim.sessions(), []);
});

onBoth("while the VM is off, all settings take one write, and the record another", async ({ web, change, writes }) => {
  await web();
  await change({ cores: 2, memory: "2GiB" });
  const sent = writes().map(({ method, params }: any) => params.body[0]?.actionType ?? method);
  assert.deepEqual(sent.slice(sent.lastIndexOf("SHUTDOWN") + 1, sent.lastIndexOf("START")), ["PATCH", "PATCH"]);
});

onBoth("a failure before the stop costs no restart, and names the disk that stays", async ({ sim, program, web }) => {
  const vm = await web();
  sim.faults.failTask(
    { method: "PATCH", when: ({ params }: any) => params.body.tags === "new", times: Infinity },
    "no way",
  );
  program.edit("web", { tags: ["new"], disks: { logs: { size: "1GiB" } } });
  assert.match((await program.up({ expectFailure: true })).error, /could not be undone: disks\.logs/);
  assert.deepEqual([vm.state, vm.boots], ["RUNNING", 1]);
});

onBoth("a stopped VM that is given two cores and told to run does both at once", async ({ web, change }) => {
  const vm = await web({ power: "stopped" });
  assert.equal(vm.boots, 0);
  await change({ cores: 2, power: "running" });
  assert.deepEqual([vm.state, vm.running?.numVCPU, vm.boots], ["RUNNING", 2, 1]);
});

onBoth("an error between the shutdown and the start doesn't leave the VM off", async ({ sim, program, web }) => {
  const vm = await web();
  const rule = sim.faults.failTask({ method: "PATCH", when: ({ params }: any) => params.body.numVCPU === 2 }, "no way");
  const { error } = await program.edit("web", { cores: 2 }).up({ expectFailure: true });
  assert.equal(rule.hits, 1);
  assert.match(error, /no way.*The VM is running on its old settings/);
  assert.equal(vm.running?.numVCPU, 1);
});

onBoth(
  "memory that no node has fails at the start, and is rolled back",
  async ({ program, web }) => {
    const vm = await web();
    await program.edit("web", { memory: "64GiB" }).preview();
    const { error } = await program.up({ expectFailure: true });
    assert.match(error, /free memory.*The VM is running on its old settings/);
    assert.deepEqual([vm.running?.mem, vm.stored.mem], [512 * MiB, 512 * MiB]);
  },
  { nodeMemory: 8 * GiB },
);

onBoth("a change that a deaf guest held up is still owed on the next run", async ({ program, web }) => {
  const vm = await web({ shutdown: { timeout: "4s", force: false } });
  vm.setGuest({ deaf: true });
  assert.match((await program.edit("web", { cores: 2 }).up({ expectFailure: true })).error, /did not shut down/);
  assert.deepEqual([vm.running?.numVCPU, vm.stored.numVCPU], [1, 1]);

  vm.setGuest({ deaf: false });
  await program.up();
  assert.equal(vm.running?.numVCPU, 2);
});

onBoth("a running VM that is told to stop stops, and stays off through a change", async ({ web, change }) => {
  const vm = await web();
  assert.match(await change({ power: "stopped", cores: 2 }), /will stop/);
  assert.deepEqual([vm.state, vm.stored.numVCPU, events(vm)], ["SHUTOFF", 2, ["boot", "stop"]]);
});

onBoth("a guest that is still going down isn't taken for off", async ({ sim, web, change }) => {
  const vm = await web();
  vm.setGuest({ shutdownTime: 5000 });
  const states: string[] = [];
  sim.faults.before({ method: "PATCH", when: ({ params }: any) => params.body.numVCPU === 2 }, () =>
    states.push(vm.state),
  );
  await change({ cores: 2 });
  assert.deepEqual(states, ["SHUTOFF"]);
  assert.equal(vm.running?.numVCPU, 2);
  assert.deepEqual(stops(vm), ["graceful"]);
});

onBoth("a task that never ends is given up on", async ({ sim, program, web }) => {
  await web({ power: "stopped" });
  sim.timings.start = 1e9;
  // Slow replies mean fewer polls, which keeps the test short.
  sim.faults.latency = ({ path }) => (/TaskTag\/./.test(path) && sim.vm("web").state === "SHUTOFF" ? 4000 : 0);
  const { error } = await program.edit("web", { power: "running" }).up({ expectFailure: true });
  assert.match(error, /Gave up waiting for HyperCore .* to start the VM after 15m/);
});

onBoth("a guest that needs longer than its timeout is forced off, and restarted", async ({ program, web }) => {
  const vm = await web({ shutdown: { timeout: "3s" } });
  vm.setGuest({ shutdownTime: 20_000 });
  const { messages } = await program.edit("web", { cores: 2 }).up();
  assert.match(messages, /forced off/);
  assert.deepEqual([vm.running?.numVCPU, events(vm)], [2, ["boot", "stop", "boot"]]);
});

onBoth("a shutdown that the guest missed is asked for again", async ({ web, change }) => {
  const vm = await web();
  vm.setGuest({ missesShutdowns: 1 });
  await change({ cores: 2 });
  assert.deepEqual(events(vm), ["boot", "shutdown-ignored", "stop", "boot"]);
});

onBoth(
  "a VM that crashed or was paused is brought back, whatever it is meant to be doing",
  async ({ program, web }) => {
    const vm = await web();
    vm.crash();
    assert.match((await program.preview()).messages, /will start.*drift/);
    await program.up();
    assert.equal(vm.state, "RUNNING");

    vm.suspend();
    await program.up();
    assert.deepEqual([vm.state, vm.boots], ["RUNNING", 2]);
  },
);

onBoth("a guest gets its whole timeout, however long the request waited for its turn", async (scene) => {
  const { sim, clock, program, web } = scene;
  const vm = await web({ shutdown: { timeout: "3s" } });
  vm.setGuest({ shutdownTime: 1000 });
  const rule = sim.faults.before(action("SHUTDOWN"), () => clock.sleep(4000));
  const { messages } = await program.edit("web", { cores: 2 }).up();
  assert.equal(rule.hits, 1);
  assert.doesNotMatch(messages, /forced off/);
  assert.deepEqual(stops(vm), ["graceful"]);
});

onBoth("a start whose reply is lost is not sent again", async ({ sim, web, writes }) => {
  const rule = sim.faults.loseReply(action("START"));
  assert.equal((await web()).state, "RUNNING");
  assert.equal(rule.hits, 1);
  assert.equal(writes().filter(({ path }) => path.endsWith("/action")).length, 1);
});

onBoth("a PowerState runs, restarts and stops a VM that isn't ours, and writes nothing on it", async (scene) => {
  const { sim, program, hypervisor } = scene;
  const vm = sim.addVm({ name: "till", description: "by the door" });
  program.power("till", { hypervisor, vm: "till", state: "running", restartOn: 1 });
  await program.up();
  await program.edit("till", { restartOn: 2 }).up();
  await program.edit("till", { state: "stopped" }).up();
  assert.deepEqual(events(vm), ["boot", "stop", "boot", "stop"]);
  assert.equal(vm.stored.description, "by the door");
});
