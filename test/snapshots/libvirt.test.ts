import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { renameSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { libvirtWorld } from "../histories/worlds/libvirt";
import { lab, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { upWithFault } from "../sweep/case";
import { livedIn, revertSuite, snapshotSuite } from "./suite";

snapshotSuite("real libvirt", libvirtWorld, needs("libvirt"));
revertSuite("real libvirt", libvirtWorld, needs("libvirt"));

test(
  "libvirt's preview refuses a VM that can't be snapshotted, and says what would help",
  needs("libvirt"),
  async (t) => {
    const { program, images } = await livedIn(t, libvirtWorld);
    const data = { size: "1GiB" };
    program.edit("web", { disks: { data, logs: { size: "8MiB", libvirt: { format: "raw" } } } });
    assert.match(await program.refusal(), /snapshot: libvirt snapshots only qcow2 disks, and vdc is raw/);

    await virsh("checkpoint-create-as", "web", "backup");
    await program.edit("web", { disks: { data } }).assertSettled();
    assert.match(await program.edit("web", { source: images.B }).refusal(), /snapshot: .*Delete the VM's checkpoints/);
  },
);

test("pruning takes a snapshot out of the disks that stay, while the VM runs", needs("libvirt"), async (t) => {
  const cloudInit = (user: string) => ({ user, onChange: "reimage" });
  const { program, vm } = await livedIn(t, libvirtWorld, { cloudInit: cloudInit("ann"), snapshot: { keep: 1 } });
  for (const user of ["bob", "eve"]) await program.edit("web", { cloudInit: cloudInit(user) }).up();
  const inside = execFileSync("qemu-img", ["snapshot", "-U", "-l", vm().disks[1].place], { encoding: "utf8" });
  assert.deepEqual(inside.match(/steadyvm-\d/g), ["steadyvm-2"]);
});

test("a restore that could not finish, or not start, is refused with nothing changed", needs("libvirt"), async (t) => {
  const nics = [{ network: lab.secondNetwork }];
  const { program, images, vm, disks, write, restore } = await livedIn(t, libvirtWorld, { nics });
  const [oldBoot] = vm().disks;
  await program.edit("web", { source: images.B, nics: [{ network: lab.network }] }).up();
  await write(3, 4);

  await virsh("net-destroy", lab.secondNetwork);
  const { error } = await restore("steadyvm-1", true).finally(() => virsh("net-start", lab.secondNetwork));
  assert.match(error, /can't go back to that snapshot: .*lab2.*is running, and was not changed/);

  execFileSync("qemu-img", ["convert", "-O", "qcow2", oldBoot.place, `${oldBoot.place}.new`]);
  renameSync(`${oldBoot.place}.new`, oldBoot.place);
  assert.match((await restore("steadyvm-1", true)).error, /no longer holds the snapshot/);
  assert.deepEqual([disks(), vm().running], [["boot B 3", "data 4"], true]);
});

test("a restore after virsh's own revert leaves the VM off, and forgets no disk", needs("libvirt"), async (t) => {
  const { program, images, vm, disks, write, restore, assertLeavesNothing } = await livedIn(t, libvirtWorld);
  await program.edit("web", { source: images.B }).up();
  await program.edit("web", { disks: { data: { size: "1GiB" }, logs: { size: "2GiB" } } }).up();
  await write(3, 4, 5);
  await virsh("snapshot-revert", "web", "steadyvm-1", "--force");
  assert.doesNotMatch((await restore("steadyvm-1")).messages, /unfinished/);
  assert.equal(vm().running, false);
  await program.edit("web", { source: images.A }).up();
  assert.deepEqual(disks().sort(), ["boot A 1", "data 2", "logs 5"]);
  await assertLeavesNothing();
});

const takeInside = (file: string, name: string) => execFileSync("qemu-img", ["snapshot", "-c", name, file]);

test("a snapshot that a disk holds from an earlier life is not the one restored", needs("libvirt"), async (t) => {
  const { program, images, vm, disks, write, restore, snapshots } = await livedIn(t, libvirtWorld);
  await virsh("destroy", "web");
  takeInside(vm().disks[1].place, "steadyvm-1");
  await virsh("start", "web");
  await write(3, 4);

  assert.match((await program.edit("web", { source: images.B }).preview()).messages, /snapshot "steadyvm-2"/);
  await program.up();
  assert.deepEqual(await snapshots(), ["steadyvm-2"]);
  await write(5, 6);
  await restore("steadyvm-2");
  assert.deepEqual(disks(), ["boot A 3", "data 4"]);
});

test("beside a disk in no pool, snapshots get numbers that other VMs don't use", needs("libvirt"), async (t) => {
  const { program, images, restore, snapshots } = await livedIn(t, libvirtWorld);
  const file = path.join(lab.dir, "outside.qcow2");
  const io = (command: string) => execFileSync("qemu-io", ["-c", command, file]);
  execFileSync("qemu-img", ["create", "-f", "qcow2", file, "8M"]);
  takeInside(file, "steadyvm-1");
  io("write -P 7 0 512");
  await virsh("attach-disk", "web", file, "vdc", "--subdriver", "qcow2", "--persistent");

  await program.edit("web", { source: images.B }).up();
  const [name] = await snapshots();
  assert.match(name, /^steadyvm-\d+001$/);
  await restore(name);
  await virsh("destroy", "web");
  assert.doesNotMatch(io("read -P 7 0 512").toString(), /verification failed/);
});

test("a restore is refused while a disk holds two snapshots of that name", needs("libvirt"), async (t) => {
  const { program, images, vm, disks, write, restore } = await livedIn(t, libvirtWorld);
  await program.edit("web", { source: images.B }).up();
  await write(3, 4);
  await virsh("destroy", "web");
  const file = vm().disks[1].place;
  takeInside(file, "steadyvm-1");

  const { error } = await restore("steadyvm-1", true);
  const [command, ...args] = /`(qemu-img .*) FILE`/.exec(error)![1].split(" ");
  assert.deepEqual(disks(), ["boot B 3", "data 4"]);
  execFileSync(command, [...args, file]);
  await restore("steadyvm-1");
  assert.deepEqual(disks(), ["boot A 1", "data 4"], "the newer of the two is left");
});

test("a snapshot with memory is restored after a live resize, and a kill", needs("libvirt"), async (t) => {
  const headroom = { maxCores: 4, maxMemory: "1GiB" };
  const { world, program, vm, disks, write, restore, snapshots } = await livedIn(t, libvirtWorld, headroom);
  await program.edit("web", { cores: 2, memory: "256MiB" }).up();
  await program.edit("web", { cores: 3, disks: {}, deleteDisks: "data" }).up();
  assert.match(await virsh("snapshot-dumpxml", "web", "steadyvm-1"), /<state>running/);
  await write(3);

  const strike = { label: "createSnapshot", nth: 2, fault: "die before" };
  await upWithFault(world.site, program, strike, "web", () => restore("steadyvm-1", true));
  await world.site.settle();
  assert.deepEqual(await snapshots(), ["steadyvm-1.spare"]);

  await restore("steadyvm-1");
  assert.deepEqual([disks(), vm().cores, vm().running], [["boot A 1", "data 2"], 2, true]);
  assert.deepEqual(await snapshots(), ["steadyvm-1"]);
  await program.edit("web", { cores: 2, disks: { data: { size: "1GiB" } }, deleteDisks: undefined }).assertSettled();
});

test("an old boot disk that is attached by hand is neither erased nor forecast to be", needs("libvirt"), async (t) => {
  const { program, images, vm, disks } = await livedIn(t, libvirtWorld, { snapshot: { keep: 1 } });
  const [old] = vm().disks;
  await program.edit("web", { source: images.B }).up();
  await virsh("attach-disk", "web", old.place, "vdd", "--subdriver", "qcow2", "--persistent");
  assert.doesNotMatch((await program.edit("web", { source: images.C }).preview()).messages, /will delete disk/);
  await program.up();
  assert.ok(disks().includes("boot A 1"));
  await program.assertSettled();
});

test("going back to a boot disk that is gone is refused in preview", needs("libvirt"), async (t) => {
  const { world, program, images, vm, disks } = await livedIn(t, libvirtWorld, { snapshot: undefined });
  const [old] = vm().disks;
  program.edit("web", { source: images.B });
  const label = () => disks().includes("boot B") && vm().running;
  await upWithFault(world.site, program, { label, nth: 1, fault: "die before" }, "web");
  await world.site.settle();
  await virsh("vol-delete", old.place);

  assert.match(await program.edit("web", { source: images.A }).refusal(), /the old one, \S+, is gone/);
  await program.edit("web", { source: images.B }).up();
  assert.deepEqual([disks(), vm().running], [["boot B", "data 2"], true]);
});
