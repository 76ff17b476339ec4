// A ClonedVm's arguments, grouped by their role.
import { z } from "zod";
import { attachmentArguments, type AttachmentsSpec } from "./attachments";
import { cloudInitBlock } from "./cloud-init";
import { argumentOf, type Block, block, optional, type SpecOf, withDefault } from "./declare";
import { diskKey, hardwareSettings, type HardwareSpec } from "./hardware";
import { hypervisorArgument, type HypervisorSpec } from "./hypervisor";
import { ignition } from "./ignition";
import { lifecycleBlock, restartPolicy } from "./lifecycle";
import { sourceLink } from "./links";
import type { PlatformSchema } from "./platform";
import { integer, line, listOf, nameOrId, oneOf, size } from "./scalars";

/** A list of one is that node. */
const nodes = listOf(line)
  .refine((names) => names.length > 0, "must name a node")
  .transform((names) => (new Set(names).size > 1 ? [...new Set(names)].sort() : names[0]!));

/** The settings that an image's `hardware` lacks. Every driver's table has an entry for each of these. */
export const vmSettings = {
  name: optional(line, "Default: the resource's name. A change is live, except on libvirt, where it restarts."),
  node: optional(
    nodes,
    "The Proxmox node to make it on. Default: the hypervisor's. A change migrates it live; a move by HA is followed. A list means any of these: a new VM goes where there is room, away from the rest of its `restartGroup`.",
  ),
  template: optional(z.boolean(), "Make it a template, which is never started. Default: `false`. A change stops it."),
  autostart: optional(
    z.boolean(),
    "Start it with its host. Default: `true` for a new VM that is meant to run. Changes live; HyperCore can't turn it off.",
    { alwaysLive: true },
  ),
  maxCores: optional(
    integer(1, 4096),
    "Headroom: up to this many, `cores` rises with no restart. Default: the source's. A change restarts, and HyperCore refuses it.",
  ),
  maxMemory: optional(
    size,
    "Headroom: up to this size, `memory` rises with no restart. Default: the source's. Adding it restarts, as does a change on libvirt. HyperCore refuses it.",
  ),
};

/** Each resource, and the argument that gives it headroom. */
export const HEADROOM = { cores: "maxCores", memory: "maxMemory" } as const;
export type Resizable = keyof typeof HEADROOM;
export const RESIZABLE = Object.keys(HEADROOM) as Resizable[];

/** What the guest is made from. */
const vmContent = {
  source: optional(
    sourceLink,
    "A `DiskImport`, a template `ClonedVm`, or the name or id of a template, VM or base volume. Default: a blank VM. Other content reimages: the boot disk alone is swapped, in one restart, and the old one is kept until the VM is ready.",
  ),
  cloudInit: optional(
    cloudInitBlock,
    "What the guest is told at its first boot. Default: nothing. A later change needs its `onChange`.",
  ),
  ignition: optional(
    ignition,
    "An Ignition config for CoreOS or Flatcar, in place of `cloudInit`. libvirt gives it to their `qemu` images through the firmware's config device, and Proxmox to their `proxmoxve` images on a CD. HyperCore refuses it.",
    { secret: true },
  ),
};

/** The record notes what each one keeps alive, and has little room on some platforms. */
const MAX_SNAPSHOTS = 20;

const snapshot = block("SnapshotArgs", "When a VM is snapshotted, so that `steadyvm restore` can take a change back.", {
  before: withDefault(
    oneOf("erase", "restart"),
    "erase",
    '`"erase"`, the default, is a reimage or a deleted disk. `"restart"` is those, and every restart.',
  ),
  keep: withDefault(
    integer(1, MAX_SNAPSHOTS),
    3,
    `How many of our own to keep, up to ${MAX_SNAPSHOTS}. The oldest go once a change has succeeded. Default: 3.`,
  ),
});

export type SnapshotSpec = z.output<typeof snapshot>;

/** How we treat the VM. The hypervisor stores none of these. */
const vmPolicies = {
  onSourceChange: optional(
    oneOf("reimage", "ignore", "deny"),
    'What a `source` with other content does to a VM that exists. `"reimage"`, the default, erases its boot disk for a fresh one. With `"ignore"` it keeps its boot disk, as with `ignoreChanges: ["source"]`. `"deny"` fails in preview.',
  ),
  clone: optional(
    oneOf("linked", "full"),
    'Default: `"linked"` where the platform can. It can change only together with `source`.',
  ),
  storage: optional(
    line,
    "Where disks are made: a Proxmox storage or a libvirt pool. Default: beside the source. A change moves none.",
  ),
  deleteDisks: optional(
    listOf(diskKey),
    "Keys that were dropped from `disks`, and whose data may be erased. Default: none. Live where the platform can.",
  ),
  snapshot: optional(
    snapshot,
    "Take a snapshot before a change that erases a disk, or before each restart. Default: none is taken or deleted. A VM that can't be snapshotted is refused in preview.",
  ),
  power: optional(
    oneOf("running", "stopped", "unmanaged"),
    'Default: `"running"`, or `"unmanaged"` for a VM that was off when it was adopted. With `"unmanaged"`, people or a `PowerState` decide: a new VM stays off, and a restart returns to the state that it found.',
  ),
  restart: optional(
    restartPolicy,
    'Default: `"allow"`. `"defer"` doesn\'t restart, and lists what waits in `pendingChanges`. `"deny"` fails in preview. `STEADYVM_RESTART` overrides it for one run.',
  ),
  adopt: optional(
    nameOrId,
    "The name or id of a VM to take over. It keeps its name and settings, except where they are declared. It can't change.",
  ),
  onDelete: optional(
    oneOf("destroy", "keep"),
    'Default: `"destroy"`, or `"keep"` for an adopted VM. Disks that others attached are spared; on HyperCore they block it. A change touches no VM.',
  ),
  ...lifecycleBlock.shape,
};

export interface VmSpec
  extends
    HardwareSpec,
    AttachmentsSpec,
    SpecOf<typeof vmSettings>,
    SpecOf<typeof vmContent>,
    SpecOf<typeof vmPolicies> {
  hypervisor: HypervisorSpec;
}

export function vmBlock(platforms: readonly PlatformSchema[], hardware: Block<HardwareSpec>): Block<VmSpec> {
  const hypervisor = hypervisorArgument(platforms, "VM");
  const shape = { hypervisor, ...vmSettings, ...hardware.shape, ...attachmentArguments, ...vmContent, ...vmPolicies };
  return block(
    "ClonedVmArgs",
    "A VM's arguments. Only what is declared is managed, and what a platform can't honour is refused in preview.",
    shape,
    [hardware, lifecycleBlock],
  );
}

/** The arguments that say how we act, and that no VM stores. */
export const POLICY_ARGUMENTS: string[] = ["hypervisor", ...Object.keys(vmPolicies)];

export const ALWAYS_LIVE_ARGUMENTS: string[] = [
  ...Object.entries({ ...vmSettings, ...hardwareSettings })
    .filter(([, schema]) => argumentOf(schema)?.alwaysLive)
    .map(([name]) => name),
  "cdroms.*.source",
];

export type SettingsAndDevices = HardwareSpec & AttachmentsSpec & SpecOf<typeof vmSettings>;

/** The settings and devices among a VM's arguments. */
export function hardwareIn(spec: VmSpec): SettingsAndDevices {
  const entries = Object.entries(spec).filter(([name]) => !POLICY_ARGUMENTS.includes(name) && !(name in vmContent));
  return Object.fromEntries(entries);
}
