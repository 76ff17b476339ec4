import type { NewAttachment, VmRules } from "../drivers/contract";
import {
  ATTACHMENT_KINDS,
  type CloneMode,
  DEVICE_KINDS,
  type Leftover,
  type ObservedVm,
  type Settings,
  type Source,
  type Swap,
} from "../drivers/model";
import type { KnownSnapshot } from "../record/memory";
import type { Content, OwnerRecord } from "../record/record";
import { IDENTIFIED_BY } from "../schema/attachments";
import type { CloudInitSpec } from "../schema/cloud-init";
import type { LifecycleSpec, RestartPolicy } from "../schema/lifecycle";
import type { Addressing } from "../schema/network";
import { flatten, isPlainObject, isWithinAny } from "../schema/paths";
import type { SettingsAndDevices, SnapshotSpec } from "../schema/vm";

/** What a program asks of one VM. Whatever is missing is not managed. */
export interface Desired {
  settings: Settings;
  /** The settings that change only along with others, each with the arguments that it follows. */
  implied?: Record<string, string[]>;
  tags?: string[];
  /** Keys of disks and CD drives, and names such as "nic0". */
  bootOrder?: string[];
  disks: Record<string, DesiredDisk>;
  deleteDisks: string[];
  nics: DesiredNic[];
  attachments: DesiredAttachment[];
  source?: DesiredSource;
  /** Default: "reimage". */
  onSourceChange?: "reimage" | "ignore" | "deny";
  clone?: CloneMode;
  /** Where new disks go. */
  storage?: string;
  seed?: DesiredSeed;
  /** `cloudInit.onChange`, which is known even while the rest of the seed is not. */
  onSeedChange?: CloudInitSpec["onChange"];
  /** The addresses that the guest has, where it keeps other ones than those in `nics`. */
  keptAddresses?: GivenAddresses[];
  power: "running" | "stopped" | "unmanaged";
  restart: RestartPolicy;
  /** Asks for one restart though no setting needs it, and says why. */
  restartBecause?: string;
  /** A digest of what that restart is for, by which a later run knows that it has happened. */
  restartFor?: string;
  /** Paths that are ignored or not known yet: a device that seems to be missing there is not to be removed. */
  untouched: string[];
  /** Paths whose values must not be written into the record. */
  secrets?: string[];
  /** Pulumi's `protect`: no disk is erased. */
  protect?: boolean;
  snapshot?: SnapshotPolicy;
  /** What has to stay in the record's trash for now. */
  keepLeftovers?: Leftover[];
  /** Keys that aren't in `disks`, and whose disks are to be detached. Only one that the update made is then erased. */
  detachDisks?: string[];
  /** The unfinished swaps that are to stay as they are. */
  keepSwaps?: Swap[];
  /** Leaves out the changes that the platform refuses, instead of failing. */
  bestEffort?: boolean;
  lifecycle: LifecycleSpec;
}

export interface SnapshotPolicy extends SnapshotSpec {
  /** The VM's snapshots, and its disks' volumes, when the run began. */
  existing: KnownSnapshot[];
  attached: string[];
  /** The number of the one that this run takes, if it takes one. */
  next: number;
}

export interface DesiredDisk {
  size?: number;
  bus?: string;
  slot?: number;
  settings: Settings;
  source?: DesiredSource;
}

export interface DesiredNic {
  slot: number;
  mac?: string;
  settings: Settings;
  ipv4?: Addressing;
  ipv6?: Addressing;
}

export interface DesiredAttachment extends NewAttachment {
  key: string;
  /** The id of the `DiskImport` that a CD drive is to hold. */
  image?: string;
}

export type GivenAddresses = Pick<DesiredNic, "slot" | "ipv4" | "ipv6">;

export interface DesiredSource {
  key: string;
  /** Looked up only when it is needed, so that a full clone outlives its source. */
  resolved?: Source;
  /** What it holds, if it is an image of ours. */
  content?: Content;
}

export type SeedSpec = CloudInitSpec & { ignition?: string };

export interface DesiredSeed {
  cloudInit: SeedSpec;
  digest: string;
}

/** All that the planner looks at. */
export interface Situation {
  desired: Desired;
  record: OwnerRecord;
  vm: ObservedVm;
  rules: VmRules;
}

/** Asks for a power state and nothing else. */
export function onlyPower(power: Desired["power"], lifecycle: LifecycleSpec = {}): Desired {
  const noDevices = { disks: {}, deleteDisks: [], nics: [], attachments: [] };
  return { settings: {}, ...noDevices, power, restart: "allow", untouched: [], lifecycle };
}

export function desiredHardware(hardware: SettingsAndDevices, untouched: string[]): Desired {
  const managed = <T>(path: string, value: T): T | undefined => (isWithinAny(path, untouched) ? undefined : value);
  const settingsOf = (prefix: string, values: object): Settings =>
    Object.fromEntries(Object.entries(flatten(values)).filter(([key]) => managed(prefix + key, true))) as Settings;

  const { disks = {}, nics = [], cdroms, pci, usb, tags, bootOrder, node, ...plain } = hardware;
  const attachments = ATTACHMENT_KINDS.flatMap((kind) =>
    Object.entries<Record<string, unknown>>({ cdrom: cdroms, pci, usb }[kind] ?? {}).map(([key, declared]) => {
      const path = `${DEVICE_KINDS[kind].path(key)}.`;
      const { image } = isPlainObject(declared.source) ? (declared.source as { image: string }) : {};
      // Giving one of the arguments that identify a device clears the others.
      const cleared = Object.fromEntries(IDENTIFIED_BY[kind].map((field) => [field, ""]));
      const settings = settingsOf(path, image ? {} : { ...cleared, ...declared });
      return { kind, key, settings, image: managed(`${path}source`, image) };
    }),
  );
  const desiredDisks = Object.entries(disks).map(([key, { size, bus, slot, source, ...rest }]) => {
    const path = `disks.${key}.`;
    const disk: DesiredDisk = {
      size: managed(`${path}size`, size),
      bus: managed(`${path}bus`, bus),
      slot: managed(`${path}slot`, slot),
      settings: settingsOf(path, rest),
      source: source && { key: `image:${source.image}` },
    };
    return [key, disk] as const;
  });
  return {
    ...onlyPower("stopped"),
    // A list of nodes is no setting: one of them is chosen when the VM needs it.
    settings: settingsOf("", { ...plain, node: Array.isArray(node) ? undefined : node }),
    attachments,
    tags: managed("tags", tags),
    bootOrder: managed("bootOrder", bootOrder),
    // The boot disk goes first, so that a blank VM gets it in the first slot.
    disks: Object.fromEntries(desiredDisks.sort(([a], [b]) => Number(b === "boot") - Number(a === "boot"))),
    nics: nics.map(({ slot, mac, ipv4, ipv6, ...rest }, index) => ({
      slot: slot ?? index,
      mac: managed(`nics[${index}].mac`, mac),
      settings: settingsOf(`nics[${index}].`, rest),
      ipv4,
      ipv6,
    })),
    untouched,
  };
}
