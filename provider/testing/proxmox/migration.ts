import type { Cluster } from "./cluster";
import { drivesIn, isCd, isCloudInit, isHostPath, isOnStorage, isUnusedKey, printDrive, type Drive } from "./devices";
import { ApiError, fail } from "./errors";
import { deviceKindOf, entriesOn, parseHostDevice } from "./hardware";
import { checkStartable, record } from "./power";
import { splitList } from "./schema";
import { ownerOf, splitVolid } from "./storage";
import type { Worker } from "./tasks";
import type { Vm } from "./vm";

export interface Migration {
  target: string;
  withLocalDisks?: boolean;
  /** One storage for all local disks, or `from:to` pairs, or `1` for the same names. */
  targetStorage?: string;
}

export function localDrives(cluster: Cluster, vm: Vm): [string, Drive][] {
  const drives = drivesIn(vm.config, { unused: true });
  return drives.filter(([, { file }]) => isOnStorage(file) && !cluster.storeOf(vm.node, file).shared);
}

export function targetStorageOf(volid: string, { targetStorage }: Migration): string {
  const [source] = splitVolid(volid);
  const entries = splitList(targetStorage).filter((entry) => entry !== "1");
  const pair = entries.find((entry) => entry.startsWith(`${source}:`));
  return pair?.slice(source.length + 1) ?? entries.find((entry) => !entry.includes(":")) ?? source;
}

/** The work of a migration task. The reason for a failure is only in its log. */
export async function migrate(cluster: Cluster, worker: Worker, vm: Vm, migration: Migration): Promise<void> {
  await cluster.lockVm(worker, vm.vmid, () => {
    vm.checkUnlocked();
    vm.config.lock = "migrate";
  });
  let outcome = "migration aborted";
  try {
    checkMovable(cluster, vm, migration);
    worker.print(`starting migration of VM ${vm.vmid} to node '${migration.target}'`);
    if (vm.process) {
      outcome = "migration problems";
      checkStartable(cluster, vm, worker, migration.target);
    }
    await worker.sleep(cluster.timings.migrate);
    relocate(cluster, vm, migration);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    worker.print(`ERROR: ${error.message}`);
    fail(outcome);
  } finally {
    delete vm.config.lock;
  }
}

function checkMappedDevices({ mappings }: Cluster, vm: Vm, target: string): void {
  const devices = Object.entries(vm.config).flatMap(([key, text]) => {
    const kind = deviceKindOf(key);
    const name = kind && parseHostDevice(kind, text).mapping;
    return name ? [{ key, name, kind, mapping: mappings[kind].get(name) }] : [];
  });
  const missing = devices.filter(({ kind, mapping }) => entriesOn(kind, mapping, target).length === 0);
  if (missing.length > 0)
    fail(`can't migrate to '${target}': missing mapped devices ${missing.map(({ key }) => key).join(", ")}`);
  const fixed = devices.filter(({ mapping }) => mapping?.settings["live-migration-capable"] !== "1");
  const names = fixed.map(({ key, name }) => `${key}:${name}`).join(", ");
  if (vm.process && names) fail(`can't live migrate running VM which uses following mapped devices: ${names}`);
}

function checkMovable(cluster: Cluster, vm: Vm, migration: Migration): void {
  if (!cluster.node(migration.target).online) fail("Can't connect to destination address using public key");
  const devices = Object.keys(vm.config).filter(
    (key) => /^(hostpci|usb)\d/.test(key) && !/mapping=|spice/.test(vm.config[key] ?? ""),
  );
  if (devices.length > 0) fail(`can't migrate VM which uses local devices: ${devices.join(", ")}`);
  checkMappedDevices(cluster, vm, migration.target);
  for (const [, { file, shared }] of drivesIn(vm.config))
    if (isHostPath(file) && shared !== "1") fail(`can't migrate local disk '${file}': local file/device`);
  for (const [, drive] of localDrives(cluster, vm)) {
    const { file } = drive;
    const store = cluster.storeOf(vm.node, file);
    const refuse = (why: string): never => fail(`can't migrate local disk '${file}': ${why}`);
    if (isCd(drive)) refuse("local cdrom image");
    if (ownerOf(file) !== vm.vmid) refuse(`owned by other VM (owner = VM ${ownerOf(file)})`);
    if (store.hasClones(file)) refuse("referenced by linked clone(s)");
    if (vm.process && !migration.withLocalDisks && !isCloudInit(drive)) {
      refuse("can't live migrate attached local disks without with-local-disks option");
    }
    const { base, format } = store.get(file);
    if (vm.snapshotsHolding(file).length > 0) {
      if (vm.process) refuse("online storage migration not possible if non-replicated snapshot exists");
      if (store.options.type !== "zfspool" && format !== "qcow2") refuse("non-migratable snapshot exists");
    }
    if (base) fail(`can't migrate '${file}' as it's a clone of '${splitVolid(base)[1]}'`);
    cluster.store(migration.target, targetStorageOf(file, migration));
  }
}

/** Moves the VM and its own local disks, which keep their identity. */
export function relocate(cluster: Cluster, vm: Vm, migration: Migration): void {
  for (const [key, drive] of localDrives(cluster, vm).filter(([, local]) => !isCd(local))) {
    const from = cluster.storeOf(vm.node, drive.file);
    const to = cluster.store(migration.target, targetStorageOf(drive.file, migration));
    const volume = from.get(drive.file);
    const format = to.supports(volume.format) ? volume.format : "raw";
    const keepsName = to.name === from.name && !volume.base && !to.find(volume.volid);
    const { volid } = keepsName
      ? to.put(volume)
      : to.allocate({ ...volume, vmid: vm.vmid, format, cloudInit: isCloudInit(drive) });
    from.forget(drive.file);
    vm.write(key, isUnusedKey(key) ? volid : printDrive({ ...drive, file: volid }));
  }
  vm.node = cluster.node(migration.target).name;
  record(cluster, vm, "migrate");
}
