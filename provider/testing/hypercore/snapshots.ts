import { randomUUID } from "node:crypto";
import type { DiskCopy, NewSnapshot } from "./bodies";
import type { Cluster } from "./cluster";
import { copyDisk } from "./disks";
import { required } from "./failures";
import type { Settings, Snapshot, Vm } from "./model";
import type { Result } from "./tasks";

export function allSnapshots(cluster: Cluster): { vm: Vm; snapshot: Snapshot }[] {
  return cluster.listedVms().flatMap((vm) => vm.snapshots.map((snapshot) => ({ vm, snapshot })));
}

function findSnapshot(cluster: Cluster, uuid: string): { vm: Vm; snapshot: Snapshot } {
  return required(allSnapshots(cluster).find(({ snapshot }) => snapshot.uuid === uuid));
}

/** The VM as one of its snapshots has it, or as it is now. */
export function settingsAt(vm: Vm, snapUUID?: string): Settings {
  return snapUUID ? required(vm.snapshots.find(({ uuid }) => uuid === snapUUID)).settings : vm.stored;
}

export function createSnapshot(cluster: Cluster, fields: NewSnapshot): Result {
  const vm = cluster.vm(fields.domainUUID);
  const uuid = randomUUID();
  return cluster.tasks.run({
    description: ["Create snapshot of Virtual Machine %@", vm.stored.name],
    objects: [vm.uuid],
    createdUUID: uuid,
    finish: () => addSnapshot(cluster, vm, uuid, fields),
  });
}

export function addSnapshot(cluster: Cluster, vm: Vm, uuid: string, fields: Partial<NewSnapshot>): void {
  vm.snapshots.push({
    uuid,
    label: fields.label ?? "",
    type: fields.type ?? "USER",
    replication: fields.replication ?? true,
    localRetainUntilTimestamp: fields.localRetainUntilTimestamp ?? 0,
    remoteRetainUntilTimestamp: fields.remoteRetainUntilTimestamp ?? 0,
    serialNumber: ++vm.snapshotSerialNumber,
    takenAt: cluster.timeline.now,
    settings: structuredClone(vm.stored),
  });
}

export function deleteSnapshot(cluster: Cluster, uuid: string): Result {
  const { vm, snapshot } = findSnapshot(cluster, uuid);
  return cluster.tasks.run({
    description: ["Delete snapshot of Virtual Machine %@", vm.stored.name],
    objects: [vm.uuid],
    finish: () => (vm.snapshots = vm.snapshots.filter((other) => other !== snapshot)),
  });
}

export function cloneDiskFromSnapshot(
  cluster: Cluster,
  diskUUID: string,
  copy: DiskCopy & { snapUUID: string },
): Result {
  const { disks } = findSnapshot(cluster, copy.snapUUID).snapshot.settings;
  return copyDisk(cluster, required(disks.find((disk) => disk.uuid === diskUUID && !disk.disableSnapshotting)), copy);
}
