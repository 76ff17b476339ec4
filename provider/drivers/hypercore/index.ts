import { SteadyError } from "../../errors";
import type { Clock } from "../../time";
import type { Driver, VmDriver } from "../contract";
import { type Disk, diskAddress, type ObservedVm } from "../model";
import { HypercoreApi } from "./api";
import { apply } from "./apply";
import type { HypercoreConnection } from "./connection";
import { create, draft, resolveSource } from "./create";
import { declarable } from "./declarable";
import { macOf } from "./devices";
import { Disks } from "./disks";
import { Images } from "./images";
import { inventoryOf } from "./inventory";
import { Isos } from "./isos";
import { withRecord } from "./notes";
import type { Vm } from "./observe";
import { forceOff, requestShutdown, start } from "./power";
import { rules } from "./rules";
import { Site } from "./site";
import { Snapshots } from "./snapshot-driver";
import { survey } from "./survey";
import { Tokens } from "./tokens";
import { validate } from "./validate";
import type { Domain } from "./wire";

export function openHypercore(connection: HypercoreConnection, clock: Clock): Driver<Vm> {
  const api = new HypercoreApi(connection, clock);
  const site = new Site(api);
  return {
    label: api.label,
    identity: async () => (await site.cluster()).uuid,
    vms: vmDriver(site),
    images: new Images(site),
    isos: new Isos(site),
    inventory: inventoryOf(site),
    tokens: new Tokens(api),
    survey: () => survey(site),
    close: () => api.close(),
  };
}

function vmDriver(site: Site): VmDriver<Vm> {
  const describeAll = (domains: Domain[]): Promise<Vm[]> => Promise.all(domains.map((each) => site.describe(each)));

  return {
    ...rules,
    snapshots: new Snapshots(site),
    async observe({ uuid }) {
      const domain = await site.get(uuid);
      return domain && site.describe(domain);
    },
    declarable: async (vm) => declarable(vm),
    find: async (nameOrId, options) => describeAll(await site.find(nameOrId, options)),
    list: async () => (await site.all()).map((domain) => ({ vmId: domain.uuid, look: () => site.describe(domain) })),
    resolveSource: (query) => resolveSource(site, query),
    draft: (request) => draft(site, request),
    validate: (vm, changes) => validate(site, vm, changes),
    create: (request, unfinished, reporter) => create(site, request, unfinished, reporter),

    writeRecord: (vm, record) => site.patch(vm, "write the VM's record", (domain) => withRecord(domain, record)),
    async prepare(vm, change) {
      if (change.kind === "reimage") await new Disks(site, vm).prepare(change);
    },
    apply: (vm, changes) => apply(site, vm, changes),
    async erase(vm, leftovers) {
      for (const leftover of leftovers) await new Disks(site, vm).erase(leftover);
    },

    holdSlowWork: () => site.api.slowWork.hold(),
    start: (vm, reporter) => start(site, vm, reporter),
    resume: (vm, reporter) => start(site, vm, reporter),
    requestShutdown: (vm) => requestShutdown(site, vm),
    forceOff: (vm) => forceOff(site, vm),
    async addresses(vm) {
      const { netDevs = [] } = (await site.get(vm.uuid)) ?? {};
      const known = netDevs.filter(({ ipv4Addresses }) => ipv4Addresses?.length);
      return Object.fromEntries(known.map((nic) => [macOf(nic), nic.ipv4Addresses ?? []]));
    },

    validateDestroy: async (vm, ours) => foreignDisks(vm, ours),
    async destroy(vm, ours) {
      const domain = await site.get(vm.uuid);
      if (!domain) return;
      const obstacle = foreignDisks(await site.describe(domain), ours);
      if (obstacle) throw new SteadyError("refused", obstacle);
      await site.delete(vm);
    },
  };
}

function foreignDisks({ stored }: ObservedVm, ours: Disk[]): string | undefined {
  const foreign = stored.disks.filter((disk) => !ours.some(({ id }) => id === disk.id)).map(diskAddress);
  if (foreign.length === 0) return undefined;
  const remedy = 'Copy what you need and delete it there, or set onDelete: "keep".';
  return `Someone else attached ${foreign.join(", ")}, and HyperCore deletes every disk with its VM. ${remedy}`;
}
