// What has to hold on every platform. Each outcome is read from the site, never from our own outputs.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import { GIB, IMAGE, MIB, OTHER_IMAGE, type Site } from "../sites/site";
import { Program } from "../support/program";
import { assertStarts, declareWeb, factsOf } from "./setting";

interface SuiteOptions {
  skip?: string;
  /** The VM's name, on a host where "web" may be taken. Tests that need a VM made by hand are left out there. */
  ownHost?: string;
}

export function contractSuite(title: string, open: () => Promise<Site>, { skip, ownHost }: SuiteOptions = {}) {
  const name = ownHost ?? "web";

  async function begin(site: Site, args?: object) {
    const declared = declareWeb(site, args, { stack: name, env: ownHost ? (process.env as never) : {} }, name);
    const facts = () => factsOf(site, name);
    return { ...declared, site, facts, empty: await site.inventory() };
  }

  /** Every test begins with the VM applied, and ends with a destroy that has to leave the site as it was. */
  function holds(
    claim: string,
    args: object,
    body: (setting: Awaited<ReturnType<typeof begin>>) => Promise<unknown>,
    byHand = false,
  ) {
    void test(claim, { skip: byHand && ownHost ? "it needs a VM or a disk made by hand" : undefined }, async (t) => {
      const site = await open();
      t.after(() => site.close());
      const setting = await begin(site, args);
      try {
        await setting.program.up();
        await body(setting);
      } finally {
        if (!byHand) await setting.program.destroy();
      }
      if (!byHand) assert.deepEqual(await site.inventory(), setting.empty);
    });
  }

  void describe(`the contract on ${title}`, { skip }, () => {
    holds("a CPU change is foretold, costs one restart and ends running", {}, async ({ program, facts, site }) => {
      const before = await facts();
      assert.deepEqual(
        [before.power, before.cores, before.memory, before.disks[1].size],
        ["running", 1, 128 * MIB, GIB],
      );
      await program.assertSettled();

      const seen = site.calls().length;
      const { messages } = await program.edit("web", { cores: 2 }).preview();
      const advice = " With headroom in maxCores, the next rise needs no restart.";
      const hasHeadroom = ["proxmox", "libvirt"].includes(site.platform);
      assert.equal(messages, `will restart: cores 1 -> 2 needs the VM off. Ends running.${hasHeadroom ? advice : ""}`);
      const writes = site
        .calls()
        .slice(seen)
        .filter((call) => call.writes && !/ticket|log(in|out)/.test(call.label));
      assert.deepEqual(writes, []);

      await program.up();
      const after = await facts();
      assert.deepEqual(
        [after.power, after.cores, after.id, after.macs, after.disks],
        ["running", 2, before.id, before.macs, before.disks],
      );
      assertStarts(before, after, 1);
      await program.refresh();
      await program.assertSettled();
    });

    holds("pinned MACs pass from one NIC to another", {}, async ({ program, facts, site }) => {
      const [a, b] = ["52:54:00:00:00:0a", "52:54:00:00:00:0b"];
      for (const macs of [[a, b], [b, a], [a]]) {
        await program.edit("web", { nics: macs.map((mac) => ({ ...site.args.nic, mac })) }).up();
        const now = await facts();
        assert.deepEqual([now.macs, now.stored.macs], [macs, macs]);
        await program.assertSettled();
      }
    });

    holds("many changes together cost one restart, and text costs none", {}, async ({ program, facts, site }) => {
      const before = await facts();
      const disks = { data: { size: "2GiB" }, logs: { size: "1GiB" } };
      await program.edit("web", { cores: 2, memory: "192MiB", disks, nics: [site.args.nic, site.args.nic] }).up();
      await program.edit("web", { description: "serves the site", tags: ["prod"] }).up();
      const after = await facts();
      assert.deepEqual(
        [after.cores, after.memory, after.macs.length, after.description],
        [2, 192 * MIB, 2, "serves the site"],
      );
      assert.deepEqual(after.disks.slice(1), [
        { id: before.disks[1].id, size: 2 * GIB },
        { id: after.disks[2].id, size: GIB },
      ]);
      assertStarts(before, after, 1);
      await program.assertSettled();
    });

    holds(
      "a VM stopped by hand is started, with its changes made while it is off",
      {},
      async ({ program, facts, site }) => {
        await site.byHand.stop(name);
        const before = await facts();
        assert.match((await program.preview()).messages, /^will start: power stopped -> running \(drift\)/);
        await program.edit("web", { cores: 2 }).up();
        const after = await facts();
        assert.deepEqual([after.power, after.cores], ["running", 2]);
        assertStarts(before, after, 1);
      },
    );

    holds("a VM meant to stay off is never started", { power: "stopped" }, async ({ program, facts }) => {
      await program.edit("web", { cores: 2 }).up();
      const { power, cores, starts } = await facts();
      assert.deepEqual([power, cores, starts ?? 0], ["stopped", 2, 0]);
      await program.edit("web", { power: "running" }).up();
      assert.match(
        (await program.edit("web", { power: "stopped" }).up()).messages,
        /will stop: power running -> stopped/,
      );
      assert.equal((await facts()).power, "stopped");
    });

    holds("settings that won't start are rolled back", {}, async ({ program, facts, site }) => {
      const before = await facts();
      const edit = {
        cores: 2,
        memory: "9000GiB",
        nics: [site.args.nic, site.args.nic],
        disks: { data: { size: "1GiB" }, logs: { size: "1GiB" } },
      };
      const { error } = await program.edit("web", edit).up({ expectFailure: true });
      assert.match(error, /Could not update VM "web"\..*The VM is running on its old settings/);
      assert.deepEqual({ ...(await facts()), starts: 0 }, { ...before, starts: 0 });
    });

    holds(
      "defer lists what waits, deny refuses, and the variable overrides both",
      { restart: "defer" },
      async ({ program, facts }) => {
        const before = await facts();
        await program.edit("web", { cores: 2, description: "live" }).up();
        assert.deepEqual(program.outputs("web").pendingChanges, ["cores 1 -> 2"]);
        await program.assertSettled();
        assert.match(await program.edit("web", { restart: "deny" }).refusal(), /restart: is "deny".*cores/);
        await program.up({ expectFailure: true });
        const held = await facts();
        assert.deepEqual([held.power, held.cores, held.description], ["running", 1, "live"]);

        await program.up({ env: { STEADYVM_RESTART: " Allow" } });
        assert.equal((await facts()).cores, 2);
        assertStarts(before, await facts(), 1);
        assert.deepEqual(program.outputs("web").pendingChanges, []);
      },
    );

    holds("a deferred change that is reverted costs no restart", { restart: "defer" }, async ({ program, facts }) => {
      const before = await facts();
      await program.edit("web", { cores: 2 }).up();
      await program.edit("web", { cores: 1, restart: "allow" }).up();
      assert.deepEqual(await facts(), before);
    });

    holds("a new source swaps only the boot disk, in one restart", {}, async ({ program, facts, site }) => {
      const [before, inventory] = [await facts(), await site.inventory()];
      assert.match((await program.edit("base", { path: OTHER_IMAGE }).preview()).messages, /will reimage: source/);
      await program.up();
      const after = await facts();
      assert.deepEqual(
        [after.power, after.id, after.macs, after.disks[1]],
        ["running", before.id, before.macs, before.disks[1]],
      );
      assert.notEqual(after.disks[0].id, before.disks[0].id);
      assertStarts(before, after, 1);
      assert.deepEqual(await site.inventory(), inventory);
      await program.assertSettled();
    });

    holds("a reimage that won't start goes back to the old boot disk", {}, async ({ program, facts, site }) => {
      const before = await facts();
      const source = program.image("next", { hypervisor: site.hypervisor, path: OTHER_IMAGE, ...site.args.image });
      program.edit("web", { source, memory: "9000GiB" });
      await program.up({ expectFailure: true });
      const after = await facts();
      assert.deepEqual([after.power, after.disks], ["running", before.disks]);
      await program.remove("web").up();
    });

    holds("no edit loses a disk unless deleteDisks and the preview name it", {}, async ({ program, facts }) => {
      const before = await facts();
      assert.match(
        await program.edit("web", { disks: { data: { size: "512MiB" } } }).refusal(),
        /disks\.data\.size: 512MiB is less than its 1GiB/,
      );
      assert.match(
        await program.edit("web", { disks: { renamed: { size: "1GiB" } } }).refusal(),
        /disks\.data: .*deleteDisks/,
      );
      await program.up({ expectFailure: true });
      assert.deepEqual(await facts(), before);

      const { messages } = await program.edit("web", { disks: {}, deleteDisks: ["data"], cores: 2 }).up();
      assert.match(messages, /^will delete disk: disks\.data removed \(1GiB\)/);
      assert.deepEqual((await facts()).disks, [before.disks[0]]);
      await program.assertSettled();
    });

    holds(
      "changed user-data is refused until onChange says what to do",
      { cloudInit: { user: "ops" } },
      async ({ program, facts }) => {
        const before = await facts();
        assert.match(await program.edit("web", { cloudInit: { user: "dev" } }).refusal(), /cloudInit: .*onChange/);
        const { messages } = await program.edit("web", { cloudInit: { user: "dev", onChange: "ignore" } }).up();
        assert.match(messages, /the guest keeps what it has/);
        await program.edit("web", { cloudInit: undefined }).up();
        assert.deepEqual(await facts(), before);
      },
    );

    holds(
      "a PowerState decides for an unmanaged VM, and restarts it once on request",
      { power: "unmanaged" },
      async ({ program, facts, site, web }) => {
        const before = await facts();
        assert.equal(before.power, "stopped");
        program.power("power", {
          hypervisor: site.hypervisor,
          vm: web,
          restartOn: [1],
          shutdown: (site.args.vm as any).shutdown,
        });
        await program.up();
        assert.match(
          (await program.edit("power", { restartOn: [2] }).up()).messages,
          /will restart: restartOn has changed/,
        );
        await program.edit("web", { cores: 2 }).up();
        const after = await facts();
        assert.deepEqual([after.power, after.cores], ["running", 2]);
        assertStarts(before, after, 3);
        await program.assertSettled();
      },
    );

    holds("another stack neither takes the name nor fights over power", {}, async ({ facts, site, program }) => {
      const before = await facts();
      for (const stack of ["other", name]) {
        const rival = new Program({ ...program.options, stack });
        rival.vm("web", { hypervisor: site.hypervisor, name, cores: 2, memory: "128MiB", ...site.args.vm });
        assert.match((await rival.up({ expectFailure: true })).error, /name: another VM is called .* adopt/);
        rival.remove("web").power("power", { hypervisor: site.hypervisor, vm: name, state: "stopped" });
        assert.match(await rival.refusal(), /the two would fight/);
        await rival.destroy();
      }
      assert.deepEqual(await facts(), before);
    });

    holds("a VM that is gone is made anew", {}, async ({ program, facts, site }) => {
      const before = await facts();
      await site.byHand.delete(name);
      const { changes, messages } = await program.up();
      assert.deepEqual(changes, ["replace web"]);
      assert.match(messages, /will replace: the VM is gone/);
      assert.notEqual((await facts()).id, before.id);
    });

    holds("text full of markup reads back unchanged", {}, async ({ program, facts }) => {
      const description = `"a", <b>=c & d; $(reboot) %0A 'ü' 🖥\nsecond: line #1`;
      await program.edit("web", { description }).up();
      assert.equal((await facts()).description, description);
      await program.assertSettled();
    });

    holds(
      "an adopted VM keeps its power and settings, and outlives its resource",
      {},
      async ({ program, site }) => {
        await site.byHand.make("old");
        const before = await factsOf(site, "old");
        program.vm("adopted", { hypervisor: site.hypervisor, adopt: "old" });
        await program.up();
        await program.assertSettled();
        await program.destroy();
        assert.deepEqual(await factsOf(site, "old"), before);
      },
      true,
    );

    holds(
      "a disk that someone else attached is never lost",
      {},
      async ({ program, facts, site, empty }) => {
        await site.byHand.attachDisk(name);
        await program.assertSettled();
        const before = await facts();
        await program.edit("web", { cores: 2 }).up();
        assert.deepEqual((await facts()).disks, before.disks);

        // Where a disk can't outlive its VM, the VM stays.
        const { errors } = await program.destroy({ expectFailure: "maybe" });
        if (errors.length > 0)
          assert.deepEqual([(await facts()).power, (await facts()).disks], ["running", before.disks]);
        else assert.equal((await site.inventory()).volumes, empty.volumes + 1);
      },
      true,
    );

    void test("a wrong checksum leaves nothing behind", async (t) => {
      const site = await open();
      t.after(() => site.close());
      const { program, empty } = await begin(site);
      const { error } = await program
        .edit("base", { path: IMAGE, checksum: `sha256:${"0".repeat(64)}` })
        .up({ expectFailure: true });
      assert.match(error, /checksum/);
      assert.deepEqual(await site.inventory(), empty);
    });
  });
}
