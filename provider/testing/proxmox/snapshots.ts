import { randomUUID } from "node:crypto";
import type { Cluster } from "./cluster";
import { memoryMib } from "./config-schema";
import { drivesIn, isCd, isCloudInit, isDisk, isOnStorage, isUnusedKey } from "./devices";
import { fail } from "./errors";
import { machineFor } from "./machine";
import { MIB } from "./options";
import { applyPending } from "./pending";
import { powerOff, powerOn } from "./power";
import type { Values } from "./schema";
import type { Store } from "./storage";
import type { Worker } from "./tasks";
import type { Snapshot, Vm } from "./vm";

export interface SnapshotRequest {
  description?: string;
  /** Saves the memory too. A stopped VM has none to save. */
  vmstate?: boolean;
}

/** These are not saved in a snapshot, and a rollback leaves them as they are. */
const staysOutside = (key: string): boolean => key === "description" || key === "lock" || isUnusedKey(key);
const describesMemory = (key: string): boolean => key === "vmstate" || key.startsWith("running");
const only = (config: Values, wanted: (key: string) => boolean): Values =>
  Object.fromEntries(Object.entries(config).filter(([key]) => wanted(key)));

const disksIn = (config: Values): string[] =>
  drivesIn(config).flatMap(([, drive]) => (isDisk(drive) ? [drive.file] : []));

export function snapshotOf(vm: Vm, name: string): Snapshot {
  return vm.snapshots.get(name) ?? fail(`snapshot '${name}' does not exist`);
}

/** One disk that can't hold a snapshot is enough to refuse. */
export function canSnapshot(cluster: Cluster, vm: Vm): boolean {
  return disksIn(vm.config).every((volid) => {
    if (!isOnStorage(volid)) return false;
    const store = cluster.storeOf(vm.node, volid);
    return store.path ? volid.endsWith(".qcow2") : store.options.type !== "lvm";
  });
}

export function takeSnapshot(cluster: Cluster, vm: Vm, name: string, request: SnapshotRequest = {}): void {
  if (vm.isTemplate) fail("you can't take a snapshot if it's a template");
  vm.checkUnlocked();
  if (vm.snapshots.has(name)) fail(`snapshot name '${name}' already used`);
  if (!canSnapshot(cluster, vm)) fail("snapshot feature is not available");
  const volumes = disksIn(vm.config).map((volid) => cluster.storeOf(vm.node, volid).get(volid));
  const memory = request.vmstate && vm.process ? saveMemory(cluster, vm, name) : {};
  for (const volume of volumes) {
    volume.snapshots = { ...volume.snapshots, [name]: { size: volume.size, content: volume.content } };
  }
  vm.snapshots.set(name, {
    description: request.description,
    snaptime: cluster.seconds(),
    config: { ...only(vm.config, (key) => !staysOutside(key)), ...memory },
  });
  vm.write("parent", name);
}

/** The memory goes beside the VM's disks: on shared storage if there is any, and in a file if it can. */
function saveMemory(cluster: Cluster, vm: Vm, name: string): Values {
  const rank = ({ shared, path }: Store): number => 2 * Number(shared) + Number(path !== undefined);
  const [best] = disksIn(vm.config)
    .map((volid) => cluster.storeOf(vm.node, volid))
    .sort((a, b) => rank(b) - rank(a));
  const store = cluster.store(vm.node, vm.config.vmstatestorage ?? best?.name ?? "local");
  const size = (2 * memoryMib(vm.config) + 500) * MIB;
  return {
    vmstate: store.allocate({ vmid: vm.vmid, size, name: `vm-${vm.vmid}-state-${name}`, content: "memory" }).volid,
    runningcpu: vm.config.cpu ?? "kvm64,+lahf_lm,+sep",
    runningmachine: machineFor(vm.config, cluster.qemu),
    "running-nets-host-mtu": " ",
  };
}

/** Pulls the plug first. The VM ends running only if the snapshot has its memory. */
export function rollBack(cluster: Cluster, vm: Vm, name: string, worker: Worker): void {
  const { config } = snapshotOf(vm, name);
  const disks = disksIn(config).map((volid) => {
    const store = cluster.storeOf(vm.node, volid);
    const volume = store.get(volid);
    const saved = volume.snapshots?.[name] ?? fail(`can't rollback, snapshot '${name}' does not exist on '${volid}'`);
    if (store.options.type === "zfspool" && Object.keys(volume.snapshots ?? {}).at(-1) !== name)
      fail(`can't rollback, '${name}' is not most recent snapshot on '${volid}'`);
    return { store, volume, saved };
  });
  vm.checkUnlocked();
  if (vm.process) {
    powerOff(cluster, vm, "stop");
    applyPending(cluster, vm);
  }

  for (const { store, volume, saved } of disks) {
    store.resize(volume, saved.size);
    volume.content = saved.content;
  }
  const attached = drivesIn(vm.config).filter(([, drive]) => !isCd(drive));
  for (const [, drive] of attached.filter(([, { file }]) => !drivesIn(config).some(([, old]) => old.file === file))) {
    if (isCloudInit(drive)) cluster.storeOf(vm.node, drive.file).free(drive.file);
    else vm.addUnused(drive.file);
  }
  vm.config = { ...only(vm.config, staysOutside), ...only(config, (key) => !describesMemory(key)), parent: name };
  vm.pending = {};
  vm.pendingDelete.clear();
  vm.dropAttachedFromUnused();
  if (vm.config.vmgenid) vm.config.vmgenid = randomUUID();
  if (config.vmstate) powerOn(cluster, vm, worker);
}

/** A disk that only the snapshot still named becomes an unused disk of the VM. */
export function deleteSnapshot(cluster: Cluster, vm: Vm, name: string): void {
  const { config } = snapshotOf(vm, name);
  vm.checkUnlocked();
  if (config.vmstate) cluster.storeOf(vm.node, config.vmstate).free(config.vmstate);
  for (const volid of disksIn(config)) {
    const volume = cluster.storeOf(vm.node, volid).find(volid);
    if (volume?.snapshots) {
      const { [name]: _deleted, ...others } = volume.snapshots;
      volume.snapshots = others;
    }
    vm.addUnused(volid);
  }
  vm.dropAttachedFromUnused();
  vm.snapshots.delete(name);
  for (const child of [...vm.snapshots.values()].filter((other) => other.config.parent === name)) {
    if (config.parent) child.config.parent = config.parent;
    else delete child.config.parent;
  }
  if (vm.config.parent === name) vm.write("parent", config.parent);
}
