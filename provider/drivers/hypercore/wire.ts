// The parts of HyperCore's REST API, v1, that the driver reads. Older clusters lack the optional fields.
// Any other field is dropped unread, so a new one in a later version does no harm.

import { z } from "zod";

const strings = z.array(z.string());

export const writeResult = z.object({ taskTag: z.string().optional(), createdUUID: z.string().optional() });

const task = z.object({
  taskTag: z.string(),
  /** UNINITIALIZED, QUEUED, RUNNING, COMPLETE or ERROR. */
  state: z.string(),
  progressPercent: z.number().optional(),
  formattedDescription: z.string().optional(),
  descriptionParameters: strings.optional(),
  formattedMessage: z.string().optional(),
  messageParameters: strings.optional(),
});

const cluster = z.object({ uuid: z.string(), icosVersion: z.string() });

const node = z.object({
  uuid: z.string(),
  lanIP: z.string(),
  numThreads: z.number().optional(),
  memSize: z.number().optional(),
  totalMemUsageBytes: z.number().optional(),
  networkStatus: z.string().optional(),
});

/** A role, or a snapshot schedule. */
const named = z.object({ uuid: z.string(), name: z.string() });

const user = z.object({
  uuid: z.string(),
  username: z.string(),
  fullName: z.string().optional(),
  roleUUIDs: strings.optional(),
});

const blockDevice = z.object({
  uuid: z.string(),
  type: z.string(),
  capacity: z.number(),
  slot: z.number(),
  name: z.string().optional(),
  /** In a CD-ROM, its ISO, or "" for none. */
  path: z.string().optional(),
  /** Bytes that hold data. */
  allocation: z.number().optional(),
  cacheMode: z.string().optional(),
  tieringPriorityFactor: z.number().optional(),
  disableSnapshotting: z.boolean().optional(),
});

const netDevice = z.object({
  uuid: z.string(),
  type: z.string(),
  macAddress: z.string(),
  vlan: z.number(),
  connected: z.boolean().optional(),
  ipv4Addresses: strings.optional(),
});

/** The fields of a VM that a PATCH takes. */
const domainFields = z.object({
  name: z.string(),
  description: z.string(),
  tags: z.string(),
  numVCPU: z.number(),
  mem: z.number(),
  bootDevices: strings,
  machineType: z.string().optional(),
  operatingSystem: z.string().optional(),
  snapshotScheduleUUID: z.string().optional(),
  affinityStrategy: z
    .object({ strictAffinity: z.boolean(), preferredNodeUUID: z.string(), backupNodeUUID: z.string() })
    .optional(),
});

const domain = domainFields.extend({
  uuid: z.string(),
  /** `powerOf` refuses an unknown one. A refusal here would let any VM in a list block all the others. */
  state: z.string(),
  nodeUUID: z.string().optional(),
  useUEFISecureBoot: z.boolean().optional(),
  lastSeenRunningOnNodeUUID: z.string().optional(),
  blockDevs: z.array(blockDevice),
  netDevs: z.array(netDevice),
  /** Set on a replica of another cluster's VM. */
  sourceVirDomainUUID: z.string().optional(),
  latestTaskTag: task.optional(),
  snapUUIDs: strings.optional(),
});

const snapshot = z.object({
  uuid: z.string(),
  domainUUID: z.string(),
  label: z.string(),
  /** In seconds. */
  timestamp: z.number().optional(),
  /** Only a restore needs the rest. */
  domain: domain.partial().required({ blockDevs: true, bootDevices: true }),
});

const virtualDisk = named.extend({ capacityBytes: z.number() });

const iso = named.extend({ size: z.number(), path: z.string(), readyForInsert: z.boolean() });

/** The schema of one item of each collection, by its path below /rest/v1. */
export const COLLECTIONS = {
  Cluster: cluster,
  ISO: iso,
  Node: node,
  Role: named,
  TaskTag: task,
  User: user,
  VirDomain: domain,
  VirDomainSnapshot: snapshot,
  VirDomainSnapshotSchedule: named,
  VirtualDisk: virtualDisk,
};

export type Collection = keyof typeof COLLECTIONS;
export type Item<C extends Collection> = z.infer<(typeof COLLECTIONS)[C]>;

export type WriteResult = z.infer<typeof writeResult>;
export type Task = z.infer<typeof task>;
export type Cluster = z.infer<typeof cluster>;
export type ClusterNode = z.infer<typeof node>;
export type Iso = z.infer<typeof iso>;
export type Named = z.infer<typeof named>;
export type User = z.infer<typeof user>;
export type BlockDevice = z.infer<typeof blockDevice>;
export type NetDevice = z.infer<typeof netDevice>;
export type DomainFields = z.infer<typeof domainFields>;
export type Domain = z.infer<typeof domain>;
export type Snapshot = z.infer<typeof snapshot>;
export type VirtualDisk = z.infer<typeof virtualDisk>;

export type RoleName = "Admin" | "Read" | "Backup" | "VM Create/Edit" | "VM Delete" | "VM Power Controls";
