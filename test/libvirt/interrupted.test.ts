// Runs that are cut short or crossed at one call, and VMs as release 0.1.0 left them.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { declareWeb } from "../contract/setting";
import { virsh } from "../lab/libvirt";
import { libvirtSite } from "../sites/libvirt";
import { IMAGE, OTHER_IMAGE } from "../sites/site";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { upWithFault } from "../sweep/case";

const lib = needs("libvirt");
const NOTES = "urn:pulumi-steadyvm:notes";

async function open(t: TestContext) {
  const site = await libvirtSite();
  t.after(() => site.close());
  return site;
}

/** That release noted no volume. */
async function withNotesOf010(vm: string) {
  const { stem } = JSON.parse(/{.*}/.exec(await virsh("metadata", vm, NOTES, "--config"))![0]);
  const notes = `<notes>${JSON.stringify({ stem })}</notes>`;
  await virsh("metadata", vm, NOTES, "--config", "--key", "steadyvm-notes", "--set", notes);
}

for (const operation of ["creation", "reimage"])
  test(`a VM that someone deletes just before a ${operation} writes its definition stays deleted`, lib, async (t) => {
    const site = await open(t);
    const { program } = declareWeb(site);
    if (operation === "reimage") await program.up().then(() => program.edit("base", { path: OTHER_IMAGE }));
    const deletion = { label: "define", nth: operation === "creation" ? 2 : 1, fault: "someone: delete" };
    assert.match((await upWithFault(site, program, deletion, "web")).run.error, /Someone deleted it/);
    assert.equal(await site.facts("web"), undefined);
    await program.up();
    assert.equal((await site.facts("web"))?.power, "running");
  });

test("a preview writes nothing to see what needs a replaced disk", lib, async (t) => {
  const site = await open(t);
  const { program } = declareWeb(site, { power: "stopped" });
  await program.up();
  await virsh("snapshot-create-as", "web", "before");
  await program.edit("base", { path: OTHER_IMAGE }).up();
  const from = site.calls().length;
  await program.assertSettled();
  const calls = site.calls().slice(from);
  assert.ok(calls.some(({ label }) => label === "snapshotXml"));
  assert.deepEqual(
    calls.filter(({ writes }) => writes),
    [],
  );
});

test("a VM that release 0.1.0 adopted shows no change under an external snapshot", lib, async (t) => {
  const site = await open(t);
  const program = new Program({ clock: site.clock });
  await site.byHand.make("old");
  const args = { hypervisor: site.hypervisor, adopt: "old", disks: { boot: { slot: 0 } } };
  program.vm("old", args);
  await program.up();
  await withNotesOf010("old");
  await virsh("snapshot-create-as", "old", "backup", "--disk-only", "--no-metadata");
  await program.assertSettled();
  // In a larger program, VMs are read ahead.
  program.vm("old", args, { fleetSize: 10 });
  await program.assertSettled();
});

test("a creation that release 0.1.0 left half done leaves no volume", lib, async (t) => {
  const site = await open(t);
  const { program } = declareWeb(site);
  const { run } = await upWithFault(site, program, { label: "define", nth: 2, fault: "refuse" }, "web");
  assert.match(run.error, /half made/);
  assert.equal((await site.inventory()).volumes, 2);
  await withNotesOf010("web");
  await program.destroy();
  assert.equal((await site.inventory()).volumes, 0);
});

for (const afterwards of ["finished", "reverted"])
  test(`a reimage that release 0.1.0 had prepared leaves no volume once it is ${afterwards}`, lib, async (t) => {
    const site = await open(t);
    const { program } = declareWeb(site);
    await program.up();
    const before = await site.inventory();
    program.edit("base", { path: OTHER_IMAGE });
    await upWithFault(site, program, { label: "shutdown", nth: 1, fault: "die before" }, "web");
    assert.ok((await site.inventory()).volumes >= before.volumes + 2);
    await withNotesOf010("web");
    await program.edit("base", { path: afterwards === "finished" ? OTHER_IMAGE : IMAGE }).up();
    await program.destroy();
    assert.equal((await site.inventory()).volumes, 0);
  });
