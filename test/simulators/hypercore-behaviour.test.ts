// The awkward parts of the HyperCore simulator, seen by a bare client. A driver's tests are worth little without them.
import assert from "node:assert/strict";
import { test } from "node:test";
import { hypercoreBehaviours } from "../../provider/testing";
import { base64, binary, GENERIC_500, GiB, givenCluster } from "./hypercore-client";

test("the presets disagree on everything that the vendor leaves open", () => {
  const { lenient, strict } = hypercoreBehaviours;
  assert.deepEqual(
    Object.entries(lenient).filter(([key, value]) => Reflect.get(strict, key) === value),
    [],
  );
});

test("a write that overlaps a task gets the generic 500, on the same VM or on any", async (t) => {
  for (const [preset, elsewhere] of [
    ["lenient", 200],
    ["strict", 500],
  ] as const) {
    const { sim, send } = await givenCluster(t, { preset });
    const patch = (name: string) => send(`PATCH /VirDomain/${sim.vm(name).uuid}`, { tags: "x" });
    sim.addVm({ name: "other" });
    assert.equal((await patch("template")).status, 200);
    assert.deepEqual((await patch("template")).data, GENERIC_500);
    assert.equal((await patch("other")).status, elsewhere);
  }
});

test("a tag that has expired reads as nothing, or as UNINITIALIZED", async (t) => {
  for (const [preset, states] of [
    ["lenient", []],
    ["strict", ["UNINITIALIZED"]],
  ] as const) {
    const { sim, write, get, pass } = await givenCluster(t, { preset });
    const { task } = await write(`PATCH /VirDomain/${sim.vm("template").uuid}`, { tags: "x" });
    pass(25 * 3600);
    assert.deepEqual(
      (await get(`/TaskTag/${task.taskTag}`)).map(({ state }: any) => state),
      states,
    );
  }
});

test("errors come as JSON, as plain text and as a page", async (t) => {
  const { sim, send } = await givenCluster(t);
  const { uuid } = sim.vm("template");
  const json = await send("POST /VirDomain/action", [{ virDomainUUID: uuid, actionType: "SHUTDOWN" }]);
  assert.deepEqual([json.status, json.data], [500, GENERIC_500]);
  const text = await send(`PATCH /VirDomain/${uuid}`, { state: "RUNNING" });
  assert.equal(text.status, 400);
  assert.match(text.data, /Property not allowed: state/);
  sim.updateNode(0, "502");
  assert.match((await send("GET /VirDomain")).data, /^<html>/);
});

test("a shutdown has no task, is missed by a guest that is booting, and takes its time", async (t) => {
  const { sim, act, shown, pass } = await givenCluster(t);
  const vm = sim.addVm({ name: "web", running: true });
  assert.equal(await act(vm, "SHUTDOWN"), "no task");
  pass(60);
  const { state, desiredDisposition } = await shown(vm);
  assert.deepEqual([state, desiredDisposition], ["RUNNING", "SHUTOFF"]);

  await act(vm, "SHUTDOWN");
  assert.equal(vm.state, "SHUTDOWN");
  assert.equal(await act(vm, "STOP"), "ERROR");
  assert.equal(vm.state, "SHUTOFF");
});

test("a start can complete and leave the VM off", async (t) => {
  const { sim, act, shown } = await givenCluster(t, { preset: "strict", nodeMemory: GiB });
  const vm = sim.addVm({ name: "big", mem: 2 * GiB });
  assert.equal(await act(vm, "START"), "COMPLETE");
  const { state, desiredDisposition } = await shown(vm);
  assert.deepEqual([state, desiredDisposition], ["SHUTOFF", "RUNNING"]);
});

test("CPUs given to a running VM show at once but wait for a cold start, or are refused", async (t) => {
  for (const [preset, expected] of [
    ["lenient", ["COMPLETE", 2, 1]],
    ["strict", [500, 1, 1]],
  ] as const) {
    const { booted, outcome, shown } = await givenCluster(t, { preset });
    const vm = booted();
    const result = await outcome(`PATCH /VirDomain/${vm.uuid}`, { numVCPU: 2 });
    assert.deepEqual([result, (await shown(vm)).numVCPU, vm.running?.numVCPU], expected);
  }
});

test("deleting a disk that is in use is accepted, and fails in its task", async (t) => {
  const { booted, write } = await givenCluster(t, { preset: "strict" });
  const vm = booted({ disks: [{}, {}] });
  const { outcome, task } = await write(`DELETE /VirDomainBlockDevice/${vm.stored.disks[1]!.uuid}`);
  assert.deepEqual([outcome, task.messageParameters, vm.stored.disks.length], ["ERROR", ["web"], 2]);
});

test("a clone may repeat a name, and is listed with no devices while it is made", async (t) => {
  const { sim, send, get } = await givenCluster(t);
  await send(`POST /VirDomain/${sim.vm("template").uuid}/clone`, { template: { name: "template" } });
  const listed = (await get("/VirDomain")).map(({ name, blockDevs }: any) => [name, blockDevs.length]);
  assert.deepEqual(listed, [
    ["template", 1],
    ["template", 0],
  ]);
});

test("a clone may ignore its size and lose its boot order, and then a second disk stops it booting", async (t) => {
  const { clone } = await givenCluster(t, { preset: "strict" });
  const vm = await clone({ name: "web", numVCPU: 2 });
  assert.deepEqual([vm.stored.numVCPU, vm.stored.bootDevices], [1, []]);
  vm.attachDisk();
  vm.start();
  assert.deepEqual([vm.state, vm.bootedFrom], ["RUNNING", undefined]);
});

test("cloud-init data counts only at creation, on a CD that is never rebuilt", async (t) => {
  const { clone, done } = await givenCluster(t);
  const vm = await clone({ name: "web", cloudInitData: { userData: base64("first") } });
  await done(`PATCH /VirDomain/${vm.uuid}`, { cloudInitData: { userData: base64("second") } });
  assert.equal(vm.cloudInit?.userData, "first");

  const cd = vm.stored.disks.find(({ name }) => name === `cloud-init-${vm.uuid.slice(0, 8)}.iso`)!;
  await done(`DELETE /VirDomainBlockDevice/${cd.uuid}`);
  assert.equal(vm.cloudInit, undefined);
});

test("an upload's task ends before its conversion, and until then the image can't be attached", async (t) => {
  const { sim, done, outcome, pass } = await givenCluster(t);
  const image = await done("PUT /VirtualDisk/upload?filename=os.img&filesize=4", Buffer.from("disk"), binary);
  const template = { virDomainUUID: sim.vm("template").uuid, type: "VIRTIO_DISK", capacity: 1 };
  const attach = () => outcome(`POST /VirtualDisk/${image}/attach`, { options: {}, template });
  assert.deepEqual([sim.images()[0]?.name, await attach()], ["converting-os.img", "ERROR"]);
  pass(60);
  assert.deepEqual([sim.images()[0]?.name, await attach()], ["os.img", "COMPLETE"]);
});

test("a VM that has run has an affinity, which its clone lacks", async (t) => {
  const { sim, booted, clone } = await givenCluster(t);
  const source = booted();
  const preferred = [source, await clone({ name: "copy" }, source)].map(
    (vm) => vm.stored.affinityStrategy.preferredNodeUUID,
  );
  assert.deepEqual(preferred, [sim.nodes[0]!.uuid, ""]);
});

test("a POST to an object patches it", async (t) => {
  const { sim, done } = await givenCluster(t);
  await done(`POST /VirDomain/${sim.vm("template").uuid}`, { tags: "x" });
  assert.equal(sim.vm("template").stored.tags, "x");
});

test("a new VM gets the guest tools only if it is for Windows", async (t) => {
  const { sim, done } = await givenCluster(t);
  for (const name of ["os_other", "os_windows_server_2012"]) {
    await done("POST /VirDomain", { dom: { name, operatingSystem: name }, options: {} });
  }
  assert.deepEqual(
    [sim.vm("os_other").stored.disks.length, sim.vm("os_windows_server_2012").stored.disks.length],
    [0, 1],
  );
});
