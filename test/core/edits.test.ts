// Ordinary edits, in sequences that no single feature's test takes.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { IMAGE } from "../sites/site";
import { webServer } from "../transport/servers";
import { on, SIMULATORS } from "./setting";

const { proxmox, hypercore } = SIMULATORS;

test("a VM that is adopted while it is off stays off, until power is declared", async (t) => {
  const { site, program, declare, facts } = await on(t, hypercore);
  await site.byHand.make("old");
  await site.byHand.stop("old");
  await declare({ adopt: "old", cores: 2 }).up();
  await program.edit("web", { adopt: undefined, cores: 3 }).up();
  const { power, cores } = await facts("old");
  assert.deepEqual([power, cores], ["stopped", 3]);
  await program.assertSettled();
  await program.edit("web", { power: "running" }).up();
  assert.equal((await facts("old")).power, "running");
});

test("an adoption can leave cloudInit alone with ignoreChanges", async (t) => {
  const { site, hypervisor, program, facts } = await on(t, proxmox);
  await site.byHand.make("old");
  const args = { hypervisor, adopt: "old", cores: 2, cloudInit: { user: "ops" } };
  program.vm("web", args, { ignoreChanges: ["cloudInit"] });
  assert.match((await program.preview()).messages, /will restart: cores/);
  await program.up();
  assert.equal((await facts("old")).cores, 2);
  await program.assertSettled();
});

test("ignoring cloudInit doesn't hide a static address that the guest would never get", async (t) => {
  const { site, hypervisor, program } = await on(t, proxmox);
  const at = (address: string) => ({ nics: [{ ipv4: { address } }] });
  program.vm("web", { hypervisor, source: site.template, ...at("192.0.2.5/24") }, { ignoreChanges: ["cloudInit"] });
  await program.up();
  assert.match(await program.edit("web", at("192.0.2.6/24")).refusal(), /nics: .*ignoreChanges/);
});

test('restart: "deny" holds in a preview though it is in ignoreChanges', async (t) => {
  const { site, hypervisor, program } = await on(t, proxmox);
  program.vm("web", { hypervisor, source: site.template, restart: "deny" }, { ignoreChanges: ["restart"] });
  await program.up();
  assert.match(await program.edit("web", { cores: 3 }).refusal(), /restart: is "deny"/);
});

test("a creation that failed on its first start doesn't make storage or adopt go unheard", async (t) => {
  const { site, program, declare } = await on(t, proxmox);
  await site.byHand.make("old");
  site.sim.faults.failTask({ path: /status\/start/, times: Infinity });
  await declare({ source: site.template }).up({ expectFailure: true });
  site.sim.faults.clear();
  assert.match(await program.edit("web", { storage: "local" }).refusal(), /storage: .*doesn't move them/);
  assert.match(await program.edit("web", { storage: undefined, adopt: "old" }).refusal(), /adopt: names another VM/);
});

test("a half-made VM is made again when its source changes", async (t) => {
  const { site, hypervisor, program, declare } = await on(t, proxmox);
  const source = program.image("base", { hypervisor, path: IMAGE, ...site.args.image });
  await program.up();
  site.sim.faults.failTask({ path: /clone$/ }, "simulated", { afterEffect: true });
  assert.match((await declare({ source: site.template }).up({ expectFailure: true })).error, /half made/);
  const { messages } = await program.edit("web", { source, cores: 1, memory: "1GiB" }).up();
  assert.equal(site.sim.vm("web").volumes.scsi0?.size, program.outputs("base").size);
  assert.match(messages, /will replace/);
  await program.assertSettled();
});

for (const [name, open] of Object.entries(SIMULATORS)) {
  test(`a NIC and a tag that the VM was made with can be removed and put back (${name})`, async (t) => {
    const { site, program, declare, facts } = await on(t, open as typeof proxmox);
    const nics = [site.args.nic, site.args.nic];
    await declare({ source: site.template, nics, tags: ["blue"], cloudInit: { user: "ops" } }).up();
    const { macs } = await facts();
    const { messages } = await program.edit("web", { nics: nics.slice(1), tags: [] }).up();
    assert.deepEqual((await facts()).macs, macs.slice(0, 1));
    assert.match(messages, /tags \["blue"\] -> \[\]/);
    await program.edit("web", { nics }).up();
    assert.deepEqual((await facts()).macs, macs);
  });
}

test("a new password in an image's URL reimages nothing", async (t) => {
  const { site, hypervisor, program, declare, facts } = await on(t, hypercore);
  const server = await webServer(t, (_, response) => response.end(readFileSync(IMAGE)));
  const url = (password: string) => `${server.url.replace("//", `//ci:${password}@`)}/first.qcow2`;
  const source = program.image("base", { hypervisor, url: url("first-secret"), ...site.args.image });
  await declare({ source, cores: 1, memory: "1GiB" }).up();
  const before = await facts();
  assert.deepEqual((await program.edit("base", { url: url("next-secret") }).up()).changes, ["update base"]);
  assert.deepEqual(await facts(), before);
});

test('onDelete: "keep" holds even if the update that brought it failed', async (t) => {
  const { site, program, declare, facts } = await on(t, proxmox);
  await declare({ source: site.template }).up();
  site.sim.vm("web").failNextStart();
  await program.edit("web", { onDelete: "keep", cores: 3 }).up({ expectFailure: true });
  await program.destroy();
  assert.equal((await facts())?.power, "running");
});

test("a detached volume that is as small as a TPM's state is neither used as one nor erased", async (t) => {
  const { site, program, declare } = await on(t, proxmox);
  const { sim } = site;
  await declare({ source: site.template }).up();
  const vm = sim.vm("web");
  const config = `/nodes/${sim.node}/qemu/${vm.vmid}/config`;
  await sim.api("POST", config, { scsi5: `${sim.storage}:${4 / 1024}` });
  const foreign = vm.volumes.scsi5!.identity;
  await sim.api("POST", config, { delete: "scsi5" });

  await program.edit("web", { tpm: true }).up();
  const state = vm.volumes.tpmstate0!.identity;
  assert.notEqual(state, foreign);
  await program.edit("web", { tpm: false, restart: "defer" }).up();
  await program.edit("web", { tpm: true, restart: "allow" }).up();
  assert.equal(vm.stored.tpmstate0, vm.running!.tpmstate0);
  await program.edit("web", { tpm: false, description: "no TPM" }).up();
  await program.edit("web", { tpm: true }).up();
  assert.equal(vm.volumes.tpmstate0!.identity, state);
  await program.edit("web", { tpm: false }).up();
  await program.destroy();
  const left = sim.volumes().map(({ identity }) => identity);
  assert.deepEqual([left.includes(foreign), left.includes(state)], [true, false]);
});

test("an adoption is not forecast to reimage for a source that isn't known yet", async (t) => {
  const { site, hypervisor, program, facts } = await on(t, proxmox);
  await site.byHand.make("old");
  const before = await facts("old");
  const source = program.image("base", { hypervisor, path: IMAGE, ...site.args.image });
  program.vm("web", { hypervisor, adopt: "old", source });
  assert.doesNotMatch((await program.preview()).messages, /will (reimage|restart)/);
  await program.up();
  const { disks, starts } = await facts("old");
  assert.deepEqual([disks, starts], [before.disks, before.starts]);
});
