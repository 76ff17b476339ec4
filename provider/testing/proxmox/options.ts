import type { ServerOptions } from "../server";
import type { GuestBehaviour } from "./guest";

export type ProxmoxVersion = "8.4" | "9.2";

export const GIB = 2 ** 30;
export const MIB = 2 ** 20;

/** Durations in milliseconds on the simulator's clock. */
export interface Timings {
  /** From a task's acceptance to the start of its work. */
  task: number;
  /** Making one volume, during which its storage is locked. */
  allocate: number;
  /** Copying one disk, for a full clone, an import or a move. A `bwlimit` in the request overrides it. */
  copy: number;
  /** Finishing an upload or a download. */
  transfer: number;
  migrate: number;
  /** One VM's backup, during which the VM is locked. */
  backup: number;
  start: number;
  /** From QEMU's exit to the end of the stop or shutdown task, when staged changes apply. */
  stop: number;
  /** From the end of a reboot task to the start task that follows it. */
  restartGap: number;
  /** One round of the HA manager. A start takes one and a stop takes two. */
  haRound: number;
  /** The wait for a file or storage lock. A clone waits a tenth of it. */
  lockTimeout: number;
  /** The wait for a guest agent that does not answer. */
  agentTimeout: number;
  /** The wait for a guest that does not release a device. */
  unplugTimeout: number;
  /** The delay before every 401. */
  unauthorized: number;
  /** How often `/cluster/resources` catches up. 0 makes it live. */
  resourcesLag: number;
  ticketLife: number;
}

const REALISTIC: Timings = {
  task: 50,
  allocate: 50,
  copy: 10_000,
  transfer: 2000,
  migrate: 8000,
  backup: 30_000,
  start: 500,
  stop: 200,
  restartGap: 1000,
  haRound: 5000,
  lockTimeout: 10_000,
  agentTimeout: 3000,
  unplugTimeout: 6000,
  unauthorized: 3000,
  resourcesLag: 10_000,
  ticketLife: 2 * 3600_000,
};

// The lag and the ticket life keep their real length, because nobody has to wait for them.
const QUICK: Timings = {
  ...REALISTIC,
  task: 2,
  allocate: 0,
  copy: 5,
  transfer: 2,
  migrate: 10,
  backup: 20,
  start: 2,
  stop: 2,
  restartGap: 20,
  haRound: 20,
  lockTimeout: 1000,
  agentTimeout: 5,
  unplugTimeout: 10,
  unauthorized: 0,
};

export const PACES = {
  quick: { timings: QUICK, guest: { bootTime: 0, addressTime: 0, shutdownTime: 2 } },
  realistic: { timings: REALISTIC, guest: { bootTime: 6000, addressTime: 8000, shutdownTime: 500 } },
};

export const HOST_DISK_GIB = 1024;

export interface HostDisk {
  /** Such as `/dev/disk/by-id/ata-EXAMPLE_1`. */
  path: string;
  /** Default 1024. */
  sizeGib?: number;
  serial?: string;
  /** What the node itself has on it, such as "LVM", "ZFS" or "partitions". */
  used?: string;
}

export interface HostPciDevice {
  /** In full, such as `0000:01:00.0`. */
  address: string;
  /** Vendor and device, such as `10de:2204`. */
  id: string;
  iommuGroup?: number;
  /** Default "0x030000", a graphics card. */
  class?: string;
}

export interface HostUsbDevice {
  /** Vendor and product, such as `10c4:ea60`. */
  id: string;
  /** Bus and port, such as `1-2.3`. */
  port: string;
}

/** What a node has to pass through. Each list is empty by default. */
export interface HostHardware {
  disks: HostDisk[];
  pci: HostPciDevice[];
  usb: HostUsbDevice[];
}

export interface NodeOptions extends Partial<HostHardware> {
  name: string;
  /** Default 64. A VM with more virtual CPUs fails to start. */
  cpus?: number;
  /** Default 512 GiB. A VM with more fails to start; the sum of all VMs may exceed it. */
  memoryMib?: number;
  /** Default `["vmbr0"]`. */
  bridges?: string[];
  /** Default true. Without it, the bridges take no NIC that has `trunks`. */
  vlanAware?: boolean;
  /** Default true. Without it, only VMs with `kvm=0` start. */
  kvm?: boolean;
}

export type StorageType = "dir" | "nfs" | "lvm" | "lvmthin" | "zfspool" | "rbd";

export interface StorageOptions {
  name: string;
  type: StorageType;
  /** Default `["images"]`. */
  content?: string[];
  /** Default: true for `nfs` and `rbd`. */
  shared?: boolean;
  /** Default: every node. */
  nodes?: string[];
  /** Default 100 TiB. */
  sizeGib?: number;
  /** The directory of a file storage. */
  path?: string;
  disabled?: boolean;
}

export interface ProxmoxOptions extends ServerOptions {
  /** Default "9.2". */
  version?: ProxmoxVersion;
  /** The nodes' QEMU. A VM with a newer machine type fails to start. Default: "11.0.0", or "9.2.0" on 8.4. */
  qemu?: string;
  /** Default "simulated". A single node is in no cluster. */
  clusterName?: string;
  /** Default `["pve1"]`. Each node has its own URL. */
  nodes?: (string | NodeOptions)[];
  /** Default: `local` (dir), `local-lvm` (LVM-thin) and, with several nodes, `shared` (NFS). */
  storages?: StorageOptions[];
  /** Where the ready template lives. Default: the first storage that takes images. */
  storage?: string;
  /** False starts without the ready template. */
  template?: boolean;
  /** The password of root@pam. Default: random. */
  password?: string;
  /** The datacenter's firewall switch, without which no VM's rules count. Default false. */
  firewall?: boolean;
  /** Default "quick". */
  pace?: keyof typeof PACES;
  timings?: Partial<Timings>;
  /** How every guest behaves, unless its VM says otherwise. */
  guests?: Partial<GuestBehaviour>;
}
