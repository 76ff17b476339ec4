import { createHash } from "node:crypto";
import type { Seed } from "../cloud-init/seed";

// What drivers and the planner say to each other about a VM. All of it is plain JSON.

export type Value = string | number | boolean | string[];

/**
 * Values by the argument's path, in normal form (sizes in bytes). A driver fills in the platform's defaults.
 *
 * - A VM: `name`, `node`, `cores`, `memory`, `maxCores`, `maxMemory`, `firmware`, `secureBoot`, `tpm`, `bootOrder`,
 *   `description` (without the record), `tags`, `template`, `autostart`, and its platform's options, such as
 *   `acme.machine` or `acme.affinity.strict`.
 *   `bootOrder` lists {@link diskAddress} for a disk, the MAC for a NIC, and any other name for other devices.
 * - A disk: `storage`, `device`, `serial`, and its platform's options.
 * - A NIC: `network`, `vlan` (0 for none), `model`, and its platform's options.
 */
export type Settings = Record<string, Value | undefined>;

/** A disk that holds the guest's data. CDs, firmware variables and TPM state are not listed. */
export interface Disk {
  /** Tells this disk from any other that may sit in its slot later. It should survive a move to another storage. */
  id?: string;
  /** Finds its data again once it is detached. Like `id`, it is missing only on a disk yet to be made. */
  volume?: string;
  bus: string;
  /** Counts from 0 on each bus. */
  slot: number;
  size: number;
  /**
   * Where it is kept, on a disk whose id is made from its volume's name. A move gives such a disk another id, and its
   * old name may go to another disk.
   */
  home?: string;
  /** With `home`: differs once its VM has been restored from a backup, which numbers the volumes anew. */
  era?: string;
  /** The {@link keyTag} of the key that we made it for, where the disk itself can say so, or else {@link SOME_KEY}. */
  madeFor?: string;
  /** Whether it is an overlay on its source, where the platform can tell. */
  linked?: boolean;
  settings: Settings;
}

export function diskAddress({ bus, slot }: Pick<Disk, "bus" | "slot">): string {
  return `${bus}${slot}`;
}

/** Stands for a disk's key where there is little room. */
export function keyTag(key: string): string {
  return createHash("sha256").update(key).digest("hex").slice(0, 6);
}

/** On a disk that shows that it had a key, but not which. Release 0.1.0 made such disks. */
export const SOME_KEY = "?";

export interface Nic {
  /** The platform's own number for it, or else its position. */
  slot: number;
  /** Lower case, with colons. */
  mac: string;
  settings: Settings;
  /** The address that the platform's DHCP keeps for it. */
  reserved?: string;
}

export const ATTACHMENT_KINDS = ["cdrom", "pci", "usb"] as const;
export type AttachmentKind = (typeof ATTACHMENT_KINDS)[number];

/** A CD drive, or a PCI or USB device of the host. The drive with our seed is not listed. */
export interface Attachment {
  kind: AttachmentKind;
  /** The platform's name for where it is, which is also its entry in `bootOrder`. */
  place: string;
  /** By argument. Of those that identify it, the ones that don't apply are "". So is the `source` of an empty drive. */
  settings: Settings;
  /** Another name for the ISO in a drive, such as its path. */
  alias?: string;
}

export interface VmConfig {
  settings: Settings;
  /** The disk that it boots from comes first. */
  disks: Disk[];
  nics: Nic[];
  attachments?: Attachment[];
  /** The volumes that the VM holds in no slot, on a platform that lists them. */
  detached?: string[];
  /** The attached cloud-init seed, in any form from which the driver can attach it again. Never a secret. */
  seed?: string;
}

export type Power =
  | "running"
  | "stopped"
  /** On its way down: it has to be off before it can be started. */
  | "stopping"
  /** Frozen or asleep, with its memory still on the host. */
  | "paused"
  /** Off, with its memory on disk. It wakes with the settings that it was saved with. */
  | "saved"
  /** It has to be forced off before it can be started. */
  | "crashed";

export interface VmRef {
  uuid: string;
  /** What the platform's users call its id. It may be reused, so it is only a hint for where to look. */
  vmId: string;
}

export interface ObservedVm extends VmRef {
  power: Power;
  /** What the next cold start will use. */
  stored: VmConfig;
  /** What the guest has now. Missing while it is stopped, and on a platform that can't tell the two apart. */
  running?: VmConfig;
  /** The ownership record, exactly as it was written. */
  record?: string;
  /** Going back to a snapshot takes the record back too. The names of our volumes never pass to other disks there. */
  recordReverts?: true;
  /** Differs after each cold start. Missing while it is off, and on a platform that has nothing like it. */
  boot?: string;
  /** A lock or a task that rules out writes for now, as in "locked by a backup". */
  busy?: string;
}

export function configsOf({ stored, running }: ObservedVm): VmConfig[] {
  return running ? [stored, running] : [stored];
}

export function nameOf(vm: ObservedVm): string {
  return String(vm.stored.settings.name ?? vm.vmId);
}

/** Something to make a VM or a disk from. A driver may extend it with what it needs to find it again. */
export interface Source {
  /** The same however the user named it, and never reused for something else. */
  id: string;
  name: string;
  /** Of its boot disk. */
  size: number;
}

export type CloneMode = "linked" | "full";

/** The two parts of a VM that are replaced whole, with the old one kept until the VM is ready. */
export type Part = "boot" | "seed";

/** One replacement of a part. */
export interface Swap {
  part: Part;
  /** Never repeats on one VM, so it can name the new volume. */
  generation: number;
  /** The boot disk's `volume`, or the config's `seed`, from before. */
  previous?: string;
  /** The boot disk from before. The new one takes its bus, slot and options. */
  disk?: Disk;
  /** What a leftover keeps of `disk`, since a volume's name can go to another one. */
  previousSize?: number;
  /** On a leftover: the new side went into service, so only `previous` is left over. */
  accepted?: true;
  /** On a leftover: `previous` stayed in service or was put back, so only the new side is left over. */
  undone?: true;
}

/** With no `to`, the setting goes back to being unset. */
export interface SettingChange {
  kind: "setting";
  key: string;
  from?: Value;
  to?: Value;
}

/** Each kind of device that a program declares under a key. */
export interface Devices extends Record<AttachmentKind, Attachment> {
  disk: Disk;
  nic: Nic;
}

export type DeviceKind = keyof Devices;
export type Device = Devices[DeviceKind];

/** Adds (no `from`), removes (no `to`) or edits a device. */
export interface KeyedChange<Kind extends DeviceKind> {
  kind: Kind;
  key: string;
  from?: Devices[Kind];
  to?: Devices[Kind];
}

/** The NIC is found by `from.mac`, and its key is its declared slot. A new NIC lists only what was declared. */
export type NicChange = KeyedChange<"nic">;

/**
 * With both sides, edits a disk's bus, slot or settings, never its size.
 * With no `to`, detaches it and keeps its data if the platform can; `erase` erases it later.
 * With no `from`, attaches `to.volume` if that exists, or else makes a disk of `to.size`, filled from `source`.
 */
export interface DiskChange<From extends Source = Source> extends KeyedChange<"disk"> {
  source?: From;
  /** We have set out to add this disk before, so whatever holds the name `to.volume` is ours. */
  again?: true;
  /** With `again`, the settings that the program gives. The rest of `to.settings` are defaults for a new disk. */
  declared?: Settings;
  /** It removes a device of the host, which is never erased. */
  keepsData?: true;
}

/** With both sides, the place may differ too. */
export type AttachmentChange = KeyedChange<AttachmentKind>;

export interface GrowChange {
  kind: "grow";
  key: string;
  disk: Disk;
  to: number;
}

/** Puts a new boot disk in place of the old one, which has to stay restorable. */
export interface ReimageChange<From extends Source = Source> {
  kind: "reimage";
  swap: Swap;
  source: From;
  clone?: CloneMode;
  storage?: string;
}

/** Attaches a new seed in place of any old one, which has to stay restorable. */
export interface ReseedChange {
  kind: "reseed";
  swap: Swap;
  seed: Seed;
}

/** Undoes a swap, however far it got. */
export interface RestoreChange {
  kind: "restore";
  swap: Swap;
  /** The guest may have used what was swapped in, so that stays until `erase`. */
  mayHoldData?: boolean;
}

export type SwapChange<From extends Source = Source> = ReimageChange<From> | ReseedChange | RestoreChange;
export type DeviceChange<From extends Source = Source> = DiskChange<From> | NicChange | AttachmentChange;
export type Change<From extends Source = Source> = SettingChange | DeviceChange<From> | GrowChange | SwapChange<From>;

/** What it takes to make a change to a running VM. */
export type Effect =
  /** The guest has it at once. */
  | { when: "live" }
  /** It can be written while the VM runs, and the next cold start picks it up. */
  | { when: "staged" }
  /** It can be written only while the VM is off. */
  | { when: "offline" }
  /** `reason` reads like a `Problem`'s message. `field` narrows a device's path, as in "vlan". */
  | { when: "never"; reason: string; field?: string };

export const LIVE: Effect = { when: "live" };
export const STAGED: Effect = { when: "staged" };
export const OFFLINE: Effect = { when: "offline" };

export function never(reason: string, field?: string): Effect {
  return { when: "never", reason, field };
}

/** What sets one kind of device apart from the others. */
interface DeviceTraits<Of extends Device> {
  /** Its argument. */
  path(key: string): string;
  /** Its name in the `bootOrder` argument. */
  bootName(key: string): string;
  /** Its entry in a config's `bootOrder`. */
  bootEntry(device: Of): string;
  /** Stays the same when it is edited live. */
  identity(device: Of): string | undefined;
  /** All that an edit can change. */
  fields(device: Of): Settings;
  /** Whether the guest's data goes with it. */
  holdsData: boolean;
}

function attachmentTraits(argument: string): DeviceTraits<Attachment> {
  return {
    path: (key) => `${argument}.${key}`,
    bootName: (key) => key,
    bootEntry: ({ place }) => place,
    identity: ({ place }) => place,
    fields: ({ settings }) => settings,
    holdsData: false,
  };
}

/** In the order in which they are added. */
export const DEVICE_KINDS: { [Kind in DeviceKind]: DeviceTraits<Devices[Kind]> } = {
  nic: {
    path: (key) => `nics[${key}]`,
    bootName: (key) => `nic${key}`,
    bootEntry: ({ mac }) => mac,
    identity: ({ mac }) => mac,
    fields: ({ settings, mac }) => ({ ...settings, mac }),
    holdsData: false,
  },
  disk: {
    path: (key) => `disks.${key}`,
    bootName: (key) => key,
    bootEntry: diskAddress,
    identity: ({ id }) => id,
    fields: ({ settings, bus, slot }) => ({ ...settings, bus, slot }),
    holdsData: true,
  },
  cdrom: attachmentTraits("cdroms"),
  pci: attachmentTraits("pci"),
  usb: attachmentTraits("usb"),
};

export const DEVICE_KIND_NAMES = Object.keys(DEVICE_KINDS) as DeviceKind[];

export function traitsOf(kind: DeviceKind): DeviceTraits<Device> {
  return DEVICE_KINDS[kind];
}

export function isDeviceChange(change: Change): change is DeviceChange {
  return change.kind in DEVICE_KINDS;
}

export function isAttachmentChange(change: Change): change is AttachmentChange {
  return ATTACHMENT_KINDS.some((kind) => kind === change.kind);
}

export function isSwap(change: Change): change is SwapChange {
  return "swap" in change;
}

/** The argument that a change comes from. */
export function pathOf(change: Change): string {
  if (isDeviceChange(change)) return traitsOf(change.kind).path(change.key);
  if (change.kind === "reseed" && change.seed.ignition) return "ignition";
  if (isSwap(change)) return change.swap.part === "boot" ? "source" : "cloudInit";
  return change.kind === "grow" ? `disks.${change.key}.size` : change.key;
}

/** Data that a finished change left behind. For a swap, it is whichever of its two sides isn't attached. */
export type Leftover = { disk: Disk } | { swap: Swap };

export function volumeOf(leftover: Leftover): string | undefined {
  return "disk" in leftover ? leftover.disk.volume : leftover.swap.previous;
}
