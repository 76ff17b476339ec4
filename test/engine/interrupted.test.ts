// The real engine is killed or interrupted at a chosen call to real libvirt. Each step builds on the one before.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { factsOf } from "../contract/setting";
import { eventually, guestAddress, guestExec, lab } from "../lab/libvirt";
import { libvirtSite } from "../sites/libvirt";
import { needs } from "../support/needs";
import type { Running } from "../support/process";
import { declaredStack } from "./declared";

test("after a run is killed or interrupted, the next plain up converges", needs("libvirt", "pulumi"), async (t) => {
  const site = await libvirtSite();
  t.after(() => site.close());
  const here = await declaredStack(t, site.hypervisor);
  const elsewhere = await declaredStack(t, site.hypervisor, { backend: here.backend });
  const resources = (cores: number) => ({
    base: { type: "DiskImport", path: lab.tinyImage, ...site.args.image },
    web: {
      source: "@base",
      cores,
      memory: "128MiB",
      nics: [site.args.nic],
      disks: { data: { size: "8MiB" } },
      cloudInit: { sshKeys: lab.guestKey.publicKey },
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
    assert.deepEqual(await site.inventory(), { vms: 1, volumes: 4, tokens: 0 });
  }

  const never = () => new Promise(() => {});
  // Off a terminal, the CLI gives no sign of having heard.
  const interrupt = (running: Running) => (running.interrupt(), setTimeout(1000));
  const killBoth = (running: Running) => (running.killTree(), never());
  const killCli = async (running: Running) => {
    running.kill();
    await eventually(() => assert.throws(() => process.kill(running.pid, 0)));
  };

  await t.test("the CLI and the host die during a create, and then the CLI alone does", async () => {
    await upUntil("createVolume", 1, killBoth, 2);
    const { id } = await factsOf(site);
    await upUntil("start", 1, killCli);
    await assertConverges(1, elsewhere);
    assert.equal((await factsOf(site)).id, id);
  });

  await t.test("the CLI alone dies as the VM goes down, and the host starts it before it exits", async () => {
    await upUntil("shutdown", 2, killCli);
    assert.equal((await factsOf(site)).power, "running");
    await assertConverges(2);
  });

  await t.test("both die while the VM is off, and the change is reverted from another directory", async () => {
    await upUntil("start", 3, killBoth);
    assert.equal((await factsOf(site)).power, "stopped");
    await assertConverges(2, elsewhere);
  });

  await t.test("one Ctrl-C lets the restart finish", async () => {
    await upUntil("start", 1, interrupt);
    const { power, cores } = await factsOf(site);
    assert.deepEqual([power, cores], ["running", 1]);
  });

  await t.test("a second Ctrl-C ends it at once, and the next up starts the guest", async () => {
    await upUntil("start", 2, async (running) => {
      await interrupt(running);
      running.interrupt();
      await never();
    });
    await assertConverges(2);
    const address = await guestAddress("web");
    assert.equal(await eventually(() => guestExec(address, "nproc")), "2");
    assert.deepEqual((await here.preview()).changes, []);
  });
});
