// The filters of getVms(), getNodes(), getStorages() and getNetworks().
import { z } from "zod";
import { type Block, block, optional, type SpecOf } from "./declare";
import { hypervisorArgument, type HypervisorSpec } from "./hypervisor";
import type { PlatformSchema } from "./platform";
import { line, listOf, oneOf } from "./scalars";

const name = optional(line, "Only those with this name.");
const node = optional(line, "Only those on this node.");

const FILTERS = {
  vms: {
    name,
    node,
    tags: optional(listOf(line), "Only those that have all of these tags, in any letter case."),
    template: optional(z.boolean(), "Only templates, or with `false` no templates."),
    powerState: optional(oneOf("running", "stopped"), "Only those in this state."),
  },
  nodes: { name, online: optional(z.boolean(), "Only those that are online, or with `false` offline.") },
  storages: {
    name,
    node,
    content: optional(oneOf("disk", "iso"), "Only those that take disks, or ISOs."),
    shared: optional(z.boolean(), "Only those that all nodes share, or with `false` the others."),
  },
  networks: { name, node },
};

export type LookupSubject = keyof typeof FILTERS;
export type LookupSpec<Of extends LookupSubject> = SpecOf<(typeof FILTERS)[Of]> & { hypervisor: HypervisorSpec };

export const LOOKUP_SUBJECTS = Object.keys(FILTERS) as LookupSubject[];

/** As in "getVms". */
export function lookupName(subject: LookupSubject): string {
  return `get${subject.charAt(0).toUpperCase()}${subject.slice(1)}`;
}

export function lookupBlock<Of extends LookupSubject>(
  platforms: readonly PlatformSchema[],
  subject: Of,
): Block<LookupSpec<Of>> {
  const shape = { hypervisor: hypervisorArgument(platforms), ...FILTERS[subject] };
  const doc = `Where \`${lookupName(subject)}()\` looks, and for what.`;
  return block(`G${lookupName(subject).slice(1)}Args`, doc, shape) as Block<unknown> as Block<LookupSpec<Of>>;
}
