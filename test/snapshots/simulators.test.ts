import assert from "node:assert/strict";
import { test } from "node:test";
import type { ProxmoxOptions } from "../../provider/testing";
import { declareWeb, factsOf } from "../contract/setting";
import { hypercoreWorld } from "../histories/worlds/hypercore";
import { proxmoxWorld } from "../histories/worlds/proxmox";
import { proxmoxSite } from "../sites/proxmox";
import { revertSuite, snapshotSuite } from "./suite";

snapshotSuite("Proxmox", () => proxmoxWorld("9.2", true));
revertSuite("Proxmox", () => proxmoxWorld("9.2", true));
snapshotSuite("HyperCore", () => hypercoreWorld("strict", true));

test("Proxmox's preview refuses a VM that can't be snapshotted, and says what would help", async (t) => {
  const site = await proxmoxSite("9.2", {
    storages: [{ name: "local", type: "dir", content: ["images", "iso", "import"] }],
  });
  t.after(() => site.close());
  const { program } = declareWeb(site, { snapshot: {} });
  await program.remove("web").up();
  const declare = (args: object) =>
    program.vm("web", { ...declareWeb(site).program.declared.get("web")!.args, ...args });
  declare({ snapshot: {} });
  assert.match(await program.refusal(), /snapshot: Proxmox can't snapshot scsi1, which is raw .*format: "qcow2"/);
  declare({ snapshot: {}, disks: {}, firmware: "uefi", tpm: true });
  assert.match(await program.refusal(), /snapshot: Proxmox can't snapshot a TPM's state/);

  declare({});
  await program.up();
  const advice = /`qm disk move (\d+) (\w+) (\w+) --format (\w+)`/.exec(
    await program.edit("web", { snapshot: {} }).refusal(),
  );
  const [, vmid, disk, storage, format] = advice!;
  await site.sim.api("POST", `/nodes/${site.sim.node}/qemu/${vmid}/move_disk`, { disk, storage, format });
  await program.edit("web", { snapshot: { before: "restart" }, cores: 2 }).up();
  assert.deepEqual((await factsOf(site)).snapshots, ["steadyvm-1"]);
});

test("on ZFS, a restore to an older snapshot is refused before the VM is stopped", async (t) => {
  const storages: ProxmoxOptions["storages"] = [
    { name: "local", type: "dir", content: ["iso", "import"] },
    { name: "local-zfs", type: "zfspool" },
  ];
  const site = await proxmoxSite("9.2", { storages });
  t.after(() => site.close());
  const { program } = declareWeb(site, { snapshot: { before: "restart" } });
  for (const cores of [1, 2, 3]) await program.edit("web", { cores }).up();
  const before = await factsOf(site);
  const { error } = await program.restore(site.hypervisor, "web", "steadyvm-1", { expectFailure: true });
  assert.match(error, /ZFS goes back only to a disk's newest snapshot. Delete steadyvm-2 first. The VM is running/);
  assert.deepEqual(await factsOf(site), before);
});

test("a snapshot with one of our names is not ours", async (t) => {
  const site = await proxmoxSite("9.2");
  t.after(() => site.close());
  const { program } = declareWeb(site, { snapshot: { before: "restart", keep: 1 } });
  await program.up();
  site.sim.vm("web").takeSnapshot("steadyvm-1");
  for (const cores of [2, 3]) await program.edit("web", { cores }).up();
  assert.deepEqual((await factsOf(site)).snapshots, ["steadyvm-1", "steadyvm-3"]);
});

test("a restore whose record would not fit in Proxmox's notes is refused before the VM is stopped", async (t) => {
  const site = await proxmoxSite("9.2");
  t.after(() => site.close());
  const { program } = declareWeb(site, { snapshot: { before: "restart" } });
  for (const cores of [1, 2]) await program.edit("web", { cores }).up();
  const vm = site.sim.vm("web");
  const notes = vm.config.description;
  const fillUpTo = (length: number) => vm.edit({ description: `${"n".repeat(length - notes.length - 1)}\n${notes}` });
  fillUpTo(8100);
  const { error } = await program.restore(site.hypervisor, "web", "steadyvm-1", { expectFailure: true });
  const excess = Number(/Shorten them there by (\d+) characters. The VM is running/.exec(error)?.[1]);
  assert.deepEqual([vm.stops, vm.running?.cores], [1, "2"]);

  fillUpTo(8100 - excess);
  await program.restore(site.hypervisor, "web", "steadyvm-1");
  assert.equal(vm.running?.cores, "1");
});

test("someone's snapshot starts again after our seed has replaced Proxmox's own drive", async (t) => {
  const site = await proxmoxSite("9.2");
  t.after(() => site.close());
  const { program } = declareWeb(site, { cloudInit: { via: "platform", user: "ops" } });
  await program.up();
  const vm = site.sim.vm("web");
  const hasOwnDrive = () => Object.values(vm.running!).some((value) => /vm-\d+-cloudinit/.test(value));
  vm.takeSnapshot("theirs");
  await program.edit("web", { cloudInit: { via: "iso", user: "dev", onChange: "rerun" } }).up();
  assert.ok(!hasOwnDrive());
  vm.rollBack("theirs");
  vm.start();
  assert.ok(hasOwnDrive());
});
