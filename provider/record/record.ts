import {
  type AttachmentKind,
  type Device,
  DEVICE_KIND_NAMES,
  type DeviceKind,
  type Devices,
  type Disk,
  type Leftover,
  type ObservedVm,
  type Swap,
  type Value,
} from "../drivers/model";
import { randomId } from "./digest";

/** What a VM or an image says about itself, so that any machine can finish a killed run. It holds no secret. */
export interface OwnerRecord {
  /** A digest of the resource's URN. */
  owner: string;
  /** Random, and also in the Pulumi id. Whoever holds another claim may neither change nor delete the VM. */
  claim: string;
  /** The first claim. MACs and digests derive from it, so that they survive a fresh claim. */
  salt: string;
  /** The UUID that this was written for. Missing only while the platform hasn't told us yet. */
  vm?: string;
  /** "failed" is unfinished too, but some stack has it in its state, so no `create` may resume it. */
  creation: "unfinished" | "failed" | "finished";
  adopted?: true;
  /** Its deletion has begun, so a disk that is missing was erased by us. */
  deleting?: true;
  /** The last run that acted on the VM. */
  run?: string;
  /** What the boot disk was made from. An image's record says here what the image holds. */
  source?: SourceRecord;
  /** The same for each boot volume, for as long as a snapshot may bring an older one back. */
  bootVolumes?: Record<string, SourceRecord>;
  /** The keys of the sources that it had before. A disk that is kept, or a linked clone, may still need them. */
  formerSources?: string[];
  /** An image that no program declares any more. The last VM that needs it erases it. */
  retired?: true;
  /** We have turned `autostart` off for a VM that was meant to stay off, so we turn it on when it is to run again. */
  autostartWithdrawn?: true;
  /** A digest of what the guest was seeded with. */
  seed?: string;
  /** The same for each seed, by a digest of its name, for as long as a snapshot may bring an older one back. */
  seeds?: Record<string, string>;
  /** The numbers of the last snapshot that we took, and of the last one whose change then succeeded. */
  snapshots?: { taken: number; settled?: number };
  restoring?: Restoring;
  /** Counts swaps. */
  generation: number;
  /** The disks that have a key, written before they are made. */
  disks: Record<string, DiskPlace>;
  /** The ids of the disks that it had when it became ours, where ids last. */
  inherited?: string[];
  /** The other disks that it had then, as long as they have no key. */
  unkeyed?: DiskPlace[];
  /** The MACs of the NICs that we added, by declared slot. */
  nics: Record<string, string>;
  /** The places of the CD drives and host devices that have a key, written before they are added. */
  attachments?: Partial<Record<AttachmentKind, Record<string, string>>>;
  /** The tags that we added, in lower case. */
  tags: string[];
  managesPower: boolean;
  /** A digest that the members of one restart group share, on those that are meant to run. */
  group?: string;
  pendingUpdate?: PendingUpdate;
  /** What finished updates left to erase. An entry stays for as long as something else needs it. */
  trash?: Leftover[];
  /** What we made after a snapshot that the VM has since gone back to. It may hold data, so it stays until the VM goes. */
  cutLoose?: CutLoose[];
  powerNote?: PowerNote;
}

/** With `key`, a disk comes back when that key is declared. */
export type CutLoose = Leftover & { key?: string };

/** A `steadyvm restore` that is under way. */
export interface Restoring {
  snapshot: string;
  /** The power state and the seed that the VM had when it began. */
  power: "running" | "stopped";
  seed?: string;
  /** The disks and the record are back. Only the start and the erasing are left. */
  done?: true;
}

/** What a `PowerState` notes on a VM, ours or not, from its request to shut down until it is done. */
export interface PowerNote extends Pick<PendingUpdate, "stoppingUntil" | "stoppingBoot"> {
  run?: string;
  /** A digest of the `restartOn` that the guest has gone down for. */
  restartedFor?: string;
}

/** The owner in a record that only carries a power note. */
export const NOBODY = "";

export interface SourceRecord {
  /** How the program names it. */
  key: string;
  /** What that turned out to be. */
  id: string;
  content?: Content;
}

/** What is known of an image's bytes as they were published, each as a short digest. */
export interface Content {
  sha256?: string;
  sha512?: string;
  /** Of the URL that they came from. */
  origin?: string;
}

export type DiskPlace = Pick<Disk, "id" | "volume" | "bus" | "slot" | "home" | "era"> & {
  size?: number;
  source?: string;
  /** It is a device of the host, and never ours to erase. */
  device?: true;
};

/** A change under way, with all that it takes to undo it. */
export interface PendingUpdate {
  /** The power from before. Only a VM that was running is rolled back. */
  power: "running" | "stopped";
  /** The values from before, `null` for unset. */
  settings: Record<string, Value | null>;
  /** The settings that it changes and that are secrets. Their old values are not noted. */
  secretSettings?: string[];
  /** Each device that it touches, by kind and key. */
  devices: { [Kind in DeviceKind]: Record<string, Before<Devices[Kind]>> };
  /** The keys of the disks that are erased if they end up detached: new ones, and those in `deleteDisks`. */
  erasable: string[];
  swaps: OpenSwap[];
  /** The snapshot that comes first, and the change that it comes before, in words. */
  snapshot?: { number: number; before: string };
  /** A guest that was asked to shut down may still obey, so until then it doesn't count as running. */
  stoppingUntil?: number;
  /** The `boot` that was asked. With another, the guest has been down since. */
  stoppingBoot?: string;
  /** It has been or will be started, and hasn't been seen ready since. */
  awaitsReady?: true;
  /** The guest is up, and has no request to obey. So if it is found off, someone else has stopped it. */
  inService?: true;
}

export interface Before<Of> {
  /** `null` for a device that the pending update adds. */
  was: Of | null;
  /** The fields that the pending update edits. */
  fields: string[];
  /** The settings that are secrets, and that `was` therefore lacks. */
  secretFields?: string[];
}

export interface OpenSwap extends Swap {
  /** Tells whether a later run still wants this very swap. */
  target: string;
  /** What the new boot disk is made from. */
  source?: SourceRecord;
  done?: true;
}

export function newRecord(owner: string, claim: string = randomId()): OwnerRecord {
  const empty = { generation: 0, disks: {}, nics: {}, tags: [], managesPower: false };
  return { owner, claim, salt: claim, creation: "unfinished", ...empty };
}

export function newPendingUpdate(power: PendingUpdate["power"]): PendingUpdate {
  return { power, settings: {}, devices: { disk: {}, nic: {}, cdrom: {}, pci: {}, usb: {} }, erasable: [], swaps: [] };
}

/** Whether the VM is one that we are still making, so that nobody relies on it yet. */
export function isNew(record: OwnerRecord): boolean {
  return record.creation !== "finished" && !record.adopted;
}

/** Whether its disks may hold data. A creation that was killed or has failed may have got as far as the start. */
export function mayHaveRun(record: OwnerRecord, { power }: ObservedVm): boolean {
  return !isNew(record) || power !== "stopped" || record.pendingUpdate?.awaitsReady === true;
}

/** The devices that a pending update touches, each as it was before. */
export function editedDevices(pending?: PendingUpdate): { kind: DeviceKind; key: string; was: Device | null }[] {
  return DEVICE_KIND_NAMES.flatMap((kind) =>
    Object.entries<Before<Device>>(pending?.devices[kind] ?? {}).map(([key, { was }]) => ({ kind, key, was })),
  );
}
