// What an approved report lets an `up` do. test/cli/review.test.ts runs the whole path on the real engine.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test, type TestContext } from "node:test";
import { UNKNOWN } from "../../provider/schema/parse";
import { declareWeb, factsOf } from "../contract/setting";
import { tempFile } from "../images/fixtures";
import { proxmoxSite } from "../sites/proxmox";
import { OTHER_IMAGE } from "../sites/site";
import { approving } from "../support/report";
import { upWithFault } from "../sweep/case";

async function settled(t: TestContext, args = {}) {
  const site = await proxmoxSite("9.2");
  t.after(() => site.close());
  const { program } = declareWeb(site, { disks: { data: { size: "1GiB" }, logs: { size: "1GiB" } }, ...args });
  await program.up();
  const approve = async () => approving(program, await program.preview());
  const refusal = async (env: Record<string, string>) => {
    const before = [await site.facts("web"), await site.inventory()];
    const { error } = await program.up({ env, expectFailure: true });
    assert.deepEqual([await site.facts("web"), await site.inventory()], before);
    return error;
  };
  return { site, program, approve, refusal };
}

test("a hazard that has come since the approval is refused, with its cause", async (t) => {
  const { site, program, approve, refusal } = await settled(t);
  program.edit("web", { description: "live" });
  const env = await approve();
  for (const act of ["stop", "edit", "start"] as const) await site.byHand[act]("web");
  assert.match(
    await refusal(env),
    /"web". Not approved: restart \(cores .*\(drift\)\). STEADYVM_APPROVED doesn't list/,
  );
});

test("the approval of one disk is not the approval of another", async (t) => {
  const { site, program, approve, refusal } = await settled(t);
  const size = { size: "1GiB" };
  program.edit("web", { disks: { data: size }, deleteDisks: ["logs"] });
  const env = await approve();
  program.edit("web", { disks: { logs: size }, deleteDisks: ["data"] });
  assert.match(await refusal(env), /Not approved: delete disk \(disks.data removed \(1GiB\)\)/);
  await program.edit("web", { disks: { data: size }, deleteDisks: ["logs"] }).up({ env });
  assert.equal((await factsOf(site)).disks.length, 2);
});

test("the approval of a clean-up is not the approval of a disk in service", async (t) => {
  const { site, program, approve, refusal } = await settled(t);
  site.sim.vm("web").takeSnapshot("monday");
  await program.edit("web", { disks: { data: { size: "1GiB" } }, deleteDisks: ["logs"] }).up();
  site.sim.vm("web").deleteSnapshot("monday");
  const env = await approve();
  program.edit("web", { disks: {}, deleteDisks: ["logs", "data"] });
  assert.match(await refusal(env), /Not approved: delete disk \(disks.data removed/);
});

test("the approval of a reimage doesn't cover a data disk whose snapshot has gone since", async (t) => {
  const { site, program, approve, refusal } = await settled(t);
  const source = program.image("next", { hypervisor: site.hypervisor, path: OTHER_IMAGE, ...site.args.image });
  site.sim.vm("web").takeSnapshot("monday");
  await program.edit("web", { disks: { data: { size: "1GiB" } }, deleteDisks: ["logs"] }).up();
  program.edit("web", { source, snapshot: {} });
  const env = await approve();
  site.sim.vm("web").deleteSnapshot("monday");
  assert.match(
    await refusal(env),
    /Not approved: delete disk \(what an earlier run had detached: local-lvm:vm-\d+-disk-\d\)/,
  );
});

test("an erasure that a snapshot was to make good is not approved without one", async (t) => {
  const { site, program, approve, refusal } = await settled(t);
  site.sim.vm("web").takeSnapshot("monday");
  program.edit("web", { disks: { data: { size: "1GiB" } }, deleteDisks: ["logs"] });
  const env = await approve();
  site.sim.vm("web").deleteSnapshot("monday");
  assert.match(await refusal(env), /Not approved: delete disk \(disks.logs .*with no snapshot to keep the disk/);
});

test("a diff that could not ask the hypervisor doesn't claim that no snapshot keeps a disk", async (t) => {
  const { site, program, approve } = await settled(t);
  const vm = site.sim.vm("web");
  const { identity } = vm.volumes.scsi2!;
  vm.takeSnapshot("monday");
  program.edit("web", { disks: { data: { size: "1GiB" } }, deleteDisks: ["logs"] });
  const env = await approve();
  await program.preview({ env: { ...env, STEADYVM_OFFLINE: "1" } });
  await program.up({ env });
  assert.deepEqual([vm.volumes.scsi2, vm.volumes.unused0?.identity], [undefined, identity]);
});

test("the update's own look also finds that the snapshot which was to keep a disk has gone", async (t) => {
  const { site, program, approve } = await settled(t);
  const vm = site.sim.vm("web");
  vm.takeSnapshot("monday");
  program.edit("web", { disks: { data: { size: "1GiB" } }, deleteDisks: ["logs"] });
  const [env, before] = [await approve(), vm.volumes.scsi2!.identity];
  // The diff's last act is to list the snapshots.
  program.options.wrap = (driver) => {
    const snapshots = driver.vms.snapshots!;
    const list = snapshots.list.bind(snapshots);
    snapshots.list = (seen) => list(seen).finally(() => vm.snapshots.length > 0 && vm.deleteSnapshot("monday"));
    return driver;
  };
  const { error } = await program.up({ env, expectFailure: true });
  assert.match(error, /Could not update .*with no snapshot to keep the disk/);
  assert.equal(vm.volumes.scsi2?.identity, before);
});

test("an unknown value is approved at its worst, and doing less is fine", async (t) => {
  const { site, program, approve } = await settled(t);
  program.edit("web", { nics: UNKNOWN, cores: UNKNOWN });
  const env = await approve();
  await program.edit("web", { nics: [site.args.nic], cores: 1, description: "less" }).up({ env });
  await program.edit("web", { cores: 2 }).up({ env });
  assert.equal((await factsOf(site)).cores, 2);
});

test("the update looks again, so what happens after the diff is caught too", async (t) => {
  const { site, program, approve } = await settled(t);
  program.edit("web", { description: "live" });
  const env = await approve();
  // The diff's last act is to check the change.
  program.options.wrap = (driver) => {
    const validate = driver.vms.validate.bind(driver.vms);
    driver.vms.validate = (vm, changes) => validate(vm, changes).finally(() => site.byHand.stop("web"));
    return driver;
  };
  assert.match((await program.up({ env, expectFailure: true })).error, /Not approved: start .*is stopped, and was not/);
  assert.equal((await factsOf(site)).power, "stopped");
});

test("deletions and replacements take approval, and a VM that is kept takes none", async (t) => {
  const { site, program, approve, refusal } = await settled(t);
  const nothing = { STEADYVM_APPROVED: tempFile(t, Buffer.from('{"rows":[]}')) };
  const whole = new Map(program.declared);
  program.edit("base", { path: OTHER_IMAGE });
  assert.match(await refusal(nothing), /image "base". Not approved: replace \(path brings new content\)/);
  program.declared.set("base", whole.get("base")!);
  program.vm("web", { ...whole.get("web")!.args, cores: 2 }, { replaceOnChanges: ["cores"] });
  assert.match(await refusal(nothing), /Not approved: replace \(cores is in replaceOnChanges\)/);
  await program.up({ env: await approve() });

  const kept = program.declared.get("web")!;
  program.remove("web");
  assert.match(
    await refusal(nothing),
    /delete VM "web". Not approved: delete .*The VM is running, and was not changed/,
  );
  program.declared.set("web", kept);
  await program.edit("web", { onDelete: "keep" }).up({ env: nothing });
  await program.remove("web").up({ env: nothing });
  assert.equal((await factsOf(site)).power, "running");
});

test("a file that is missing, cut off or from another stack refuses every hazard, and nothing else", async (t) => {
  const { site, program, approve, refusal } = await settled(t);
  program.edit("web", { cores: 2 });
  const text = readFileSync((await approve()).STEADYVM_APPROVED, "utf8");
  const file = (content: string, encoding?: BufferEncoding) => tempFile(t, Buffer.from(content, encoding));
  const cases: [string, RegExp][] = [
    ["", /is set, but names no file/],
    [`${file(text)}.gone`, /can't be read \(ENOENT\)/],
    [file(text.slice(0, -1)), /is cut off/],
    [file('{"error":"The preview failed."}'), /is not what `steadyvm report --json` prints/],
    [file(`\uFEFF${text}`, "utf16le"), /in UTF-8/],
    [file(text.replaceAll("pulumi:test:", "pulumi:staging:")), /is the report of another stack, project\/staging/],
  ];
  for (const [STEADYVM_APPROVED, why] of cases) assert.match(await refusal({ STEADYVM_APPROVED }), why);

  await program.edit("web", { cores: 1, description: "live" }).up({ env: { STEADYVM_APPROVED: "" } });
  await program.edit("web", { cores: 2 }).up({ env: { STEADYVM_APPROVED: ` ${file(`\uFEFF${text}\r\n`)} ` } });
  assert.equal((await factsOf(site)).cores, 2);
});

test("the same approval finishes a run that was killed with the VM off", async (t) => {
  const { site, program, approve } = await settled(t);
  program.edit("base", { path: OTHER_IMAGE }).edit("web", { cores: 2 });
  program.options.env = await approve();
  await upWithFault(
    site,
    program,
    { label: ({ label }) => label.endsWith("/status/start"), nth: 1, fault: "die before" },
    "web",
  );
  await site.settle();
  assert.equal((await factsOf(site)).power, "stopped");
  await program.up();
  assert.deepEqual([(await factsOf(site)).power, (await factsOf(site)).cores], ["running", 2]);
});

test("a PowerState's stop takes approval, and starting a VM that the run has made takes none", async (t) => {
  const { site, program, approve, refusal } = await settled(t, { power: "unmanaged" });
  const { hypervisor, template } = site;
  const fresh = program.vm("fresh", { hypervisor, source: template, power: "unmanaged" });
  program.power("on", { hypervisor, vm: fresh, state: "running" });
  program.power("web-on", { hypervisor, vm: program.handle("web"), state: "running", onDelete: "stop" });
  const env = await approve();
  await program.up({ env });
  assert.equal((await factsOf(site, "fresh")).power, "running");
  program.remove("web-on");
  assert.match(await refusal(env), /Not approved: stop/);
});
