// After a deliberate change of behaviour, `UPDATE=1 npm test -- test/contract/forecast.test.ts` rewrites the docs.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { test, type TestContext } from "node:test";
import { z } from "zod";
import { PLATFORMS } from "../../provider/drivers";
import { schemasFor } from "../../provider/schema";
import { isPlainObject } from "../../provider/schema/paths";
import { digestOf, serveFiles, tinyIso, tinyQcow2 } from "../images/fixtures";
import { lab, virsh } from "../lab/libvirt";
import { hypercoreSite } from "../sites/hypercore";
import { libvirtSite } from "../sites/libvirt";
import { proxmoxSite } from "../sites/proxmox";
import { MIB, OTHER_IMAGE, type Site } from "../sites/site";
import { needs } from "../support/needs";
import { Program } from "../support/program";
import { type Case, imageCases, powerCases, SHARE, type Spares, tokenCases, vmCases } from "./forecast-cases";
import { generalised, holdToDocs, labelOf } from "./forecast-table";
import { type Scene, Trial } from "./forecast-trial";
import { declareWeb } from "./setting";

interface Stage {
  site: Site;
  spares: Omit<Spares, "imageUrl" | "checksum">;
  /** The secrets of the site's tokens. */
  secrets?: () => string;
}

const STAGES: Record<Site["platform"], () => Promise<Stage>> = {
  async proxmox() {
    const nodes = ["pve1", "pve2"].map((name) => ({ name, bridges: ["vmbr0", "vmbr1"] }));
    const site = await proxmoxSite("9.2", { nodes });
    await site.sim.api("POST", "/pools", { poolid: "lab" });
    site.sim.addUser("ci@pve");
    site.sim.addVm({ name: "donor", config: { hostpci0: "0000:01:00.0" } }).delete();
    const secrets = () =>
      site.sim
        .tokens()
        .map(({ secret }) => secret)
        .join();
    return {
      site,
      secrets,
      spares: {
        network: "vmbr1",
        storage: "shared",
        user: "ci@pve",
        role: "PVEVMUser",
        iso: site.sim.addIso("tools.iso"),
      },
    };
  },
  async libvirt() {
    const iso = path.join(lab.dir, "tools.iso");
    writeFileSync(iso, tinyIso());
    const reserve = /<range start='([\d.]+)'/.exec(await virsh("net-dumpxml", lab.network))![1];
    return {
      site: await libvirtSite(),
      spares: { network: lab.secondNetwork, storage: lab.pool, role: "", iso, reserve },
    };
  },
  async hypercore() {
    const site = await hypercoreSite("strict");
    site.sim.addSnapshotSchedule("nightly");
    site.sim.addIso("tools.iso");
    // There a disk is known by its content, so two copies of one image differ only once a guest has written to them.
    const settle = site.settle.bind(site);
    site.settle = async () => {
      await settle();
      for (const vm of site.sim.vms().filter(({ stored }) => stored.numVCPU > 0))
        for (const { uuid, bootable, content } of vm.stored.disks)
          if (bootable && !content.startsWith("used")) vm.editDisk(uuid, { content: `used ${randomUUID()}` });
    };
    site.sim.addShare({ ...SHARE, exports: { "web/vm.xml": {} } });
    const secrets = () =>
      site.sim
        .users()
        .map(({ password }) => password)
        .join();
    return { site, secrets, spares: { network: "any", storage: "any", role: "Backup", iso: "tools.iso" } };
  },
};

function imageAndVm({ site }: Stage, subject: string, args = {}): Scene {
  const { program } = declareWeb(site, args);
  program.image("other", { hypervisor: site.hypervisor, path: OTHER_IMAGE, ...site.args.image });
  return { site, program, subject, watched: subject === "web" ? ["web", "old"] : ["web"] };
}

const schemas = schemasFor(PLATFORMS);
const RESOURCES = {
  ClonedVm: { schema: schemas.clonedVm.block, cases: vmCases, scene: async (stage: Stage) => imageAndVm(stage, "web") },
  DiskImport: {
    schema: schemas.diskImport.block,
    cases: imageCases,
    scene: async (stage: Stage) => imageAndVm(stage, "base", { disks: {} }),
  },
  PowerState: {
    schema: schemas.powerState.block,
    cases: powerCases,
    async scene({ site }: Stage): Promise<Scene> {
      for (const name of ["old", "web"]) await site.byHand.make(name);
      await site.byHand.stop("web");
      const program = new Program({ clock: site.clock });
      const { shutdown } = site.args.vm as { shutdown?: object };
      program.power("power", { hypervisor: site.hypervisor, vm: "old", restartOn: "old", shutdown });
      return { site, program, subject: "power", watched: ["old", "web"] };
    },
  },
  ApiToken: {
    schema: schemas.apiToken.block,
    cases: tokenCases,
    async scene({ site, secrets }: Stage): Promise<Scene> {
      const program = new Program({ clock: site.clock });
      program.token("ci", { hypervisor: site.hypervisor, ...site.args.token });
      return { site, program, subject: "ci", watched: [], identity: secrets };
    },
  },
};

/** The paths of a schema's arguments. One that takes several forms, or links to a resource, counts as one. */
function argumentsOf(schema: any, at = ""): string[] {
  if (at.endsWith(".source") || at.endsWith(".dns") || at.endsWith(".jump") || at.endsWith(".rules")) return [at];
  if (schema.properties)
    return Object.entries(schema.properties).flatMap(([key, each]) => argumentsOf(each, at ? `${at}.${key}` : key));
  if (schema.additionalProperties) return argumentsOf(schema.additionalProperties, `${at}.*`);
  return schema.items?.properties ? argumentsOf(schema.items, `${at}[]`) : [at];
}

function covered({ path: at, to }: Case): string[] {
  const inner = isPlainObject(to) && !/disks|nics/.test(at) ? Object.keys(to).map((key) => `${at}.${key}`) : [];
  return [at.replace(/^hypervisor\..*/, "hypervisor"), ...inner].map(generalised);
}

async function tryAll(t: TestContext, platform: Site["platform"], resource: keyof typeof RESOURCES) {
  const stage = await STAGES[platform]();
  t.after(() => stage.site.close());
  const files = await serveFiles(t, { "third.qcow2": tinyQcow2("third", 64 * MIB) });
  const checksum = `sha256:${digestOf(readFileSync(OTHER_IMAGE)).hex}`;
  const { schema, cases } = RESOURCES[resource];
  const all = cases(stage.site, { ...stage.spares, imageUrl: files.url("third.qcow2"), checksum });

  const tried = all.flatMap(covered);
  const untried = argumentsOf(z.toJSONSchema(schema, { io: "input", unrepresentable: "any" })).filter(
    (argument) => !tried.includes(argument),
  );
  assert.deepEqual(untried, [], "these arguments need a case in forecast-cases.ts");

  const trial = new Trial(await RESOURCES[resource].scene(stage));
  await trial.begin();
  const outcomes = new Map<string, string>();
  for (const each of all.filter(({ untried: isSkipped }) => !isSkipped)) {
    const outcome = await trial.run(each).catch((error: Error) => {
      throw new Error(`${labelOf(each)}: ${error.message}`);
    });
    if (!each.unlisted) outcomes.set(labelOf(each), outcome);
  }
  await holdToDocs(resource, platform, outcomes);
}

for (const platform of ["proxmox", "hypercore", "libvirt"] as const) {
  for (const resource of ["ClonedVm", "DiskImport", "PowerState", "ApiToken"] as const) {
    if (platform === "libvirt" && resource === "ApiToken") continue;
    const options = platform === "libvirt" ? needs("libvirt") : {};
    test(`${platform}: every change to ${resource} goes as forecast, and as docs/changes.md says`, options, (t) =>
      tryAll(t, platform, resource),
    );
  }
}
