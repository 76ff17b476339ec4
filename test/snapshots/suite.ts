// Snapshots and restores, on any platform. What the disks hold is read from the hypervisor.
import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { SteadyError } from "../../provider/errors";
import { snapshotsIn } from "../histories/judge";
import { CONTENTS, roleOf, type World } from "../histories/world";
import type { Call } from "../sites/site";
import { Program } from "../support/program";
import { rowsOf } from "../support/report";
import { upWithFault } from "../sweep/case";

/** A running VM on image A, whose boot disk has the mark 1 and whose data disk has the mark 2. */
export async function livedIn(t: TestContext, open: () => Promise<World>, args: object = {}, options = {}) {
  const world = await open();
  t.after(() => world.close());
  const { hypervisor, clock, args: own } = world.site;
  const empty = world.look().inventory;
  const program = new Program({ clock });
  const [A, B, C] = ["A", "B", "C"].map((name) =>
    program.image(name, { hypervisor, path: CONTENTS[name].paths[0], ...own.image }),
  );
  const hardware = { cores: 1, memory: "128MiB", disks: { data: { size: "1GiB" } }, nics: [own.nic] };
  program.vm("web", { hypervisor, ...own.vm, source: A, ...hardware, snapshot: {}, ...args }, options);
  await program.up();

  const vm = () => world.look().vms.web!;
  const write = (...marks: number[]) =>
    world.write(
      "web",
      marks.map((mark, index) => [vm().disks[index], mark]),
    );
  await write(1, 2);
  return {
    world,
    program,
    images: { A, B, C },
    vm,
    write,
    /** As in "boot A 1". */
    disks: () => vm().disks.map(({ size, content, mark }) => [roleOf(size), content, mark].filter(Boolean).join(" ")),
    snapshots: async () => (await world.site.facts("web"))!.snapshots!.sort(),
    restore: (name: string, expectFailure = false) => program.restore(hypervisor, "web", name, { expectFailure }),
    assertLeavesNothing: async () => {
      await program.destroy();
      await world.site.settle();
      assert.deepEqual(world.look().inventory, empty);
    },
  };
}

export function snapshotSuite(title: string, open: () => Promise<World>, options = {}) {
  const scenario = (name: string, body: (t: TestContext) => Promise<void>) =>
    void test(`${name}, on ${title}`, options, body);

  scenario("a data disk that boots first keeps its key through a restore and an adoption", async (t) => {
    const args = { bootOrder: ["data", "boot"], onDelete: "keep" };
    const { world, program, images, disks, restore } = await livedIn(t, open, args);
    await program.edit("web", { source: images.B }).up();
    await restore("steadyvm-1");
    await program.remove("web").up();

    const { hypervisor, args: own } = world.site;
    const adoption = { hypervisor, ...own.vm, adopt: "web", source: images.A, disks: { data: { size: "1GiB" } } };
    program.vm("web", { ...adoption, ...args });
    assert.doesNotMatch((await program.preview()).messages, /will /);
    await program.up();
    await program.edit("web", { source: images.C }).up();
    assert.deepEqual(disks().sort(), ["boot C", "data 2"]);
  });

  scenario("letting a VM go names the disks that a restore had detached", async (t) => {
    const { program, images, restore } = await livedIn(t, open, { onDelete: "keep" });
    await program.edit("web", { source: images.B, disks: { data: { size: "1GiB" }, logs: { size: "2GiB" } } }).up();
    await restore("steadyvm-1");
    assert.match((await program.remove("web").up()).messages, /disks that a restore had detached stay/);
  });

  scenario("a reimage is taken back, and the preview tells the truth afterwards", async (t) => {
    const { program, images, vm, disks, write, restore, snapshots, assertLeavesNothing } = await livedIn(t, open);
    const { starts } = vm();
    program.edit("web", { source: images.B, cores: 2 });
    const preview = await program.preview();
    assert.match(preview.messages, /will reimage: source "a-\w+" -> "b-\w+"[^]*Takes the snapshot "steadyvm-1" first/);
    assert.deepEqual(await snapshots(), []);
    await program.up();
    assert.deepEqual([disks(), vm().starts - starts, await snapshots()], [["boot B", "data 2"], 1, ["steadyvm-1"]]);
    await program.assertSettled();

    await write(3, 4);
    assert.match((await restore("steadyvm-1")).messages, /disks.boot .* is erased[^]*disks.data .* loses all/);
    assert.deepEqual([disks(), vm().cores, vm().running], [["boot A 1", "data 2"], 1, true]);
    assert.match((await program.preview()).messages, /will reimage: source "a-\w+" -> "b-\w+"/);

    await program.edit("web", { source: images.A, cores: 1 }).assertSettled();
    await program.up();
    assert.deepEqual(disks(), ["boot A 1", "data 2"]);
    await assertLeavesNothing();
  });

  scenario("a deleted disk comes back, and one that was added since keeps its data", async (t) => {
    const { program, disks, write, restore, assertLeavesNothing } = await livedIn(t, open);
    const { messages } = await program.edit("web", { disks: {}, deleteDisks: ["data"] }).up();
    assert.match(messages, /will delete disk: disks.data removed \(1GiB\)[^]*Takes the snapshot/);
    await program.edit("web", { disks: { logs: { size: "2GiB" } } }).up();
    await write(3, 4);

    await restore("steadyvm-1");
    assert.deepEqual(disks(), ["boot A 1", "data 2"]);
    assert.match((await program.preview()).messages, /will delete disk: disks.data/);
    await program.edit("web", { disks: { data: { size: "1GiB" }, logs: { size: "2GiB" } }, deleteDisks: [] }).up();
    assert.deepEqual(disks().sort(), ["boot A 1", "data 2", "logs 4"]);
    await assertLeavesNothing();
  });

  scenario("a disk that a restore has detached comes back with its data, whenever it is declared", async (t) => {
    const { program, images, disks, write, restore, assertLeavesNothing } = await livedIn(t, open);
    const [data, logs] = [{ size: "1GiB" }, { size: "2GiB" }];
    await program.edit("web", { source: images.B }).up();
    await program.edit("web", { disks: { data, logs } }).up();
    await write(3, 4, 5);
    await restore("steadyvm-1");
    await program.edit("web", { source: images.A, disks: { data }, tags: ["later"] }).up();
    await program.edit("web", { disks: { data, logs } }).up();
    assert.deepEqual(disks().sort(), ["boot A 1", "data 2", "logs 5"]);
    await program.assertSettled();
    await assertLeavesNothing();
  });

  scenario("a reimage that was rolled back leaves nothing to forecast", async (t) => {
    const { program, images, disks } = await livedIn(t, open);
    await program.edit("web", { source: images.B, memory: "9000GiB" }).up({ expectFailure: true });
    assert.deepEqual(disks(), ["boot A 1", "data 2"]);
    assert.doesNotMatch((await program.edit("web", { source: images.A, memory: "128MiB" }).preview()).messages, /will/);
  });

  scenario("a restore names a disk that is detached now, and that it takes back too", async (t) => {
    const { program, restore } = await livedIn(t, open);
    await program.edit("web", { disks: {}, deleteDisks: ["data"] }).up();
    assert.match((await restore("steadyvm-1")).messages, /disks.data is attached again, and loses all/);
  });

  scenario("a VM that had no source is reimaged again after a restore", async (t) => {
    const blank = { source: undefined, disks: { boot: { size: "64MiB" }, data: { size: "1GiB" } } };
    const { program, images, restore } = await livedIn(t, open, blank);
    await program.edit("web", { source: images.B }).up();
    await restore("steadyvm-1");
    assert.match((await program.preview()).messages, /will reimage/);
    assert.doesNotMatch((await program.edit("web", blank).preview()).messages, /will/);
  });

  scenario("a snapshot from an earlier owner doesn't hand its NICs and tags to the new one", async (t) => {
    const { world, program, images, restore } = await livedIn(t, open, { onDelete: "keep", tags: ["old"] });
    await program.edit("web", { source: images.B }).up();
    await program.remove("web").up();
    program.vm("again", { hypervisor: world.site.hypervisor, ...world.site.args.vm, adopt: "web" });
    await program.up();
    await restore("steadyvm-1");
    assert.doesNotMatch((await program.preview()).messages, /will/);
  });

  scenario("keep prunes only ours, oldest first, and an old disk and image go with their last snapshot", async (t) => {
    const { world, program, images, restore, disks, write, snapshots } = await livedIn(t, open, {
      snapshot: { keep: 2 },
    });
    await program.edit("web", { source: images.B }).remove("A").up();
    await write(3, 4);
    await world.acts["takes a snapshot"]("web", 1);
    const [theirs] = (await snapshots()).filter((name) => !name.startsWith("steadyvm"));
    await program.edit("web", { source: images.C }).up();

    program.edit("web", { source: images.B });
    const [{ hazards }] = rowsOf(program, await program.preview());
    assert.deepEqual(
      hazards.filter(({ path }) => path === "snapshot.keep").map(({ detail }) => detail),
      ['"steadyvm-1" is past snapshot.keep', 'the old boot disk, which goes with "steadyvm-1"'],
    );
    await program.up();
    assert.deepEqual(await snapshots(), [theirs, "steadyvm-2", "steadyvm-3"].sort());
    assert.doesNotMatch(world.look().inventory.join("\n"), /\ba-[0-9a-f]{8}|boot0/);
    await program.assertSettled();
    await restore("steadyvm-2");
    assert.deepEqual(disks(), ["boot B 3", "data 4"]);
    await restore("steadyvm-3");
    assert.deepEqual(disks(), ["boot C", "data 4"]);
  });

  scenario("a snapshot is pruned though a disk of it has left the VM", async (t) => {
    const disks = { data: { size: "1GiB" }, logs: { size: "2GiB" } };
    const { world, program, snapshots } = await livedIn(t, open, { disks, snapshot: { before: "restart", keep: 1 } });
    await program.edit("web", { disks: { data: disks.data }, deleteDisks: ["logs"] }).up();
    const { messages } = await program.edit("web", { cores: 2 }).up();
    assert.match(messages, /will delete disk: the old disks.logs, which goes with "steadyvm-1"/);
    assert.deepEqual(await snapshots(), ["steadyvm-2"]);
    assert.doesNotMatch(world.look().inventory.join("\n"), /logs|disk-2/);
    await program.assertSettled();
  });

  scenario('only before: "restart" snapshots a restart, and it has the old settings', async (t) => {
    const { program, vm, restore, snapshots } = await livedIn(t, open);
    await program.edit("web", { cores: 2 }).up();
    await program.edit("web", { snapshot: { before: "restart" }, tags: ["live"] }).up();
    assert.deepEqual(await snapshots(), []);
    await program.edit("web", { cores: 4 }).up();
    await program.edit("web", { power: "stopped" }).up();
    assert.deepEqual([await snapshots(), vm().cores], [["steadyvm-1"], 4]);
    await restore("steadyvm-1");
    assert.deepEqual([vm().cores, vm().running], [2, false]);
  });

  scenario("if the snapshot fails, the change is not made and the VM runs", async (t) => {
    const { world, program, images, vm, disks, snapshots } = await livedIn(t, open);
    program.edit("web", { source: images.B, cores: 2 });
    const wrap = (driver: any) => {
      driver.vms.snapshots.take = () => Promise.reject(new SteadyError("refused", "No space is left."));
      return driver;
    };
    Object.assign(program.options, { wrap });
    const { error } = await program.up({ expectFailure: true });
    assert.match(
      error,
      /"steadyvm-1" failed, so the change was not made. No space is left. The VM is running on its old/,
    );
    await world.site.settle();
    assert.deepEqual([disks(), vm().cores, vm().running, await snapshots()], [["boot A 1", "data 2"], 1, true, []]);
  });

  scenario("a change that fails pushes out no snapshot, and protect keeps one that has a disk", async (t) => {
    const { program, images, snapshots } = await livedIn(t, open, { snapshot: { before: "restart", keep: 1 } });
    await program.edit("web", { source: images.B }).up();
    await program.edit("web", { memory: "9000GiB" }).up({ expectFailure: true });
    await program.edit("web", { memory: "128MiB" }).up();
    assert.deepEqual(await snapshots(), ["steadyvm-1", "steadyvm-2"]);
    program.vm("web", { ...program.declared.get("web")!.args, cores: 2 }, { protect: true });
    await program.up();
    assert.deepEqual(await snapshots(), ["steadyvm-1", "steadyvm-3"]);
    await program.assertSettled();
  });

  scenario("a reimage that was killed at its last write, and has been booted, is not made again", async (t) => {
    const { world, program, images, vm, disks, write, restore, snapshots } = await livedIn(t, open, {
      snapshot: { keep: 1 },
    });
    program.edit("web", { source: images.B });
    // HyperCore's swap ends with a write of the boot order.
    const nth = world.site.platform === "hypercore" ? 2 : 1;
    const label = ({ writes }: Call) => writes && disks().includes("boot B");
    await upWithFault(world.site, program, { label, nth, fault: "die before" }, "web");
    await world.site.settle();
    await world.site.byHand.start("web");
    await write(3, 4);

    assert.doesNotMatch((await program.preview()).messages, /will (reimage|delete)/);
    await program.up();
    assert.deepEqual([disks(), vm().running, await snapshots()], [["boot B 3", "data 4"], true, ["steadyvm-1"]]);
    await restore("steadyvm-1");
    assert.deepEqual(disks(), ["boot A 1", "data 2"]);
  });

  scenario("what a guest wrote after a killed run's snapshot is in a fresh one", async (t) => {
    const { world, program, images, disks, write, restore } = await livedIn(t, open);
    program.edit("web", { source: images.B });
    const label = ({ writes }: Call) => writes && snapshotsIn(world.look(), "web").length > 0;
    await upWithFault(world.site, program, { label, nth: 1, fault: "die before" }, "web");
    await world.site.settle();
    await world.site.byHand.start("web");
    await write(3, 4);
    await world.site.byHand.stop("web");

    assert.match((await program.preview()).messages, /Takes the snapshot "steadyvm-2"/);
    await program.up();
    await restore("steadyvm-2");
    assert.deepEqual(disks(), ["boot A 3", "data 4"]);
  });

  /** The guest runs on the new boot disk, and has written 3 and 4. */
  async function afterKilledReimage(t: TestContext, args: object) {
    const lived = await livedIn(t, open, args);
    const { world, program, images, vm, disks, write } = lived;
    program.edit("web", { source: images.B });
    const label = ({ writes }: Call) => writes && disks().includes("boot B") && vm().running;
    await upWithFault(world.site, program, { label, nth: 1, fault: "die before" }, "web");
    await world.site.settle();
    await write(3, 4);
    return lived;
  }

  scenario("taking back a killed reimage obeys onSourceChange, and takes a snapshot", async (t) => {
    const { program, images, disks, restore } = await afterKilledReimage(t, {});
    assert.match(await program.edit("web", { source: images.A, onSourceChange: "deny" }).refusal(), /is "deny"/);
    await program.edit("web", { onSourceChange: undefined }).up();
    assert.deepEqual(disks(), ["boot A 1", "data 4"]);
    await restore("steadyvm-2");
    assert.deepEqual(disks(), ["boot B 3", "data 4"]);
  });

  scenario("the disk of a reimage that was taken back goes with its last snapshot", async (t) => {
    const { program, images, disks } = await afterKilledReimage(t, { snapshot: { keep: 1 } });
    await program.edit("web", { source: images.A }).up();
    const { messages } = await program.edit("web", { source: images.C }).up();
    assert.match(messages, /the old boot disk, which goes with "steadyvm-2"/);
    assert.deepEqual(disks().sort(), ["boot C", "data 4"]);
    assert.deepEqual((await program.preview()).changes, []);
  });

  scenario("an up that fails to take back a killed reimage erases neither boot disk", async (t) => {
    const { world, program, images, disks, assertLeavesNothing } = await afterKilledReimage(t, { snapshot: undefined });
    const count = async () => (await world.site.inventory()).volumes;
    const before = await count();
    program.edit("web", { source: images.A, waitFor: { ip: "ipv6", timeout: "2s" } });
    assert.match((await program.up({ expectFailure: true })).error, /The newer disk stays/);
    const kept = await count();
    assert.deepEqual(disks(), ["boot A 1", "data 4"]);
    assert.ok(kept >= before);

    assert.match((await program.edit("web", { waitFor: undefined }).preview()).messages, /will delete disk/);
    await program.up();
    assert.ok((await count()) < kept);
    await assertLeavesNothing();
  });

  scenario("a killed reimage whose undoing was killed too is made anew", async (t) => {
    const { world, program, images, disks, assertLeavesNothing } = await afterKilledReimage(t, { snapshot: undefined });
    program.edit("web", { source: images.A });
    // HyperCore's undoing ends with the boot order and the disk's name.
    const nth = world.site.platform === "hypercore" ? 3 : 1;
    const label = ({ writes }: Call) => writes && disks().includes("boot A 1");
    await upWithFault(world.site, program, { label, nth, fault: "die before" }, "web");
    await world.site.settle();

    assert.match((await program.edit("web", { source: images.B }).preview()).messages, /will reimage/);
    await program.up();
    assert.deepEqual(disks().sort(), ["boot B", "data 4"]);
    await assertLeavesNothing();
  });

  scenario("the retry of a killed run keeps the only snapshot of a deleted disk", async (t) => {
    const { world, program, images, vm, disks, restore } = await livedIn(t, open, { snapshot: { keep: 1 } });
    program.edit("web", { source: images.B, disks: {}, deleteDisks: "data" });
    const label = ({ writes }: Call) => writes && vm().disks.length === 1;
    await upWithFault(world.site, program, { label, nth: 1, fault: "die before" }, "web");
    await world.site.settle();
    await program.up();
    await restore("steadyvm-1");
    assert.deepEqual(disks().sort(), ["boot A 1", "data 2"]);
  });

  scenario("a data disk that boots first is not reimaged, though the adoption doesn't declare it", async (t) => {
    const args = { bootOrder: ["data", "boot"], onDelete: "keep", snapshot: undefined };
    const { world, program, images, disks } = await livedIn(t, open, args);
    await program.remove("web").up();
    program.vm("web", { hypervisor: world.site.hypervisor, ...world.site.args.vm, adopt: "web", source: images.A });
    await program.up();
    await program.edit("web", { source: images.C }).up();
    assert.deepEqual(disks().sort(), ["boot C", "data 2"]);
  });

  scenario("a rollback brings back a disk that a killed run had added, and the one that was deleted", async (t) => {
    const { world, program, vm, disks } = await livedIn(t, open, { snapshot: undefined });
    program.edit("web", { disks: { data: { size: "1GiB" }, logs: { size: "2GiB", bus: "virtio" } }, cores: 2 });
    const label = ({ writes }: Call) => writes && !vm().running && vm().disks.length === 3 && vm().cores === 2;
    await upWithFault(world.site, program, { label, nth: 1, fault: "die before" }, "web");
    await world.site.settle();

    program.edit("web", { disks: {}, deleteDisks: "data", waitFor: { ip: "ipv6", timeout: "2s" } });
    assert.match((await program.up({ expectFailure: true })).error, /running on its old settings/);
    assert.deepEqual([disks().sort(), vm().running], [["boot A 1", "data 2", "logs"], true]);
  });

  scenario("a disk that a restore brings back to an adopted VM gets its key", async (t) => {
    const { world, program, disks, restore } = await livedIn(t, open, { onDelete: "keep" });
    await program.edit("web", { disks: {}, deleteDisks: "data" }).up();
    await program.remove("web").up();
    program.vm("web", { hypervisor: world.site.hypervisor, ...world.site.args.vm, adopt: "web" });
    await program.up();
    await restore("steadyvm-1");
    await program.edit("web", { disks: { data: { size: "1GiB" } } }).up();
    assert.deepEqual(disks(), ["boot A 1", "data 2"]);
  });

  scenario("an up waits for a restore that was killed, and a second restore finishes it", async (t) => {
    const { world, program, images, vm, disks, restore, assertLeavesNothing } = await livedIn(t, open);
    await program.edit("web", { source: images.B }).up();
    const strike = { label: ({ writes }: Call) => writes && !vm().running, nth: 1, fault: "die after" };
    await upWithFault(world.site, program, strike, "web", () => restore("steadyvm-1", true));
    await world.site.settle();
    assert.match(await program.refusal(), /restore to the snapshot "steadyvm-1" is under way, or was cut short/);
    assert.match(
      (await restore("nightly", true)).error,
      /no snapshot of it that is called "nightly". Ours are steadyvm-1/,
    );
    await restore(" SteadyVM-1");
    assert.deepEqual([disks(), vm().running], [["boot A 1", "data 2"], true]);
    await assertLeavesNothing();
  });
}

/** For a platform that has a revert of its own. */
export function revertSuite(title: string, open: () => Promise<World>, options = {}) {
  void test(
    `after a revert with the platform's own tools, the preview tells the truth, on ${title}`,
    options,
    async (t) => {
      const cloudInit = (user: string) => ({ user, onChange: "reimage" });
      const { world, program, images, disks, write, assertLeavesNothing } = await livedIn(t, open, {
        cloudInit: cloudInit("ann"),
      });
      await program.edit("web", { source: images.B, cloudInit: cloudInit("bob") }).up();
      await write(3, 4);
      await world.acts["reverts to a snapshot"]("web", 0);
      await world.site.byHand.start("web");
      assert.match((await program.preview()).messages, /will reimage: source "a-\w+" -> "b-\w+"/);

      await program.edit("web", { source: images.A, cloudInit: cloudInit("ann") }).assertSettled();
      const { inventory } = world.look();
      await program.up();
      assert.deepEqual([disks(), world.look().inventory], [["boot A 1", "data 2"], inventory]);
      await program.edit("web", { tags: ["later"] }).up();
      assert.deepEqual(disks(), ["boot A 1", "data 2"]);
      await assertLeavesNothing();
    },
  );
}
