import type { NewDisk, NicFields, VmFields } from "./bodies";
import type { Cluster } from "./cluster";
import { makeDisk } from "./disks";
import { type Disk, GiB, type Guest, MiB, type Settings } from "./model";
import { makeNic } from "./nics";
import { applyFields, blankSettings } from "./vms";

// What a test says to put something on the cluster by hand. Fields have the API's names and units.

export interface DiskSeed extends Partial<NewDisk> {
  /** Any text. It identifies what is on the disk, and follows every copy of it. */
  content?: string;
  bootable?: boolean;
}

export type VmEdit = Omit<VmFields, "blockDevs" | "netDevs" | "cloudInitData">;

/** By default: 1 vCPU, 512 MiB, a bootable 10 GiB virtio disk whose content is `os:<name>`, and one NIC. */
export interface VmSeed extends Omit<VmEdit, "bootDevices"> {
  name: string;
  /** The first is the boot disk. */
  disks?: DiskSeed[];
  nics?: NicFields[];
  running?: boolean;
  guest?: Guest;
  /** Makes it a replica of that UUID, which can't be started and may share a name. */
  replicaOf?: string;
}

export interface ShareSeed {
  /** Such as `smb://files.example.com/exports`. Nothing is ever dialled. */
  uri: string;
  username?: string;
  password?: string;
  domain?: string;
  /** Exported VMs by folder (`web`, which holds `web.xml`) or by definition file (`web/vm.xml`). */
  exports?: Record<string, VmSeed>;
}

export function diskFromSeed(cluster: Cluster, others: Disk[], { content, bootable, ...fields }: DiskSeed): Disk {
  const disk = makeDisk(cluster, others, { type: "VIRTIO_DISK", capacity: 10 * GiB, ...fields });
  return { ...disk, content: content ?? disk.content, bootable: bootable ?? disk.bootable };
}

export function settingsFromSeed(cluster: Cluster, seed: VmSeed): Settings {
  const settings = { ...blankSettings(cluster), numVCPU: 1, mem: 512 * MiB };
  applyFields(settings, seed);
  for (const [index, disk] of (seed.disks ?? [{}]).entries()) {
    const system = index === 0 ? { content: `os:${seed.name}`, bootable: true } : {};
    settings.disks.push(diskFromSeed(cluster, settings.disks, { ...system, ...disk }));
  }
  settings.bootDevices = settings.disks.slice(0, 1).map((disk) => disk.uuid);
  settings.nics = (seed.nics ?? [{}]).map((nic) => makeNic(cluster, nic));
  return settings;
}
