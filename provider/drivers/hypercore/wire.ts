// The parts of HyperCore's REST API, v1, that the driver reads. Older clusters lack the optional fields.

export interface WriteResult {
  taskTag?: string;
  createdUUID?: string;
}

export interface Task {
  taskTag: string;
  state: "UNINITIALIZED" | "QUEUED" | "RUNNING" | "COMPLETE" | "ERROR";
  progressPercent?: number;
  formattedDescription?: string;
  descriptionParameters?: string[];
  formattedMessage?: string;
  messageParameters?: string[];
}

export interface Cluster {
  uuid: string;
  icosVersion: string;
}

export interface ClusterNode {
  uuid: string;
  lanIP: string;
  numThreads?: number;
}

export type RoleName = "Admin" | "Read" | "Backup" | "VM Create/Edit" | "VM Delete" | "VM Power Controls";

/** A role, or a snapshot schedule. */
export interface Named {
  uuid: string;
  name: string;
}

export interface User {
  uuid: string;
  username: string;
  fullName?: string;
  roleUUIDs?: string[];
}

export interface BlockDevice {
  uuid: string;
  type: string;
  capacity: number;
  slot: number;
  name?: string;
  /** Bytes that hold data. */
  allocation?: number;
  cacheMode?: string;
  tieringPriorityFactor?: number;
  disableSnapshotting?: boolean;
}

export interface NetDevice {
  uuid: string;
  type: string;
  macAddress: string;
  vlan: number;
  connected?: boolean;
  ipv4Addresses?: string[];
}

export interface Affinity {
  strictAffinity: boolean;
  preferredNodeUUID: string;
  backupNodeUUID: string;
}

/** The fields of a VM that a PATCH takes. */
export interface DomainFields {
  name: string;
  description: string;
  tags: string;
  numVCPU: number;
  mem: number;
  bootDevices: string[];
  machineType?: string;
  operatingSystem?: string;
  snapshotScheduleUUID?: string;
  affinityStrategy?: Affinity;
}

export interface Domain extends DomainFields {
  uuid: string;
  state: string;
  nodeUUID?: string;
  lastSeenRunningOnNodeUUID?: string;
  blockDevs: BlockDevice[];
  netDevs: NetDevice[];
  /** Set on a replica of another cluster's VM. */
  sourceVirDomainUUID?: string;
  latestTaskTag?: Task;
}

export interface Snapshot {
  uuid: string;
  domainUUID: string;
  label: string;
  domain: Domain;
}

export interface VirtualDisk extends Named {
  capacityBytes: number;
}
