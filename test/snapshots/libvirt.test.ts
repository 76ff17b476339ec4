import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { libvirtWorld } from "../histories/worlds/libvirt";
import { virsh } from "../lab/libvirt";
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
