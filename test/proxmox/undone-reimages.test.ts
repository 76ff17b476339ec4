// The disk of a reimage that was undone, while a snapshot keeps it from being erased.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { IMAGE, OTHER_IMAGE } from "../sites/site";
import { names, setUp, strays } from "./setup";

async function lived(t: TestContext, args = {}) {
  const scene = await setUp(t, { virtual: true });
  const { sim, program } = scene;
  sim.addVm({ name: "next", template: true });
  const vm = await scene.deploy(args);
  const write = (params: Record<string, string>) => sim.api("POST", `/nodes/pve1/qemu/${vm.vmid}/config`, params);
  const exists = ({ identity }: { identity: string }) => sim.volumes().some((each) => each.identity === identity);

  /** Someone takes a snapshot with the new disk in place, and the start fails. Gives that disk. */
  const undoUnder = async (snapshot: string) => {
    let made = vm.volumes.scsi0!;
    sim.faults.before({ path: "/status/start" }, () => {
      made = vm.volumes.scsi0!;
      vm.takeSnapshot(snapshot);
    });
    vm.failNextStart();
    await program.edit("web", { source: "next" }).up({ expectFailure: true });
    await program.edit("web", { source: sim.template }).up();
    assert.deepEqual([made.content, exists(made), vm.power], ["os:next", true, "running"]);
    return made;
  };

  /** Someone makes a disk later on, and detaches it. It gets the name and the size of one that has gone. */
  const addNamesake = async ({ volid, size }: { volid: string; size: number }) => {
    scene.clock!.skip(60_000);
    await write({ scsi5: `local-lvm:${size / 1024 ** 3}` });
    const theirs = vm.volumes.scsi5!;
    await write({ delete: "scsi5" });
    assert.deepEqual([theirs.volid, theirs.size], [volid, size]);
    return theirs;
  };
  const eraseByHand = ({ volid }: { volid: string }) =>
    write({ delete: Object.keys(vm.config).find((key) => vm.config[key] === volid)! });
  return { ...scene, vm, exists, undoUnder, addNamesake, eraseByHand };
}

for (const end of ["up", "destroy"] as const) {
  test(`the disk of a reimage that was undone under a snapshot goes with the next ${end} after it`, async (t) => {
    const { sim, program, vm, undoUnder } = await lived(t);
    await undoUnder("monday");
    await program.assertSettled();
    vm.deleteSnapshot("monday");
    await program[end]();
    assert.deepEqual(strays(sim), []);
  });

  test(`someone's disk with the name and size of an undone reimage's outlives ${end}, with a warning`, async (t) => {
    const { program, vm, exists, undoUnder, addNamesake, eraseByHand } = await lived(t);
    const made = await undoUnder("monday");
    vm.deleteSnapshot("monday");
    await eraseByHand(made);
    const theirs = await addNamesake(made);
    const { messages } = await program[end]();
    assert.ok(exists(theirs));
    assert.ok(messages.includes(`left ${theirs.volid}`), messages);
    await program.assertSettled();
  });
}

test("the disks of two undone reimages each go once their own snapshot has", async (t) => {
  const { sim, program, vm, undoUnder } = await lived(t);
  await undoUnder("monday");
  const second = await undoUnder("tuesday");
  vm.deleteSnapshot("monday");
  await program.up();
  assert.deepEqual(strays(sim), [second.volid]);
  vm.deleteSnapshot("tuesday");
  await program.up();
  assert.deepEqual(strays(sim), []);
  assert.doesNotMatch(vm.config.description!, /steadyvm-erase/);
});

test("destroy takes the disks of two undone reimages with their snapshots", async (t) => {
  const { sim, program, undoUnder } = await lived(t);
  await undoUnder("monday");
  await undoUnder("tuesday");
  await program.destroy();
  assert.deepEqual(strays(sim), []);
});

for (const end of ["up", "destroy"] as const)
  test(`an undone reimage has no claim at ${end} on the name of the disk that it put back`, async (t) => {
    const { sim, program, vm, exists, undoUnder, addNamesake } = await lived(t);
    const first = vm.volumes.scsi0!;
    await undoUnder("monday");
    await program.edit("web", { source: "next" }).up();
    const theirs = await addNamesake(first);
    vm.deleteSnapshot("monday");
    await program[end]();
    assert.deepEqual([exists(theirs), strays(sim)], [true, [theirs.volid]]);
  });

test("going back to an undone reimage's disk by hand doesn't cost the boot disk that it displaces", async (t) => {
  const { program, vm, exists, undoUnder } = await lived(t);
  const boot = vm.volumes.scsi0!;
  await undoUnder("monday");
  vm.rollBack("monday");
  vm.start();
  await program.up();
  assert.ok(exists(boot));
});

const UNPROVEN = {
  "release 0.1.0 noted": () => "",
  "release 0.2.0 noted": (size: number) => `,size=${size}`,
  "has no ctime on its storage": () => ",generation=1",
};

for (const [which, details] of Object.entries(UNPROVEN)) {
  test(`an undone reimage's disk that ${which} stays, with one warning`, async (t) => {
    const { sim, program, vm, undoUnder } = await lived(t);
    const { volid, size } = await undoUnder("monday");
    vm.edit({ description: vm.config.description!.replace(/,generation=1,ctime=\d+/, details(size)) });
    vm.deleteSnapshot("monday");
    const { messages } = await program.up();
    assert.deepEqual(strays(sim), [volid]);
    assert.ok(messages.includes(`left ${volid}`), messages);
    assert.doesNotMatch(vm.config.description!, /steadyvm-erase/);
    await program.assertSettled();
  });
}

test("a storage that can't be listed holds up neither the rollback nor the erasing of the new disk", async (t) => {
  const { sim, program, vm } = await lived(t);
  const before = vm.volumes;
  sim.faults.before({ path: "/status/start" }, () => {
    sim.faults.refuse({ method: "GET", path: "/content", times: Infinity });
  });
  vm.failNextStart();
  await program.edit("web", { source: "next" }).up({ expectFailure: true });
  assert.deepEqual([vm.volumes, vm.power, strays(sim)], [before, "running", []]);
});

test("the marks of undone reimages count against the room in the notes", async (t) => {
  const { program, vm, undoUnder } = await lived(t);
  for (const day of ["monday", "tuesday", "wednesday", "thursday"]) await undoUnder(day);
  const notes = vm.config.description!;
  const fill = (length: number) => vm.edit({ description: `${"n".repeat(length - notes.length - 2)}\n\n${notes}` });
  fill(8190);
  const refusal = await program.edit("web", { source: "next" }).refusal();
  fill(8190 - Number(/Shorten them there by (\d+)/.exec(refusal)![1]));
  await undoUnder("friday");
  assert.equal(vm.volumes.scsi0?.content, "os:template");
});

test("a restore doesn't forget the disk of an undone reimage", async (t) => {
  const { sim, program, hypervisor, vm, undoUnder } = await lived(t, { snapshot: {} });
  await undoUnder("monday");
  await program.restore(hypervisor, "web", "steadyvm-1");
  vm.deleteSnapshot("monday");
  await program.up();
  assert.deepEqual(strays(sim), []);
});

test("a dropped image stays for the disk of an undone reimage, and goes with it", async (t) => {
  const storages = [{ name: "files", type: "dir" as const, content: ["images", "import"] }];
  const { sim, program, hypervisor } = await setUp(t, { storages, template: false, virtual: true });
  const source = program.image("old", { hypervisor, path: IMAGE });
  const next = program.image("next", { hypervisor, path: OTHER_IMAGE });
  program.vm("web", { hypervisor, source, cores: 1, memory: "1GiB", snapshot: {} });
  await program.up();
  const [vm, image] = [sim.vm("web"), program.outputs("next").name];
  sim.faults.before({ path: "/status/start" }, () => vm.takeSnapshot("monday"));
  vm.failNextStart();
  await program.edit("web", { source: next }).up({ expectFailure: true });

  await program.edit("web", { source }).remove("next").up();
  assert.ok(names(sim).includes(image));
  vm.deleteSnapshot("monday");
  await program.up();
  assert.deepEqual([names(sim).includes(image), strays(sim)], [false, []]);
});
