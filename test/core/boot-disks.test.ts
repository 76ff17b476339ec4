// When a boot disk is replaced and when it stays, on every platform.
import assert from "node:assert/strict";
import { copyFileSync, readFileSync } from "node:fs";
import path from "node:path";
import { describe, type TestContext, test } from "node:test";
import { SteadyError } from "../../provider/errors";
import { declareWeb, factsOf } from "../contract/setting";
import { digestOf, serveFiles, tempDir } from "../images/fixtures";
import { libvirtSite } from "../sites/libvirt";
import { IMAGE, OTHER_IMAGE, type Site } from "../sites/site";
import { needs } from "../support/needs";
import { SIMULATORS } from "./setting";

const SITES: [string, () => Promise<Site>, { skip?: string }][] = [
  ["Proxmox", SIMULATORS.proxmox, {}],
  ["HyperCore", SIMULATORS.hypercore, {}],
  ["libvirt", libvirtSite, needs("libvirt")],
];

for (const [platform, open, options] of SITES) {
  /** The VM is applied first. Afterwards, a destroy has to leave the site as it was. */
  function holds(claim: string, body: (setting: Awaited<ReturnType<typeof begin>>, t: TestContext) => Promise<void>) {
    void test(claim, async (t) => {
      const site = await open();
      t.after(() => site.close());
      const empty = await site.inventory();
      const setting = await begin(site);
      try {
        await body(setting, t);
      } finally {
        await setting.program.destroy();
      }
      assert.deepEqual(await site.inventory(), empty);
    });
  }

  async function begin(site: Site) {
    const { program } = declareWeb(site);
    await program.up();
    const before = await factsOf(site);
    const setOptions = (given: object) => void Object.assign(program.declared.get("web")!.options, given);
    const assertUntouched = async () => assert.deepEqual(await factsOf(site), before);
    return { site, program, before, setOptions, assertUntouched };
  }

  void describe(platform, options, () => {
    holds(
      "an image's new name, file, checksum, mirror or copy reimages nothing",
      async ({ program, site, assertUntouched }, t) => {
        const copy = path.join(tempDir(t), "copy.qcow2");
        copyFileSync(IMAGE, copy);
        const bytes = readFileSync(IMAGE);
        const url = (await serveFiles(t, { "mirror.qcow2": bytes })).url("mirror.qcow2");
        const checksum = `sha256:${digestOf(bytes).hex}`;
        for (const edit of [
          { name: "renamed" },
          { path: copy, checksum },
          { path: undefined, url, name: "mirrored" },
        ]) {
          assert.doesNotMatch((await program.edit("base", edit).preview()).messages, /will (reimage|restart)/);
          await program.up();
          await assertUntouched();
        }
        const source = program.image("twin", { hypervisor: site.hypervisor, path: IMAGE, ...site.args.image });
        await program.remove("base").edit("web", { source }).up();
        await assertUntouched();
        await program.assertSettled();
      },
    );

    holds("protect refuses in preview whatever erases a disk", async ({ program, setOptions, assertUntouched }) => {
      setOptions({ protect: true });
      assert.match(
        await program.edit("base", { path: OTHER_IMAGE }).refusal(),
        /source: would erase a disk .* protect/,
      );
      program.edit("base", { path: IMAGE }).edit("web", { disks: {}, deleteDisks: ["data"] });
      assert.match((await program.up({ expectFailure: true })).error, /disks\.data: would erase a disk .* protect/);
      await assertUntouched();
    });

    holds("an ignored source keeps its boot disk, and its old image goes with it", async (setting) => {
      const { program, site, before, setOptions, assertUntouched } = setting;
      const one = await site.inventory();
      assert.match(
        await program.edit("base", { path: OTHER_IMAGE }).edit("web", { onSourceChange: "deny" }).refusal(),
        /"deny"/,
      );
      assert.doesNotMatch(
        (await program.edit("web", { onSourceChange: "ignore" }).up()).messages,
        /will (reimage|restart)/,
      );
      setOptions({ ignoreChanges: ["source"] });
      await program.edit("web", { onSourceChange: undefined }).up();
      await program.assertSettled();
      await assertUntouched();

      setOptions({ ignoreChanges: [] });
      assert.match((await program.up()).messages, /will reimage: source/);
      assert.notEqual((await factsOf(site)).disks[0].id, before.disks[0].id);
      assert.deepEqual(await site.inventory(), one);
    });

    holds("a reimage that failed and is reverted changes nothing", async ({ program, site, before }) => {
      await program.edit("base", { path: OTHER_IMAGE }).edit("web", { memory: "9000GiB" }).up({ expectFailure: true });
      const { messages } = await program.edit("base", { path: IMAGE }).edit("web", { memory: "128MiB" }).up();
      assert.doesNotMatch(messages, /will (reimage|restart)/);
      assert.deepEqual((await factsOf(site)).disks, before.disks);
    });

    holds(
      "a rollback undoes only its own change, and never a reimage that came into service",
      async ({ program, site, before }) => {
        program.options.wrap = (driver) => {
          const start: typeof driver.vms.start = (...args) =>
            driver.vms.start(...args).finally(() => program.current.kill());
          return { ...driver, vms: { ...driver.vms, start } };
        };
        await program.edit("base", { path: OTHER_IMAGE }).up({ expectFailure: true });
        await site.settle();
        const inService = await factsOf(site);
        assert.notEqual(inService.disks[0].id, before.disks[0].id);

        program.options.wrap = (driver) => {
          const apply: typeof driver.vms.apply = async (vm, changes, ...rest) => {
            if (changes.some((change) => "key" in change && change.key === "description"))
              throw new SteadyError("refused", "No.");
            return driver.vms.apply(vm, changes, ...rest);
          };
          return { ...driver, vms: { ...driver.vms, apply } };
        };
        const { messages } = await program
          .edit("web", { description: "new", restart: "deny" })
          .up({ expectFailure: true });
        assert.match(messages, /will delete disk: what an earlier run had detached/);
        assert.deepEqual(await factsOf(site), inService);

        program.options.wrap = undefined;
        await program.up();
        assert.deepEqual((await factsOf(site)).disks, inService.disks);
      },
    );
  });
}
