// From a pull request's report to its merge, and back to a snapshot, with the real engine and the built command.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { startProxmox } from "../../provider/testing";
import { declaredStack, type Resources } from "../engine/declared";
import { IMAGE, OTHER_IMAGE } from "../sites/site";
import { needs } from "../support/needs";
import { steadyvm } from "./command";

test("a change is reviewed, approved, made and taken back", needs("pulumi"), async (t) => {
  const sim = await startProxmox();
  t.after(() => sim.close());
  const hypervisor = { platform: "proxmox", url: sim.url, tls: { fingerprint: sim.fingerprint } };
  const env = { PROXMOX_VE_API_TOKEN: sim.addToken() };
  const stack = await declaredStack(t, hypervisor, { env });
  const vm = (args = {}) => ({ source: sim.template, ...args });
  const cloudInit = (user: string) => ({ userData: `#cloud-config\nuser: ${user}`, onChange: "reimage" });
  const command = (name: string, args: string[], input?: string) =>
    steadyvm([name, "proxmox", sim.url, "--fingerprint", sim.fingerprint, ...args], { env, input });

  const before: Resources = {
    os: { type: "DiskImport", path: IMAGE, storage: sim.storage },
    web: vm({ source: "@os", memory: "512MiB", snapshot: {} }),
    seeded: vm({ cloudInit: cloudInit("ann") }),
    golden: vm(),
    kept: vm({ onDelete: "keep" }),
    lent: vm(),
    old: vm({ disks: { data: { size: "2GiB" } } }),
  };
  const { lent: _lent, old: _old, ...staying } = before;
  const after: Resources = {
    ...staying,
    os: { ...before.os, path: OTHER_IMAGE },
    seeded: vm({ cloudInit: cloudInit("bob") }),
    golden: vm({ template: true }),
    kept: vm({ onDelete: "destroy" }),
    big: vm({ cores: 8, memory: "1GiB" }),
  };
  await stack.declare(before).up();
  sim.vm("web").writeDisk("scsi0", "in service");
  for (const name of ["seeded", "old"]) sim.vm(name).takeSnapshot("nightly");
  const other = await declaredStack(t, hypervisor, { env });
  await other.declare({ borrowed: { adopt: "lent" } }).up();

  const preview = (await stack.declare(after).preview()).stdout;
  const { stdout: approved } = await steadyvm(["report", "--json"], { input: preview, env });
  const rowOf = (name: string, report = approved) => JSON.parse(report).rows.find((row: any) => row.name === name);

  await t.test("only the hypervisor's changes are drift", () => {
    assert.deepEqual([rowOf("golden").effects, rowOf("seeded").effects[0]], [["stop"], "reimage"]);
    assert.doesNotMatch(approved, /"drift": true/);
  });

  await t.test("a row names the old and the new image, a new VM's size and source, and a changed policy", () => {
    assert.match(rowOf("web").because, /source "os-\w+" -> "os-\w+".*Takes the snapshot "steadyvm-1" first/);
    assert.equal(rowOf("big").because, `new: 8 cores, 1GiB of memory, from "${sim.template}".`);
    assert.equal(rowOf("kept").because, 'onDelete "keep" -> "destroy".');
  });

  await t.test("a row says what an erasure takes with it", async () => {
    const size = sim.vm("seeded").volumes.scsi0.size;
    const erasure = (name: string, report?: string) => rowOf(name, report).hazards.find((each: any) => each.size);
    assert.deepEqual([erasure("seeded").size, erasure("seeded").snapshots], [size, ["nightly"]]);
    assert.match(rowOf("old").because, /Takes its disks \(.*, 2GiB\) and the snapshot "nightly" with it/);
    const blind = await steadyvm(["report", "--json"], { input: preview });
    assert.equal(erasure("old", blind.stdout).size, size + 2 * 2 ** 30);
    assert.deepEqual(rowOf("lent", blind.stdout).effects, ["delete"]);
  });

  await t.test("a VM that another stack has adopted is not reported as deleted", () => {
    const { effects, losesDisk, hazards } = rowOf("lent");
    assert.deepEqual([effects, losesDisk, hazards], [["forget"], false, []]);
  });

  const file = path.join(stack.dir, "approved.json");
  writeFileSync(file, approved);
  await t.test("an up that would do more is refused in its own preview, and --diff names each VM", async () => {
    sim.vm("kept").stop();
    const { text } = await stack.up({
      env: { STEADYVM_APPROVED: file },
      args: ["--diff"],
      preview: true,
      expectFailure: true,
    });
    assert.match(text, /Could not plan VM "kept". Not approved: start \(power stopped -> running \(drift\)\)/);
    assert.match(text, /kept: will start/);
    assert.deepEqual([sim.vm("kept").power, sim.vm("golden").power], ["stopped", "running"]);
    sim.vm("kept").start();
  });

  await t.test("what was approved happens", async () => {
    await stack.up({ env: { STEADYVM_APPROVED: "approved.json" } });
    const names = sim.vms().map(({ name }) => name);
    assert.ok(names.includes("big") && names.includes("lent") && !names.includes("old"));
    assert.notEqual(sim.vm("web").volumes.scsi0.content, "in service");
  });

  await t.test("snapshots lists ours, with the change that each came before", async () => {
    assert.match(
      (await command("snapshots", ["--vm", "web"])).stdout,
      /^steadyvm-1 +20\S+Z +before source "os-\w+" -> "os-\w+"\n$/,
    );
    assert.deepEqual(JSON.parse((await command("snapshots", ["--vm", "seeded", "--json"])).stdout), []);
  });

  await t.test("restore says what will be lost, and does nothing without a yes", async () => {
    const args = ["--vm", "web", "--snapshot", "steadyvm-1"];
    for (const input of ["", "no\n"]) {
      const { code, stdout } = await command("restore", args, input);
      assert.match(stdout, /disks.boot .* is erased[^]*It ends running/);
      assert.deepEqual([code, sim.vm("web").volumes.scsi0.content === "in service"], [1, false]);
    }
    assert.equal((await command("restore", args, " Yes\r\n")).code, 0);
    assert.deepEqual([sim.vm("web").volumes.scsi0.content, sim.vm("web").power], ["in service", "running"]);
  });

  await t.test("with the image reverted too, the next up erases nothing", async () => {
    const { text } = await stack.declare({ ...after, os: before.os }).up();
    assert.doesNotMatch(text, /will (reimage|restart|delete)/);
    assert.equal(sim.vm("web").volumes.scsi0.content, "in service");
  });
});
