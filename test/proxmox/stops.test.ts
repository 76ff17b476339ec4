// A running VM lives on without much that its next start needs.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { SECOND } from "../../provider/time";
import { CLUSTER, followAdvice, setUp } from "./setup";

const storages = () => [
  { name: "local", type: "dir" as const, content: ["iso", "import", "snippets"] },
  { name: "local-lvm", type: "lvmthin" as const },
  { name: "second", type: "lvmthin" as const },
];

async function running(t: TestContext, args = {}) {
  const scene = await setUp(t, { ...CLUSTER, storages: storages(), virtual: true });
  const vm = await scene.deploy({ cores: 1, ...args });
  const refusalOf = async (edit: object) => {
    const { error } = await scene.program.edit("web", edit).up({ expectFailure: true });
    assert.deepEqual([vm.stops, await scene.program.refusal()], [0, error]);
    return error;
  };
  return { ...scene, vm, refusalOf };
}

test("a VM isn't stopped while its storage no longer takes what it holds, and the advice mends that", async (t) => {
  const { sim, program, vm, refusalOf } = await running(t, { cloudInit: { user: "ops" } });
  await sim.api("PUT", "/storage/local", { content: "import,snippets" });
  await followAdvice(sim, await refusalOf({ cores: 2 }));
  await program.up();
  assert.equal(vm.running?.cores, "2");
});

test("a VM isn't stopped while the storage of its disk or its cloud-init drive is disabled", async (t) => {
  const { sim, program, refusalOf } = await running(t);
  await program.edit("web", { disks: { boot: { storage: "second" } } }).up();
  for (const storage of ["second", "local-lvm"]) {
    await sim.api("PUT", `/storage/${storage}`, { disable: 1 });
    assert.match(await refusalOf({ cores: 2 }), new RegExp(`the storage "${storage}", .* is not enabled`));
    await sim.api("PUT", `/storage/${storage}`, { disable: 0 });
  }
});

test("a VM isn't stopped while a snippet that its start reads is missing", async (t) => {
  const { sim, program, vm, refusalOf } = await running(t);
  vm.edit({ cicustom: "user=local:snippets/user.yaml", hookscript: "local:snippets/hook.sh" });
  for (const file of ["local:snippets/user.yaml", "local:snippets/hook.sh"]) {
    assert.match(await refusalOf({ cores: 2 }), new RegExp(`not stopped: ${file} is missing`));
    sim.addFile(file, Buffer.from("#"));
  }
  await program.up();
  assert.equal(vm.running?.cores, "2");
});

test("a VM isn't stopped to change a NIC whose bridge has gone", async (t) => {
  const { sim, refusalOf } = await running(t, { nics: [{ network: "vmbr0" }] });
  sim["cluster"].node("pve1").bridges = ["vmbr9"];
  assert.match(await refusalOf({ nics: [{ network: "vmbr0", model: "e1000" }] }), /has no bridge "vmbr0"/);
});

test("a VM isn't moved and stopped if its new node lacks its machine version", async (t) => {
  const { vm, refusalOf } = await running(t, { clone: "full" });
  vm.edit({ machine: "pc-q35-99.0" });
  assert.match(await refusalOf({ cores: 2, node: "pve2" }), /not stopped: pve2 runs machine versions up to/);
});

test("a storage that is disabled for 30 seconds while the VM is off is waited for", async (t) => {
  const { sim, clock, program, vm } = await running(t);
  const disable = (flag: number) => sim.api("PUT", "/storage/local-lvm", { disable: flag });
  sim.faults.before({ path: "/status/start" }, async () => {
    await disable(1);
    void clock!.sleep(30 * SECOND).then(() => disable(0));
  });
  await program.edit("web", { cores: 2 }).up();
  assert.deepEqual([vm.running?.cores, vm.count("failed-start") > 0], ["2", true]);
});

test("an empty drive and a disk of the host are on no storage, and keep no VM from restarting", async (t) => {
  const { program, vm } = await running(t);
  vm.edit({ ide0: "none,media=cdrom", scsi5: "/dev/disk/by-id/ata-disk,size=1G" });
  await program.edit("web", { cores: 2 }).up();
  assert.equal(vm.running?.cores, "2");
});

test("a VM isn't stopped for a restore to a snapshot that could not start", async (t) => {
  const { sim, program, hypervisor, vm } = await running(t, { snapshot: { before: "restart" } });
  const hook = "local:snippets/hook.sh";
  vm.edit({ hookscript: hook });
  sim.addFile(hook, Buffer.from("#"));
  await program.edit("web", { cores: 2 }).up();
  vm.edit({ hookscript: null });
  await sim.api("DELETE", `/nodes/pve1/storage/local/content/${hook}`);
  const { error } = await program.restore(hypervisor, "web", "steadyvm-1", { expectFailure: true });
  assert.match(error, /not stopped: local:snippets\/hook.sh is missing/);
  assert.deepEqual([vm.power, vm.stops], ["running", 1]);
});

test("a protected VM whose new drive stops the boot is said to be off, and runs once protection is lifted", async (t) => {
  const { sim, program, vm } = await running(t, { proxmox: { protection: true } });
  sim.faults.before({ path: "/status/start" }, () => sim.api("PUT", "/storage/second", { disable: 1 }));
  const disks = { data: { size: "1GiB", bus: "sata", storage: "second" } };
  const { error } = await program.edit("web", { disks }).up({ expectFailure: true });
  assert.match(error, /THE VM IS STOPPED.*This could not be undone: disks.data/);
  assert.deepEqual([vm.power, vm.config.protection], ["stopped", "1"]);
  await program.edit("web", { disks: {}, proxmox: { protection: false } }).up();
  assert.deepEqual([vm.power, vm.config.sata0], ["running", undefined]);
});
