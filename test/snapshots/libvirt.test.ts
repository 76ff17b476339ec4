import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { renameSync } from "node:fs";
import { test } from "node:test";
import { libvirtWorld } from "../histories/worlds/libvirt";
import { lab, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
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
