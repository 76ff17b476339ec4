// What a new VM gets where the program says nothing, and what a VM that exists is spared.
import assert from "node:assert/strict";
import { test } from "node:test";
import { define, recordLifecycle, virsh } from "../lab/libvirt";
import { needs } from "../support/needs";
import { idleVm, storedXml } from "./setting";

const lib = needs("libvirt");
const videoCards = async (name = "web") =>
  [...(await virsh("dumpxml", name)).matchAll(/<video>\s*<model type='(\w+)'/g)].map(([, model]) => model);
const variablesTemplate = async (name = "web") => /<nvram template='(.*?)'/.exec(await virsh("dumpxml", name))![1];

/** Turns "web", which is off, into a VM as release 0.1.0 made them. */
async function removeDisplay() {
  await define((await storedXml()).replace(/<video>[^]*<\/video>/, "").replace(/,"display":true/, ""));
  assert.doesNotMatch(await storedXml(), /<video|display/);
}

test("a new VM has a display, and no console on the network", lib, async (t) => {
  const { program } = await idleVm(t);
  await program.up();
  assert.deepEqual(await videoCards(), ["vga"]);
  assert.doesNotMatch(await virsh("dumpxml", "web"), /<graphics/);
});

test("a VM that has no display shows no diff and gets none, but its new clones do", lib, async (t) => {
  const { program, basics, web } = await idleVm(t, { power: "stopped" });
  await program.up();
  await removeDisplay();
  await program.refresh();
  await program.assertSettled();

  program.edit("web", { cores: 2, libvirt: { type: "qemu", devices: "<watchdog model='i6300esb'/>" } });
  program.vm("clone", { ...basics, source: web });
  await program.up();
  assert.deepEqual([await videoCards(), await videoCards("clone")], [[], ["vga"]]);

  await program.edit("web", { libvirt: { type: "qemu", devices: "<video><model type='vga'/></video>" } }).up();
  assert.deepEqual(await videoCards(), ["vga"]);
});

test("a declared video card takes the place of the default one, which returns after it", lib, async (t) => {
  const { program } = await idleVm(t, { libvirt: { type: "qemu", devices: "<video><model type='cirrus'/></video>" } });
  await program.up();
  assert.deepEqual(await videoCards(), ["cirrus"]);
  await program.assertSettled();
  await program.edit("web", { libvirt: { type: "qemu", devices: [] } }).up();
  assert.deepEqual(await videoCards(), ["vga"]);
});

// Debian's templates that hold Microsoft's keys end in ".ms.fd".
test("UEFI on q35 does not enforce Secure Boot, on a new VM or on one that leaves BIOS", lib, async (t) => {
  const q35 = { libvirt: { type: "qemu", machine: "q35" } };
  const { program, basics } = await idleVm(t, { ...q35, firmware: "uefi" });
  program.vm("later", { ...basics, ...q35 });
  await program.up();
  await program.edit("later", { firmware: "uefi" }).up();
  for (const name of ["web", "later"]) assert.match(await variablesTemplate(name), /VARS(_4M)?\.fd$/);
  await program.assertSettled();
});

test("a VM that enforces Secure Boot keeps it, and so do its clones", lib, async (t) => {
  const uefi = { firmware: "uefi", libvirt: { type: "qemu", machine: "q35" } };
  const { program, basics, web } = await idleVm(t, { ...uefi, power: "stopped" });
  await program.up();
  await define((await storedXml()).replace(/<(firmware|loader|nvram)\b[^]*?<\/\1>/g, ""));
  const lifecycle = recordLifecycle("web");
  await program.assertSettled();

  program.vm("clone", { ...basics, ...uefi, source: web });
  await program.up();
  await program.edit("web", { cores: 2, power: "running" }).up();
  for (const name of ["web", "clone"]) assert.match(await variablesTemplate(name), /\.ms\.fd$/);
  assert.match(await virsh("dumpxml", "clone"), /clone_VARS\.fd<\/nvram>/);
  assert.deepEqual(lifecycle.events(), ["started"]);
});
