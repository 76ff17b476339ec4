// The real engine is killed or interrupted at a chosen call to the Proxmox simulator. Each step builds on the one before.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { splitDescription } from "../../provider/drivers/shared-text";
import { decodeRecord } from "../../provider/record/record-format";
import { systemClock } from "../../provider/time";
import { factsOf } from "../contract/setting";
import { proxmoxSite } from "../sites/proxmox";
import { IMAGE } from "../sites/site";
import { eventually } from "../support/eventually";
import { needs } from "../support/needs";
import { guardiansIn, type Running } from "../support/process";
import { declaredStack } from "./declared";

const [UPLOAD, START, SHUTDOWN] = ["storage/local/upload", "qemu/N/status/start", "qemu/N/status/shutdown"].map(
  (call) => `POST /api2/json/nodes/pve1/${call}`,
);

const recordIn = (notes?: string) => decodeRecord(splitDescription(notes).record);

test("after a run is killed or interrupted, the next plain up converges", needs("pulumi"), async (t) => {
  const site = await proxmoxSite("9.2", { clock: systemClock });
  t.after(() => site.close());
  const empty = await site.inventory();
  const here = await declaredStack(t, site.hypervisor);
  const elsewhere = await declaredStack(t, site.hypervisor, { backend: here.backend });
  const resources = (cores: number) => ({
    base: { type: "DiskImport", path: IMAGE, ...site.args.image },
    web: {
      source: "@base",
      cores,
      memory: "128MiB",
      nics: [site.args.nic],
      disks: { data: { size: "8MiB" } },
      cloudInit: { user: "ops" },
      ...site.args.vm,
    },
  });

  /** Runs `up` until the host is about to make the call, ends it there, and waits until its processes have gone. */
  async function upUntil(label: string, cores: number, end: (running: Running) => unknown, nth = 1) {
    const running = here.declare(resources(cores)).spawn();
    const lift = site.strike({ label, nth, before: () => end(running) });
    await running.done;
    assert.ok(lift());
    await eventually(
      () =>
        assert.deepEqual(
          running.survivors().filter(({ command }) => command.includes("resource-pulumi-nodejs")),
          [],
        ),
      30_000,
    );
    running.killTree();
    await site.settle();
    await here.run(["cancel", "--yes"]);
  }

  async function assertConverges(cores: number, stack = here) {
    await stack.declare(resources(cores)).up();
    const { power, cores: actual, stored } = await factsOf(site);
    assert.deepEqual([power, actual, stored.cores], ["running", cores, cores]);
    assert.deepEqual(await site.inventory(), { ...empty, vms: empty.vms + 2, volumes: empty.volumes + 4 });
  }

  const never = () => new Promise(() => {});
  // Off a terminal, the CLI gives no sign of having heard.
  const interrupt = (running: Running) => (running.interrupt(), setTimeout(1000));
  function killBoth(running: Running) {
    for (const guardian of guardiansIn(here.dir)) process.kill(guardian, "SIGKILL");
    running.killTree();
    return never();
  }
  const killCli = async (running: Running) => {
    running.kill();
    await eventually(() => assert.throws(() => process.kill(running.pid, 0)));
  };

  await t.test("the CLI and the host die during a create, and then the CLI alone does", async () => {
    await upUntil(UPLOAD, 1, killBoth, 2);
    const { id } = await factsOf(site);
    await upUntil(START, 1, killCli);
    await assertConverges(1, elsewhere);
    assert.equal((await factsOf(site)).id, id);
  });

  await t.test("the CLI alone dies as the VM goes down, and the host starts it before it exits", async () => {
    await upUntil(SHUTDOWN, 2, killCli);
    assert.equal((await factsOf(site)).power, "running");
    await assertConverges(2);
  });

  await t.test(
    "every process dies while the VM is off, and the change is reverted from another directory",
    async () => {
      await upUntil(START, 3, killBoth);
      assert.equal((await factsOf(site)).power, "stopped");
      await assertConverges(2, elsewhere);
    },
  );

  await t.test("one Ctrl-C lets the restart finish", async () => {
    await upUntil(START, 1, interrupt);
    const { power, cores } = await factsOf(site);
    assert.deepEqual([power, cores], ["running", 1]);
  });

  await t.test("a second Ctrl-C ends it at once, and the guardian starts the guest", async () => {
    await upUntil(START, 2, async (running) => {
      await interrupt(running);
      running.interrupt();
      await never();
    });
    await eventually(async () => assert.equal((await factsOf(site)).power, "running"), 30_000);
    await assertConverges(2);
    assert.deepEqual((await here.preview()).changes, []);
  });

  await t.test("a VM whose creation Pulumi never heard of is taken back, but not by another backend", async () => {
    const db = { name: "db", source: site.template, ...site.args.vm };
    const running = here.declare({ ...resources(2), db }).spawn();
    const isFinished = () =>
      site.sim.vms().some(({ name, config }) => name === "db" && recordIn(config.description)?.creation === "finished");
    const rule = site.sim.faults.after({ times: Infinity }, () => isFinished() && killBoth(running));
    await running.done;
    rule.remove();
    await here.run(["cancel", "--yes"]);
    assert.ok(!(await here.exportState()).resources.some(({ urn }) => urn.endsWith("::db")));
    const made = await site.facts("db");

    const twin = await declaredStack(t, site.hypervisor);
    assert.match((await twin.declare({ db }).up({ expectFailure: true })).text, /A stack of the same name made it/);
    await here.up();
    assert.deepEqual(await site.facts("db"), made);
    await here.declare(resources(2)).up();
    assert.equal(await site.facts("db"), undefined);
  });
});
