export const MiB = 2 ** 20;
export const GiB = 2 ** 30;

export const DISK_TYPES = ["IDE_DISK", "SCSI_DISK", "VIRTIO_DISK", "IDE_CDROM", "IDE_FLOPPY", "NVRAM", "VTPM"] as const;
export const CACHE_MODES = ["NONE", "WRITEBACK", "WRITETHROUGH"] as const;
export const NIC_TYPES = ["RTL8139", "INTEL_E1000", "VIRTIO", "PCNET"] as const;

export type DiskType = (typeof DISK_TYPES)[number];
export type VmState = "RUNNING" | "BLOCKED" | "PAUSED" | "SHUTDOWN" | "SHUTOFF" | "CRASHED";
export type Labels = Record<string, { value?: string }>;

/** What is on a disk. The API never shows it. */
export interface Contents {
  /** The same on every copy: `blank:<uuid>` for a new disk, `sha256:<hex>` for an upload, or what a test wrote. */
  content: string;
  bootable: boolean;
}

export interface Disk extends Contents {
  uuid: string;
  type: DiskType;
  cacheMode: (typeof CACHE_MODES)[number];
  capacity: number;
  slot: number;
  name: string;
  path: string;
  disableSnapshotting: boolean;
  tieringPriorityFactor: number;
  readOnly: boolean;
  labels: Labels;
  createdAt: number;
}

export interface Nic {
  uuid: string;
  type: (typeof NIC_TYPES)[number];
  macAddress: string;
  vlan: number;
  connected: boolean;
  labels: Labels;
}

/** The settings of which a running VM has a copy of its own. */
export interface Hardware {
  numVCPU: number;
  mem: number;
  machineType: string;
  /** Only a creation can turn it off. */
  secureBoot?: boolean;
  operatingSystem: string;
  cpuType: string;
  bootDevices: string[];
  disks: Disk[];
  nics: Nic[];
}

export interface Settings extends Hardware {
  name: string;
  description: string;
  /** Joined by commas. */
  tags: string;
  snapshotScheduleUUID: string;
  affinityStrategy: { strictAffinity: boolean; preferredNodeUUID: string; backupNodeUUID: string };
  labels: Labels;
}

/** Decoded from base64. */
export interface CloudInit {
  userData: string;
  metaData: string;
}

export interface Guest {
  /** Milliseconds, in place of the `guestBoot` timing. A shutdown request in that time is lost. */
  bootTime?: number;
  /** Milliseconds, in place of the `guestShutdown` timing. */
  shutdownTime?: number;
  /** Ignores every shutdown request. */
  deaf?: boolean;
  /** Ignores this many more shutdown requests. */
  missesShutdowns?: number;
  /** With `false`, it reports no addresses. */
  agent?: boolean;
  /** What it reports for each NIC, in place of a static address or a lease. */
  addresses?: string[][];
}

export interface PowerEvent {
  at: number;
  event: "boot" | "stop" | "reboot" | "crash" | "start-failed" | "shutdown-ignored";
  /** For a stop or a reboot. */
  how?: "graceful" | "forced";
  /** For a failed start. */
  reason?: string;
}

/** One life of a guest, from a start to a stop. */
export interface Run {
  hardware: Hardware;
  nodeUUID: string;
  since: number;
  /** Missing if the firmware found nothing to boot, in which case no guest is there to answer. */
  bootedFrom?: string;
  stopping: boolean;
}

export interface Vm {
  uuid: string;
  stored: Settings;
  run?: Run;
  state: VmState;
  desiredDisposition: "RUNNING" | "SHUTOFF" | "PAUSED";
  /** Set while a power task runs. */
  uiState?: "STARTING" | "STOPPING" | "MIGRATING";
  /** The task that makes it still runs. */
  unfinished: boolean;
  cloudInit?: CloudInit;
  guest: Guest;
  history: PowerEvent[];
  lastNodeUUID: string;
  /** For a replica, the VM that it mirrors. */
  sourceVirDomainUUID: string;
  snapshots: Snapshot[];
  snapshotSerialNumber: number;
  createdAt: number;
  modifiedAt: number;
}

export interface Snapshot {
  uuid: string;
  label: string;
  type: "USER" | "AUTOMATED" | "SUPPORT";
  replication: boolean;
  localRetainUntilTimestamp: number;
  remoteRetainUntilTimestamp: number;
  serialNumber: number;
  takenAt: number;
  settings: Settings;
}

export interface ClusterNode {
  uuid: string;
  peerID: number;
  memSize: number;
}

/** A VirtualDisk. */
export interface Image extends Contents {
  uuid: string;
  name: string;
  capacity: number;
  ready: boolean;
}

export interface Iso extends Contents {
  uuid: string;
  name: string;
  size: number;
  readyForInsert: boolean;
}

/** An SMB share or a web server, with exported VMs in its folders. */
export interface Share {
  /** Such as `smb://files.example.com/exports`. */
  uri: string;
  username?: string;
  password?: string;
  domain?: string;
  /** By the definition's path within the share: `web/web.xml`. */
  definitions: Map<string, Settings>;
}
