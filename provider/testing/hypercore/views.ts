import type { User } from "./accounts";
import type { Cluster } from "./cluster";
import { isAgentUp, reportedAddresses } from "./guest";
import { vmsHolding } from "./images";
import { type ClusterNode, type Disk, type Image, type Iso, type Labels, MiB, type Snapshot, type Vm } from "./model";
import { memoryInUse } from "./power";
import { seconds } from "./timeline";
import { MACHINE_TYPES } from "./vms";

// What a GET shows of each thing.

export interface View {
  uuid: string;
  [field: string]: unknown;
}

function showLabels(cluster: Cluster, labels: Labels): Labels | undefined {
  return cluster.isAtLeast("9.7") ? labels : undefined;
}

function showDisk(cluster: Cluster, vm: Vm, disk: Disk): View {
  const { content, bootable: _bootable, createdAt, ...fields } = disk;
  const isNew = cluster.timeline.now < createdAt + cluster.timings.task && createdAt > vm.createdAt;
  return {
    ...fields,
    virDomainUUID: vm.uuid,
    tieringPriorityFactor: isNew && cluster.behaviour.newDiskTierReadsZero ? 0 : disk.tieringPriorityFactor,
    allocation: content.startsWith("blank:") ? 0 : disk.capacity,
    physical: 0,
    mountPoints: [],
    createdTimestamp: seconds(createdAt),
    labels: showLabels(cluster, disk.labels),
  };
}

export function showDisks(cluster: Cluster, vm: Vm): View[] {
  return vm.unfinished ? [] : vm.stored.disks.map((disk) => showDisk(cluster, vm, disk));
}

export function showNics(cluster: Cluster, vm: Vm): View[] {
  if (vm.unfinished) return [];
  const addresses = reportedAddresses(cluster, vm);
  return vm.stored.nics.map((nic) => ({
    ...nic,
    virDomainUUID: vm.uuid,
    ipv4Addresses: addresses.get(nic.uuid) ?? [],
    labels: showLabels(cluster, nic.labels),
  }));
}

export function showVm(cluster: Cluster, vm: Vm): View {
  const { disks: _disks, nics: _nics, ...settings } = vm.stored;
  const { numVCPU, mem } = vm.run && !cluster.behaviour.showsStoredSize ? vm.run.hardware : vm.stored;
  const keyword = Object.keys(MACHINE_TYPES).find((key) => MACHINE_TYPES[key] === settings.machineType) ?? "";
  const echo = (text = ""): string => (cluster.behaviour.echoesCloudInit ? Buffer.from(text).toString("base64") : "");
  return {
    uuid: vm.uuid,
    ...settings,
    numVCPU,
    mem,
    nodeUUID: vm.run?.nodeUUID ?? "",
    lastSeenRunningOnNodeUUID: vm.lastNodeUUID,
    state: vm.state,
    desiredDisposition: vm.desiredDisposition,
    uiState: vm.uiState ?? vm.state,
    guestAgentState: isAgentUp(cluster, vm) ? "AVAILABLE" : "UNAVAILABLE",
    blockDevs: showDisks(cluster, vm),
    netDevs: showNics(cluster, vm),
    bootDevices: vm.unfinished ? [] : settings.bootDevices,
    useUEFISecureBoot: cluster.isAtLeast("9.3") ? (settings.secureBoot ?? true) : undefined,
    machineTypeKeyword: cluster.isAtLeast("9.3") ? keyword : undefined,
    cloudInitData: { userData: echo(vm.cloudInit?.userData), metaData: echo(vm.cloudInit?.metaData) },
    snapUUIDs: vm.snapshots.map((snapshot) => snapshot.uuid),
    snapshotSerialNumber: vm.snapshotSerialNumber,
    replicationUUIDs: [],
    sourceVirDomainUUID: vm.sourceVirDomainUUID,
    latestTaskTag: cluster.tasks.latestOn(vm.uuid),
    created: seconds(vm.createdAt),
    modified: seconds(vm.modifiedAt),
    labels: showLabels(cluster, settings.labels),
  };
}

export function showSnapshot(cluster: Cluster, vm: Vm, snapshot: Snapshot): View {
  const { settings, serialNumber, takenAt, ...fields } = snapshot;
  const timestamp = seconds(takenAt);
  const captured = settings.disks.filter((disk) => disk.type !== "IDE_CDROM" && !disk.disableSnapshotting);
  return {
    ...fields,
    domainUUID: vm.uuid,
    timestamp,
    state: "CREATED",
    domain: showVm(cluster, { ...vm, stored: settings, run: undefined, snapshotSerialNumber: serialNumber }),
    deviceSnapshots: captured.map(({ uuid }) => ({ uuid, timestamp, serialNumber })),
    automatedTriggerTimestamp: 0,
    blockCountDiffFromSerialNumber: serialNumber - 1,
  };
}

export function showCluster(cluster: Cluster): View {
  return { uuid: cluster.uuid, clusterName: cluster.name, icosVersion: cluster.behaviour.version };
}

export function showNode(cluster: Cluster, node: ClusterNode): View {
  return {
    ...node,
    lanIP: `192.0.2.${node.peerID}`,
    backplaneIP: `198.51.100.${node.peerID}`,
    totalMemUsageBytes: memoryInUse(cluster, node),
    systemMemUsageBytes: 0,
    numCPUs: 64,
    numSockets: 2,
    numCores: 32,
    numThreads: 64,
    networkStatus: "ONLINE",
    currentDisposition: "IN",
    desiredDisposition: "IN",
    supportsVirtualization: true,
    virtualizationOnline: true,
    allowRunningVMs: true,
  };
}

export function showImage({ uuid, name, capacity }: Image): View {
  return { uuid, name, capacityBytes: capacity, totalAllocationBytes: capacity, blockSize: MiB, replicationFactor: 2 };
}

export function showIso(cluster: Cluster, iso: Iso): View {
  const { content: _content, bootable: _bootable, ...fields } = iso;
  const mounts = vmsHolding(cluster, iso).map((vm) => ({ vmUUID: vm.uuid, vmName: vm.stored.name }));
  return { ...fields, path: `scribe/${iso.uuid}`, mounts };
}

export function showSchedule({ uuid, name }: { uuid: string; name: string }): View {
  const daily = { dtstart: "2020-01-01 00:00:00", rrule: "FREQ=DAILY;INTERVAL=1", replication: true };
  const retention = { localRetentionDurationSeconds: 7 * 86_400, remoteRetentionDurationSeconds: 0 };
  return { uuid, name, rrules: [{ uuid, name, ...daily, ...retention }] };
}

export function showUser({ password: _password, oidc: _oidc, ...fields }: User): View {
  return fields;
}
