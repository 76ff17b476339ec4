// Installing from an ISO, on each platform. What a drive holds is read from the site itself.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test, type TestContext } from "node:test";
import { digestOf, tempFile, tinyIso } from "../images/fixtures";
import { virsh } from "../lab/libvirt";
import { hypercoreSite } from "../sites/hypercore";
import { libvirtSite } from "../sites/libvirt";
import { proxmoxSite } from "../sites/proxmox";
import { IMAGE, type Site } from "../sites/site";
import { needs } from "../support/needs";
import { Program } from "../support/program";

interface Stage {
  site: Site;
  /** The digest of what each drive of "web" holds, or "" if it is empty. */
  discs: () => Promise<string[]>;
  bootOrder: () => Promise<unknown>;
  snapshot: (verb: "take" | "delete") => unknown;
}

const STAGES: Record<string, () => Promise<Stage>> = {
  async proxmox() {
    const site = await proxmoxSite("9.2");
    const vm = () => site.sim.vm("web");
    const contentOf = (volume: string | null) =>
      site.sim.volumes().find(({ volid }) => volid === volume)?.content ?? "";
    return {
      site,
      discs: async () => Object.values(vm().cds).map(contentOf),
      bootOrder: async () => [vm().stored.boot, vm().running?.boot],
      snapshot: (verb) => (verb === "take" ? vm().takeSnapshot("monday") : vm().deleteSnapshot("monday")),
    };
  },
  async hypercore() {
    const site = await hypercoreSite("strict");
    const vm = () => site.sim.vm("web");
    return {
      site,
      discs: async () =>
        (vm().running ?? vm().stored).disks
          .filter(({ type }) => type === "IDE_CDROM")
          .map(({ content }) => content.replace("sha256:", "")),
      bootOrder: async () => vm().stored.bootDevices,
      snapshot: (verb) => (verb === "take" ? vm().takeSnapshot("monday") : vm().deleteSnapshot(vm().snapshots[0].uuid)),
    };
  },
  async libvirt() {
    const drives = async () => [...(await virsh("domblklist", "web", "--details")).matchAll(/cdrom +\w+ +(\S+)/g)];
    return {
      site: await libvirtSite(),
      discs: async () => (await drives()).map(([, file]) => (file === "-" ? "" : digestOf(readFileSync(file)).hex)),
      async bootOrder() {
        const disks = (await virsh("dumpxml", "web", "--inactive")).match(/<disk [^]*?<\/disk>/g)!;
        return disks.map((disk) => disk.match(/target dev='\w+'|boot order='\d'/g)!.join()).sort();
      },
      snapshot: (verb) => virsh(verb === "take" ? "snapshot-create-as" : "snapshot-delete", "web", "monday"),
    };
  },
};

const [FIRST, SECOND] = [tinyIso("first"), tinyIso("second")];
const [first, second] = [FIRST, SECOND].map((bytes) => digestOf(bytes).hex);

for (const [platform, open] of Object.entries(STAGES)) {
  const options = platform === "libvirt" ? needs("libvirt") : {};

  async function installing(t: TestContext) {
    const stage = await open();
    const { site } = stage;
    const { hypervisor, clock, args } = site;
    const [program, empty] = [new Program({ clock }), await site.inventory()];
    t.after(() => program.destroy({ expectFailure: "maybe" }).finally(() => site.close()));
    const storage = platform === "libvirt" ? args.image : {};
    const iso = (name: string, bytes: Buffer) =>
      program.image(name, { hypervisor, as: "iso", path: tempFile(t, bytes), ...storage });
    const hardware = { cores: 1, memory: "128MiB", disks: { boot: { size: "1GiB" } }, ...args.image };
    program.vm("web", {
      hypervisor,
      ...args.vm,
      ...hardware,
      cdroms: { installer: { source: iso("installer", FIRST) } },
    });
    // A resource is declared after what it refers to.
    const edit = (values: Record<string, unknown>) => {
      const web = program.edit("web", values).declared.get("web")!;
      program.remove("web").declared.set("web", web);
      return program;
    };
    return { ...stage, program, iso, edit, empty, starts: async () => (await site.facts("web"))!.starts };
  }

  test(
    `${platform}: a disc is swapped and ejected live, keeps the boot order, and goes when nothing names it`,
    options,
    async (t) => {
      const { site, program, iso, edit, discs, bootOrder, starts, empty } = await installing(t);
      await program.up();
      const order = await bootOrder();
      assert.deepEqual(await discs(), [first]);

      const swap = edit({ cdroms: { installer: { source: iso("installer", SECOND) } } });
      assert.match((await swap.preview()).messages, /will change live: cdroms.installer.source/);
      await swap.up();
      assert.deepEqual(await discs(), [second]);
      await edit({ cdroms: { installer: {} } })
        .remove("installer")
        .up();
      assert.deepEqual([await discs(), await bootOrder(), await starts()], [[""], order, 1]);
      await program.assertSettled();

      const more = edit({ cdroms: { installer: {}, drivers: { source: iso("drivers", FIRST) } } });
      assert.match((await more.up()).messages, /will restart: cdroms.drivers added/);
      assert.deepEqual([(await discs()).sort(), await starts()], [["", first], 2]);
      await edit({ cdroms: {} }).up();
      assert.deepEqual(await discs(), []);
      await program.destroy();
      assert.deepEqual(await site.inventory(), empty);
    },
  );

  test(`${platform}: an ISO stays while a snapshot names it`, options, async (t) => {
    const { program, edit, snapshot } = await installing(t);
    await edit({ power: "stopped" }).up();
    await snapshot("take");
    const { error } = await edit({ cdroms: { installer: {} } })
      .remove("installer")
      .up({ expectFailure: true });
    assert.match(error, /It is kept, because these name it: .*(monday|web)/);
    await snapshot("delete");
    assert.deepEqual((await program.up()).changes, ["delete installer"]);
  });

  test(
    `${platform}: a change of drives that can't boot is rolled back, and the wrong kind of image is refused`,
    options,
    async (t) => {
      const { site, program, edit, discs, bootOrder } = await installing(t);
      await program.up();
      const order = await bootOrder();
      const { error } = await edit({ cdroms: { other: {} }, memory: "9000GiB" }).up({ expectFailure: true });
      assert.match(error, /running on its old settings/);
      assert.deepEqual(await discs(), [first]);
      if (platform !== "hypercore") assert.deepEqual(await bootOrder(), order);

      const missing = { proxmox: "local:iso/missing.iso", libvirt: "default/missing.iso" }[platform] ?? "missing.iso";
      assert.match(
        await edit({ cdroms: { installer: { source: missing } }, memory: "128MiB" }).refusal(),
        /cdroms.installer.source: .*missing\.iso/,
      );
      assert.match(await edit({ cdroms: {}, source: program.handle("installer") }).refusal(), /source: is an ISO/);
      program.image("wrong", { hypervisor: site.hypervisor, as: "iso", path: IMAGE });
      assert.match(await edit({ source: undefined }).refusal(), /not a CD image/);
    },
  );
}
