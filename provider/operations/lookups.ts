import pLimit from "p-limit";
import type { Driver } from "../drivers/contract";
import type { NetworkInfo, NodeInfo, StorageInfo, VmInfo } from "../drivers/inventory";
import { nameOf, type ObservedVm } from "../drivers/model";
import { lowerCased, tagsOf } from "../plan/differences/settings";
import { isOff } from "../plan/power";
import type { LookupSubject } from "../schema/lookups";
import { valueAt } from "../schema/paths";

export interface Found {
  vms: VmInfo;
  nodes: NodeInfo;
  storages: StorageInfo;
  networks: NetworkInfo;
}

const LISTS: { [Of in LookupSubject]: (driver: Driver) => Promise<Found[Of][]> } = {
  vms: async ({ vms }) =>
    (await pLimit(12).map(await vms.list(), (vm) => vm.look())).flatMap((vm) => (vm ? infoOf(vm) : [])),
  nodes: ({ inventory }) => inventory.nodes(),
  storages: ({ inventory }) => inventory.storages(),
  networks: ({ inventory }) => inventory.networks(),
};

function infoOf(vm: ObservedVm): VmInfo {
  const { node, template, cores, memory } = vm.stored.settings;
  return {
    name: nameOf(vm),
    vmId: vm.vmId,
    uuid: vm.uuid,
    node: node?.toString(),
    powerState: isOff(vm) ? "stopped" : "running",
    template: Boolean(template),
    tags: tagsOf(vm.stored),
    cores: Number(cores) || undefined,
    memory: Number(memory) || undefined,
  };
}

/** A list has to hold all that its filter gives. */
function passes(value: unknown, filter: unknown): boolean {
  if (!Array.isArray(value)) return value === filter;
  return lowerCased([filter].flat() as string[]).every((each) => lowerCased(value as string[]).includes(each));
}

/** Sorted by name, so that a program that takes the first entry gets the same one each time. */
export async function lookUp<Of extends LookupSubject>(
  driver: Driver,
  subject: Of,
  filters: object,
): Promise<Found[Of][]> {
  const found = (await LISTS[subject](driver)).filter((entry) =>
    Object.entries(filters).every(([key, filter]) => passes(valueAt(entry, key), filter)),
  );
  const keyOf = (entry: Found[Of]): string => `${entry.name} ${"node" in entry ? entry.node : ""}`;
  return found.sort((one, other) => keyOf(one).localeCompare(keyOf(other), "en", { numeric: true }));
}
