// libvirt lets anyone write to or erase any volume, so only we stand between an edit and the data.
import assert from "node:assert/strict";
import { type TestContext, test } from "node:test";
import { virsh } from "../lab/libvirt";
import { libvirtSite } from "../sites/libvirt";
import { IMAGE } from "../sites/site";
import { needs } from "../support/needs";
import { on } from "./setting";

const disks = { data: { size: "8MiB" } };

async function stoppedVm(t: TestContext, args: object) {
  const setting = await on(t, libvirtSite);
  const { site, hypervisor, program, declare } = setting;
  const source = program.image("base", { hypervisor, path: IMAGE, ...site.args.image });
  await declare({ source, cores: 1, memory: "64MiB", power: "stopped", ...args }).up();
  return setting;
}

test("dropping `template` doesn't start the base of linked clones", needs("libvirt"), async (t) => {
  const { site, hypervisor, program, facts } = await stoppedVm(t, { template: true, power: undefined });
  program.vm("clone", { hypervisor, ...site.args.vm, source: program.handle("web"), power: "stopped" });
  await program.up();
  const { error } = await program.edit("web", { template: undefined }).up({ expectFailure: "maybe" });
  assert.equal((await facts()).starts, 0);
  assert.match(error, /template: .*never started/);
});

test("a key that comes back doesn't erase the disk that was detached by hand", needs("libvirt"), async (t) => {
  const { site, program } = await stoppedVm(t, { disks });
  await virsh("detach-disk", "web", "vdb", "--config");
  await program.edit("web", { disks: {} }).up();
  const before = await site.inventory();
  const { error } = await program.edit("web", { disks }).up({ expectFailure: true });
  assert.match(error, /disks\.data: .*-data\.qcow2 exists/);
  assert.deepEqual(await site.inventory(), before);
});

test("a disk keeps its key when its VM is let go and adopted again", needs("libvirt"), async (t) => {
  const { program, declare, facts } = await stoppedVm(t, { disks, onDelete: "keep" });
  const before = await facts();
  await program.remove("web").up();
  // No host can start this, so the adoption fails, and whatever it took for new would be erased with the key.
  await declare({ adopt: "web", disks, power: "running", memory: "1000TiB" }).up({ expectFailure: true });
  await program.edit("web", { disks: {}, power: "stopped", memory: "64MiB" }).up({ expectFailure: "maybe" });
  assert.deepEqual((await facts()).disks, before.disks);
  assert.doesNotMatch((await program.edit("web", { disks }).up()).messages, /disks\.data/);
});

test("a disk under an external snapshot isn't attached a second time", needs("libvirt"), async (t) => {
  const { program } = await stoppedVm(t, { disks });
  await virsh("snapshot-create-as", "web", "nightly", "--disk-only", "--no-metadata");
  const attached = await virsh("domblklist", "web");
  await program.assertSettled();
  await program.edit("web", { description: "under a snapshot" }).up();
  assert.equal(await virsh("domblklist", "web"), attached);
});
