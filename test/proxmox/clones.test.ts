import assert from "node:assert/strict";
import { test } from "node:test";
import { Program } from "../support/program";
import { CLUSTER, names, onBothVersions, setUp, strays, watchWrites } from "./setup";

const FILES = { storages: [{ name: "files", type: "dir" as const, content: ["images", "iso", "import"] }] };

test("a clone is linked where it can be, full on request, and keeps its source's notes", async (t) => {
  const { sim, program, declare } = await setUp(t, FILES);
  sim.vm("template").edit({ description: "Built on Monday" });
  declare({}, "linked");
  declare({ clone: "full", proxmox: { vmId: 555 } }, "full");
  await program.up();
  assert.equal(sim.vm("linked").volumes.scsi0?.base, sim.vm("template").volumes.scsi0?.volid);
  assert.deepEqual([sim.vm(555).name, sim.vm(555).volumes.scsi0?.base], ["full", undefined]);
  assert.match(sim.vm("full").config.description!, /^Built on Monday\n\n<!-- steadyvm:\S+ -->$/);
});

test("twenty clones from two stacks give twenty VMs", async (t) => {
  const { sim, hypervisor } = await setUp(t);
  const stacks = ["a", "b"].map((stack) => {
    const program = new Program({ stack });
    for (let n = 0; n < 10; n++) program.vm(stack + n, { hypervisor, source: "template", power: "stopped" });
    return program;
  });
  await Promise.all(stacks.map((program) => program.up()));
  assert.equal(sim.vms().length, 21);
  for (const program of stacks) {
    for (const name of program.declared.keys()) assert.equal(program.outputs(name).vmId, String(sim.vm(name).vmid));
  }

  const from = sim.requests.length;
  await stacks[0]!.assertSettled();
  assert.ok(sim.requests.length - from <= 3 * 10, `${sim.requests.length - from} requests`);
});

test("the loser of an id takes another, and leaves the winner alone", async (t) => {
  const { sim, deploy } = await setUp(t);
  sim.faults.before({ path: "/clone" }, ({ params }) => sim.addVm({ name: "rival", vmid: Number(params.newid) }));
  const vm = await deploy();
  assert.notEqual(vm.vmid, sim.vm("rival").vmid);
  assert.deepEqual([sim.vm("rival").config.description, sim.vm("rival").starts], [undefined, 0]);
});

test("five clones finish in one run, though the storage's lock times out", async (t) => {
  const { sim, program, declare } = await setUp(t, { timings: { lockTimeout: 30 } });
  const release = sim.holdStorageLock(sim.storage);
  sim.faults.before({ path: "/clone", nth: 9 }, release);
  for (let n = 0; n < 5; n++) declare({ power: "stopped" }, `vm${n}`);
  await program.up();
  assert.ok(sim.tasks().some(({ exitstatus }) => exitstatus?.includes("got timeout")));
  assert.deepEqual([sim.vms().length, strays(sim)], [6, []]);
});

onBothVersions("a clone that is still copying when its run dies is found again", async (t, version) => {
  const { sim, program, hypervisor, clock } = await setUp(t, { version, virtual: true, timings: { copy: 20_000 } });
  const args = { hypervisor, source: "template", clone: "full" };
  program.vm("web", args);
  const successor = new Program({ clock });
  successor.vm("web", args);
  // The first run never hears of its clone, and does nothing more until the second is done.
  let second: Promise<unknown> | undefined;
  sim.faults.after({ path: "/clone" }, async () => {
    program.current.alive = false;
    await (second = successor.up());
  });
  await program.up({ expectFailure: true });
  await second;
  assert.deepEqual([names(sim), sim.vm("web").power], [["template", "web"], "running"]);
  assert.equal(sim.tasks().filter(({ type }) => type === "qmclone").length, 1);
});

test("a clone or a new disk whose reply is lost is made once", async (t) => {
  const { sim, deploy } = await setUp(t, { timings: { allocate: 20 } });
  const lost = [
    sim.faults.loseReply({ path: "/clone" }),
    sim.faults.loseReply({ method: "POST", path: "/config" }, 596),
    sim.faults.loseReply({ path: "/resize" }),
  ];
  const vm = await deploy({ disks: { boot: { size: "9GiB" }, data: { size: "1536MiB" } } });
  assert.deepEqual(
    lost.map(({ hits }) => hits),
    [1, 1, 1],
  );
  assert.deepEqual([names(sim), strays(sim)], [["template", "web"], []]);
  assert.deepEqual([vm.volumes.scsi0?.size, vm.volumes.scsi1?.size], [9 * 2 ** 30, 1536 * 2 ** 20]);
});

test("preview refuses what would fail, names the argument, and writes nothing", async (t) => {
  const { sim, program, declare } = await setUp(t);
  const writes = watchWrites(sim);
  const cases: [object, RegExp][] = [
    [{ disks: { boot: { size: "4GiB" } } }, /disks.boot.size: 4 ?GiB is less than the source's 8 ?GiB/],
    [{ source: "tempalte" }, /source: "tempalte" is no VM's name.*templates are template/],
    [{ name: "web_1" }, /name: must be a DNS name/],
    [{ node: "pve9" }, /node: there is no node "pve9"/],
    [{ storage: "local" }, /storage: pve1 has no storage "local" that takes disks.*local-lvm/],
    [{ nics: [{ network: "vmbr7" }] }, /nics\[0\].network: pve1 has no bridge "vmbr7".*vmbr0/],
    [{ cores: 65 }, /cores: 65 is more than the 64 CPUs/],
    [{ cores: 3, proxmox: { sockets: 2 } }, /3 cores can't be spread over 2 sockets/],
    [{ tags: ["a b"] }, /tags: "a b" can't be a Proxmox tag/],
    [{ proxmox: { pool: "lab" } }, /proxmox.pool: there is no pool "lab"/],
    [{ proxmox: { vmId: 9000 } }, /proxmox.vmId: 9000 is taken/],
    [{ proxmox: { args: "-no-hpet" } }, /proxmox.args: only root@pam with its password.*on the template/],
    [{ proxmox: { config: { hostpci0: "01:00" } } }, /hostpci0: only root@pam.*mapping/],
    [{ proxmox: { config: { memory: 2048 } } }, /proxmox.config.memory: has an argument of its own/],
    [{ proxmox: { config: { delete: "scsi0" } } }, /proxmox.config.delete: is no setting/],
    [{ disks: { data: { size: "1GiB", bus: "ide", slot: 2 } } }, /ide2 holds a CD drive/],
    [{ disks: { data: { size: "1GiB", proxmox: { format: "qcow2" } } } }, /local-lvm can't hold qcow2/],
  ];
  for (const [args, message] of cases) {
    declare(args);
    assert.match(await program.refusal(), message);
  }
  assert.deepEqual(writes(), []);
});

test("a clone reaches another node from local storage, and from shared storage stays linked", async (t) => {
  const { sim, program, declare } = await setUp(t, CLUSTER);
  sim.addVm({ name: "common", template: true, storage: "shared" });
  declare({ node: "pve2", clone: "linked" }, "local");
  assert.match(await program.refusal(), /can't be "linked", because template is on storage that pve2 doesn't share/);
  declare({ node: "pve2" }, "local");
  declare({ node: "pve2", source: "common" }, "linked");
  sim.faults.loseReply({ path: "/migrate" });
  await program.up();
  for (const name of ["local", "linked"])
    assert.deepEqual([sim.vm(name).node, sim.vm(name).power], ["pve2", "running"]);
  assert.ok(sim.vm("linked").volumes.scsi0?.base);
  assert.deepEqual(strays(sim), []);
  await program.assertSettled();
});

test("a VM that was moved is followed, and a new node migrates it live", async (t) => {
  const { program, deploy } = await setUp(t, { nodes: ["pve1", "pve2", "pve3"] });
  const vm = await deploy({ node: "pve1", cloudInit: { user: "ops" } });
  vm.migrate("pve2");
  await program.refresh();
  await program.assertSettled();
  await program.edit("web", { node: "pve3" }).up();
  assert.deepEqual([vm.node, vm.power, vm.starts, vm.volumes.ide2?.kind], ["pve3", "running", 1, "iso"]);
});

test("a seed on local storage is ejected for a move, and put back if the move fails", async (t) => {
  const storages = [{ name: "files", type: "dir" as const, content: ["images", "iso"] }];
  const { sim, program, deploy } = await setUp(t, { ...CLUSTER, storages });
  const vm = await deploy({ clone: "full", cloudInit: { user: "ops" } });
  const failing = sim.faults.failTask({ path: "/migrate" }, "migration aborted");
  await program.edit("web", { node: "pve2" }).up({ expectFailure: true });
  assert.deepEqual([failing.hits, vm.node, vm.volumes.ide2?.kind], [1, "pve1", "iso"]);
  assert.match((await program.up()).messages, /seed was on pve1 alone, and was ejected/);
  assert.deepEqual([vm.node, strays(sim)], ["pve2", []]);
  await program.assertSettled();
});

onBothVersions("a VM under HA restarts, rolls back, moves and is destroyed", async (t, version) => {
  const { sim, program, deploy } = await setUp(t, { ...CLUSTER, version, storage: "shared" });
  const vm = await deploy({ cores: 1, memory: "1GiB" });
  vm.manageWithHa();
  await program.edit("web", { cores: 2 }).up();
  assert.deepEqual([vm.running?.cores, vm.ha, vm.starts], ["2", { requested: "started", state: "started" }, 2]);

  const { error } = await program.edit("web", { memory: "1TiB" }).up({ expectFailure: true });
  assert.match(error, /Cannot allocate memory.*running on its old settings/);
  assert.deepEqual([vm.running?.memory, vm.ha?.requested], ["1024", "started"]);

  await program.edit("web", { memory: "1GiB", node: "pve2" }).up();
  assert.deepEqual([vm.node, vm.power], ["pve2", "running"]);
  await program.destroy();
  assert.deepEqual(names(sim), ["template"]);
});
