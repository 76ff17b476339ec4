import type { Cluster } from "./cluster";
import {
  drivesIn,
  isCd,
  isCloudInit,
  isDisk,
  isHostPath,
  isOnStorage,
  parseDrive,
  printDrive,
  printSize,
  type Drive,
} from "./devices";
import { ApiError, fail } from "./errors";
import { leaveRules } from "./ha-placement";
import { GIB, HOST_DISK_GIB, MIB } from "./options";
import { isBase, kindOf, ownerOf, type NewImage, type Store, type Volume } from "./storage";
import type { Worker } from "./tasks";
import type { Vm } from "./vm";

/** `storage:32` asks for a new disk of 32 GiB. */
export const NEW_DISK = /^[^/:\s]+:(\d+(?:\.\d+)?)$/;

/** qemu-img writes its first chunk before a bandwidth limit bites. */
const UNTHROTTLED = 2 * MIB;
const FIXED_SIZES: Record<string, number> = { efidisk0: 528 * 1024, tpmstate0: 4 * MIB };

export interface Copy {
  from: Store;
  volume: Volume;
  to: Store;
  vmid: number;
  format?: string;
  /** KiB per second. */
  bwlimit?: number;
}

export function cloudInitImage(vmid: number, format?: string): NewImage {
  return { vmid, size: 4 * MIB, cloudInit: true, format };
}

/** The empty volume that a drive string asks for, if it asks for one. */
export function blankImageFor(store: Store, vmid: number, key: string, drive: Drive): NewImage | undefined {
  if (drive.file.endsWith(":cloudinit")) return cloudInitImage(vmid, drive.format ?? (store.path ? "qcow2" : "raw"));
  const gib = NEW_DISK.exec(drive.file)?.[1];
  return gib === undefined ? undefined : { vmid, size: FIXED_SIZES[key] ?? Number(gib) * GIB, format: drive.format };
}

/** The drive string as it is stored: the real volume, and its true size. */
export function storedDrive(drive: Drive, { volid, size }: Volume): string {
  const stored = { ...drive, file: volid, format: undefined, "import-from": undefined };
  if (drive.file.endsWith(":cloudinit")) return printDrive({ ...stored, media: "cdrom" });
  return printDrive({ ...stored, size: printSize(size) });
}

/** Allocates or imports whatever a drive string asks for, and returns the string to store. */
export async function createDrive(
  cluster: Cluster,
  worker: Worker,
  vm: Vm,
  key: string,
  text: string,
): Promise<string> {
  const drive = parseDrive(text);
  if (isHostPath(drive.file)) return hostDrive(cluster, vm, drive);
  if (!isOnStorage(drive.file)) return printDrive(drive);
  const [other] = drivesIn(vm.staged).find(([slot, each]) => slot !== key && isCloudInit(each)) ?? [];
  if (other && isCloudInit(drive)) fail(`${key} - cloud-init drive is already attached at '${other}'`);
  const store = cluster.storeOf(vm.node, drive.file);
  const blank = blankImageFor(store, vm.vmid, key, drive);
  if (!blank) return storedDrive(drive, store.get(drive.file));

  const source = drive["import-from"];
  const volume = source
    ? await importDisk(cluster, worker, vm, source, { to: store, vmid: vm.vmid, format: drive.format })
    : await cluster.allocating(worker, store, () => store.allocate(blank));
  const stored = storedDrive(drive, volume);
  worker.print(`${key}: successfully created disk '${stored}'`);
  return stored;
}

function hostDrive(cluster: Cluster, vm: Vm, drive: Drive): string {
  const disk = cluster.node(vm.node).disks.find(({ path }) => path === drive.file);
  if (!disk) fail(`volume ${drive.file} does not exist`);
  return printDrive({ ...drive, size: printSize((disk.sizeGib ?? HOST_DISK_GIB) * GIB) });
}

async function importDisk(
  cluster: Cluster,
  worker: Worker,
  vm: Vm,
  source: string,
  target: Omit<Copy, "from" | "volume">,
): Promise<Volume> {
  if (!isOnStorage(source)) {
    for (const from of cluster.node(vm.node).stores.values()) {
      const volume = from.volumes.find(({ volid }) => from.pathOf(volid) === source);
      // A path is probed, so qcow2 data is recognised whatever the file is called.
      const size = volume?.file?.virtualSize ?? volume?.size ?? 0;
      if (volume) return copyDisk(cluster, worker, { ...target, from, volume: { ...volume, size, format: "raw" } });
    }
    fail(`failed to stat '${source}'`);
  }
  const from = cluster.storeOf(vm.node, source);
  const volume = from.find(source) ?? fail(`failed to stat '${from.pathOf(source)}'`);
  if (isCloudInit({ file: source })) fail("cannot import from cloudinit disk");
  const copy = (): Promise<Volume> => copyDisk(cluster, worker, { ...target, from, volume });
  const owner = cluster.vms.get(ownerOf(source) ?? 0);
  if (!owner || owner === vm) return copy();
  if (owner.node !== vm.node) fail(`owner VM ${owner.vmid} not on local node`);
  return cluster.lockVm(worker, owner.vmid, copy, { timeout: 3 * cluster.timings.lockTimeout, shared: !owner.process });
}

/** A full copy, which keeps the source's format where the target can hold it. */
export async function copyDisk(
  cluster: Cluster,
  worker: Worker,
  { from, volume, to, vmid, ...how }: Copy,
): Promise<Volume> {
  const wanted = how.format ?? volume.format;
  const format = to.supports(wanted) ? wanted : "raw";
  const cloudInit = isCloudInit({ file: volume.volid });
  const { size, content } = volume;
  const copy = await cluster.allocating(worker, to, () => to.allocate({ vmid, size, content, format, cloudInit }));
  if (cloudInit) return copy;
  try {
    await worker.sleep(
      how.bwlimit ? (Math.max(0, size - UNTHROTTLED) / 1024 / how.bwlimit) * 1000 : cluster.timings.copy,
    );
    return copy;
  } catch (error) {
    to.forget(copy.volid);
    if (!(error instanceof ApiError)) throw error;
    const options = `-p -n${how.bwlimit ? ` -r ${how.bwlimit}K` : ""} -f ${volume.format} -O ${format}`;
    const command = `/usr/bin/qemu-img convert ${options} ${from.pathOf(volume.volid)} zeroinit:${to.pathOf(copy.volid)}`;
    return fail(`copy failed: command '${command}' failed: interrupted by signal`);
  }
}

/** Renames a template's disks to `base-`, which is what linked clones need. */
export function makeBaseVolumes(cluster: Cluster, vm: Vm, wanted: (key: string) => boolean = () => true): void {
  for (const [key, drive] of drivesIn(vm.config)) {
    if (!wanted(key) || !isDisk(drive) || !isOnStorage(drive.file) || isBase(drive.file)) continue;
    const store = cluster.storeOf(vm.node, drive.file);
    if (store.makesBases) vm.write(key, printDrive({ ...drive, file: store.makeBase(store.get(drive.file)).volid }));
  }
}

/** Removes a VM with its own disks, its ACLs, its firewall and its place in a pool or an HA rule. ISO images stay. */
export function removeVm(cluster: Cluster, vm: Vm, { unreferenced = false } = {}): void {
  const { stores } = cluster.node(vm.node);
  const drives = [vm.config, vm.pending].flatMap((config) => drivesIn(config, { unused: true }));
  const own = drives.filter(
    ([, drive]) => !isCd(drive) && kindOf(drive.file) === "images" && ownerOf(drive.file) === vm.vmid,
  );
  const memory = [...vm.snapshots.values()].flatMap(({ config }) => config.vmstate ?? []);
  const volids = [...own.map(([, drive]) => drive.file).filter(isOnStorage), ...memory];
  const inUse = volids.find((volid) => cluster.storeOf(vm.node, volid).hasClones(volid));
  if (inUse) fail(`base volume '${inUse}' is still in use by linked cloned`);
  for (const volid of volids) cluster.storeOf(vm.node, volid).forget(volid);
  for (const store of unreferenced ? stores.values() : []) {
    for (const { volid, vmid } of store.volumes) if (vmid === vm.vmid) store.free(volid);
  }
  cluster.vms.delete(vm.vmid);
  cluster.firewalls.delete(vm.vmid);
  if (vm.ha) leaveRules(cluster, vm);
  cluster.access.forgetPath(`/vms/${vm.vmid}`);
}
