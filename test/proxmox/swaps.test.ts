import assert from "node:assert/strict";
import { test } from "node:test";
import type { ProxmoxVm } from "../../provider/testing";
import { CLUSTER, names, onBothVersions, setUp, strays } from "./setup";

const KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIMJb5CcDnLKbYq0e0l2DkXH0ZTd0b0tqk1Fz0tqk1Fz0 ops+ci@host: build key";

const seedText = (vm: ProxmoxVm) => vm.volumes.ide2?.file?.bytes?.toString() ?? "";

onBothVersions(
  "raw user-data reaches the VM with a token alone, in place of the template's drive",
  async (t, version) => {
    const { sim, program, deploy } = await setUp(t, { version });
    const vm = await deploy({ bootOrder: ["boot"], cloudInit: { userData: "#cloud-config\nruncmd: [first]\n" } });
    assert.match(seedText(vm), /runcmd: \[first\]/);
    assert.ok(!Object.values(vm.running!).some((value) => value.includes("cloudinit")));
    await program.assertSettled();

    const disk = vm.volumes.scsi0?.identity;
    const userData = "#cloud-config\nruncmd: [second]\n";
    assert.match(await program.edit("web", { cloudInit: { userData } }).refusal(), /cloudInit.onChange/);
    await program.edit("web", { cloudInit: { userData, onChange: "rerun" } }).up();
    assert.match(seedText(vm), /runcmd: \[second\]/);
    assert.deepEqual([vm.starts, strays(sim)], [2, []]);

    assert.match((await program.edit("web", { cloudInit: undefined }).preview()).messages, /keeps what it has/);
    await program.up();
    assert.deepEqual([vm.volumes.scsi0?.identity, vm.starts], [disk, 2]);
    await program.destroy();
    assert.deepEqual(strays(sim), []);
  },
);

test("a key's comment arrives as it was typed, and reads back with no change", async (t) => {
  const { program, deploy } = await setUp(t);
  const vm = await deploy({ cloudInit: { user: "ops", sshKeys: `${KEY}\n` } });
  assert.ok(seedText(vm).includes(KEY));
  await program.assertSettled();
});

test("a failed first seed gives the VM its own cloud-init drive back", async (t) => {
  const { sim, program, deploy } = await setUp(t);
  sim.vm("template").edit({ ciuser: "legacy" });
  const vm = await deploy();
  vm.failNextStart();
  await program.edit("web", { cloudInit: { user: "ops", onChange: "rerun" } }).up({ expectFailure: true });
  assert.deepEqual([vm.cloudInit?.ciuser, strays(sim)], ["legacy", []]);
});

test("a clone of a seeded VM doesn't get its source's seed", async (t) => {
  const { sim, program, hypervisor, declare } = await setUp(t);
  program.vm("copy", { hypervisor, source: declare({ template: true, cloudInit: { user: "ops" } }, "golden") });
  await program.up();
  assert.deepEqual([sim.vm("golden").volumes.ide2?.kind, sim.vm("copy").config.ide2], ["iso", undefined]);
  await program.destroy();
  assert.deepEqual(strays(sim), []);
});

onBothVersions("a new source swaps only the boot disk, which comes back if the start fails", async (t, version) => {
  const { sim, program, deploy } = await setUp(t, { ...CLUSTER, version, storage: "shared" });
  sim.addVm({ name: "next", template: true, config: { protection: 1 } });
  const disks = { boot: { size: "10GiB", proxmox: { discard: true } }, data: { size: "1GiB" } };
  const vm = await deploy({ node: "pve2", disks });
  const [before, { net0, boot }] = [vm.volumes, vm.config];

  vm.failNextStart();
  await program.edit("web", { source: "next" }).up({ expectFailure: true });
  assert.deepEqual([vm.volumes, vm.power, strays(sim)], [before, "running", []]);

  sim.faults.before({ path: "/clone" }, () => assert.equal(vm.power, "running"));
  await program.up();
  assert.deepEqual([vm.volumes.scsi0?.content, vm.volumes.scsi1], ["os:next", before.scsi1]);
  assert.match(vm.running!.scsi0!, /base-\d+.*discard=on,size=10G/);
  assert.deepEqual([vm.config.net0, vm.config.boot], [net0, boot]);
  assert.deepEqual([names(sim), strays(sim)], [["next", "template", "web"], []]);
  await program.assertSettled();
});

test("a reimage whose every write loses its reply once leaves nothing behind", async (t) => {
  const { sim, program, deploy } = await setUp(t, { virtual: true });
  sim.addVm({ name: "next", template: true });
  const vm = await deploy({ cloudInit: { user: "ops" } });
  const lost = [
    sim.faults.loseReply({ path: "/clone" }),
    sim.faults.loseReply({ path: "/move_disk" }),
    sim.faults.loseReply({ method: "DELETE", path: "/qemu/*" }),
    sim.faults.loseReply({ when: ({ params }) => "scsi0" in params }),
    sim.faults.loseReply({ path: "/upload" }),
    sim.faults.loseReply({ when: ({ params }) => String(params.delete).startsWith("unused") }),
    sim.faults.loseReply({ method: "DELETE", path: "/content/*" }),
  ];
  await program.edit("web", { source: "next", cloudInit: { user: "dev", onChange: "reimage" } }).up();
  assert.ok(lost.every(({ hits }) => hits === 1));
  assert.deepEqual([vm.volumes.scsi0?.content, vm.starts], ["os:next", 2]);
  assert.deepEqual([names(sim), strays(sim)], [["next", "template", "web"], []]);
});
