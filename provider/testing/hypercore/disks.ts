import { randomUUID } from "node:crypto";
import type { DiskCopy, DiskPatch, NewDisk } from "./bodies";
import { changeLive, type Cluster, copyGiven, differs, needOff } from "./cluster";
import { Refusal, required } from "./failures";
import { type Contents, type Disk, type DiskType, type Hardware, type Iso, MiB, type Vm } from "./model";
import type { Result } from "./tasks";

const NVRAM_SIZE = 540_672;
const IDE_SLOTS = 4;
const OTHER_SLOTS = 26;

function busOf(type: DiskType): string {
  return type === "IDE_CDROM" ? "IDE_DISK" : type;
}

function chooseSlot(cluster: Cluster, others: Disk[], type: DiskType, wanted = -1): number {
  const taken = others.filter((disk) => busOf(disk.type) === busOf(type)).map((disk) => disk.slot);
  if (type === "NVRAM" || type === "VTPM") {
    if (taken.length > 0) throw new Refusal("The VM already has a %@ device", [type]);
    return -1;
  }
  if (taken.includes(wanted)) throw new Refusal("Slot %@ is in use", [String(wanted)]);
  const isIde = busOf(type) === "IDE_DISK";
  let slot = isIde && cluster.behaviour.renumbersIdeSlots ? 0 : Math.max(wanted, 0);
  while (taken.includes(slot)) slot++;
  if (slot >= (isIde ? IDE_SLOTS : OTHER_SLOTS)) throw new Refusal("No slot is free for a %@ device", [type]);
  return slot;
}

function isoAt(cluster: Cluster, path = ""): Iso | undefined {
  return cluster.isos.get(path.replace("scribe/", ""));
}

/** What a CD-ROM holds once `path` is inserted. A PATCH doesn't derive its name: the client must send that too. */
function medium(cluster: Cluster, path: string): Contents & Pick<Disk, "path" | "capacity"> {
  if (path === "") return { path, capacity: 0, content: "", bootable: false };
  const iso = isoAt(cluster, path);
  if (!iso?.readyForInsert) throw new Refusal("No ISO is ready at %@", [path]);
  return { path, capacity: iso.size, content: iso.content, bootable: iso.bootable };
}

/** A disk that fits beside `others`. It is not yet attached. */
export function makeDisk(cluster: Cluster, others: Disk[], fields: NewDisk): Disk {
  const uuid = randomUUID();
  const { type } = fields;
  if (type.endsWith("_DISK") && fields.capacity === 0) throw new Refusal("A disk needs a capacity");
  return {
    uuid,
    type,
    cacheMode: fields.cacheMode ?? "NONE",
    capacity: type === "NVRAM" ? NVRAM_SIZE : fields.capacity,
    slot: chooseSlot(cluster, others, type, fields.slot),
    name: fields.name ?? isoAt(cluster, fields.path)?.name ?? "",
    path: `scribe/${uuid}`,
    disableSnapshotting: fields.disableSnapshotting ?? false,
    tieringPriorityFactor: fields.tieringPriorityFactor ?? 8,
    readOnly: false,
    labels: fields.labels ?? {},
    createdAt: cluster.timeline.now,
    content: `blank:${uuid}`,
    bootable: false,
    ...(type === "IDE_CDROM" && medium(cluster, fields.path ?? "")),
  };
}

/** A CD-ROM that the platform adds by itself. */
export function addPlatformCd(cluster: Cluster, { disks }: Hardware, name: string): Disk {
  const cd = makeDisk(cluster, disks, { type: "IDE_CDROM", capacity: 0, name });
  if (name) Object.assign(cd, { path: `scribe/${randomUUID()}`, content: name });
  disks.push(cd);
  return cd;
}

export function findDisk(cluster: Cluster, uuid: string): { vm: Vm; disk: Disk } | undefined {
  for (const vm of cluster.vms.values()) {
    const disk = vm.stored.disks.find((candidate) => candidate.uuid === uuid);
    if (disk && !vm.unfinished) return { vm, disk };
  }
  return undefined;
}

/** Only a virtio disk can be plugged into a running guest. */
export function plugDisk(vm: Vm, disk: Disk): void {
  vm.stored.disks.push(disk);
  if (disk.type === "VIRTIO_DISK") vm.run?.hardware.disks.push(structuredClone(disk));
}

export function dropDisk(hardware: Hardware, uuid: string): void {
  hardware.disks = hardware.disks.filter((disk) => disk.uuid !== uuid);
  hardware.bootDevices = hardware.bootDevices.filter((device) => device !== uuid);
}

export function changeDiskLive(vm: Vm, uuid: string, change: (disk: Disk) => void): void {
  changeLive(vm, ({ disks }) => disks.filter((disk) => disk.uuid === uuid).forEach(change));
}

export function createDisk(cluster: Cluster, fields: NewDisk, filling: Partial<Disk> = {}): Result {
  const vm = cluster.vm(fields.virDomainUUID);
  if (fields.type !== "VIRTIO_DISK") needOff(vm, "add this device", cluster.behaviour.ideChangeWhileRunning);
  const disk = { ...makeDisk(cluster, vm.stored.disks, fields), ...filling };
  return cluster.tasks.run({
    description: ["Create block device for Virtual Machine %@", vm.stored.name],
    objects: [vm.uuid],
    createdUUID: disk.uuid,
    finish: () => {
      // Another device may have taken the slot while the task ran.
      const slot = chooseSlot(cluster, vm.stored.disks, disk.type, fields.slot);
      plugDisk(vm, { ...disk, slot, createdAt: cluster.timeline.now });
    },
  });
}

/** A new disk with the contents of an image, or of a disk in a snapshot. It is never smaller, and is whole MiB. */
export function copyDisk(cluster: Cluster, source: Contents & { capacity: number }, copy: DiskCopy): Result {
  const { regenerateDiskID = true, readOnly = false } = copy.options;
  const bootable = source.bootable && !(regenerateDiskID && cluster.behaviour.newDiskIdBreaksBoot);
  const capacity = Math.ceil(Math.max(copy.template.capacity, source.capacity) / MiB) * MiB;
  return createDisk(cluster, { ...copy.template, capacity }, { content: source.content, bootable, readOnly });
}

export function patchDisk(cluster: Cluster, uuid: string, patch: DiskPatch): Result {
  const { vm, disk } = required(findDisk(cluster, uuid));
  const { type = disk.type, path = disk.path } = patch;
  const isCd = disk.type === "IDE_CDROM";
  const capacity = isCd || disk.type === "NVRAM" ? disk.capacity : (patch.capacity ?? disk.capacity);
  if (capacity < disk.capacity) throw new Refusal("Unable to shrink block device %@", [uuid.slice(0, 8)]);
  if (differs(disk, patch, ["type", "cacheMode"])) needOff(vm, "change a disk", cluster.behaviour.diskEditWhileRunning);
  const slot = busOf(type) === busOf(disk.type) ? disk.slot : chooseSlot(cluster, vm.stored.disks, type);
  const inserted = isCd && path !== disk.path ? medium(cluster, path) : {};

  return cluster.tasks.run({
    description: ["Update block device %@ for Virtual Machine %@", uuid.slice(0, 8), vm.stored.name],
    objects: [vm.uuid],
    finish: () => {
      copyGiven(disk, { ...patch, slot }, ["type", "cacheMode", "slot"]);
      changeDiskLive(vm, uuid, (copy) => {
        copyGiven(copy, patch, ["name", "disableSnapshotting", "tieringPriorityFactor", "labels"]);
        Object.assign(copy, { capacity }, inserted);
      });
    },
  });
}

export function deleteDisk(cluster: Cluster, uuid: string): Result {
  const { vm, disk } = required(findDisk(cluster, uuid));
  const { behaviour, timings } = cluster;
  const isCd = disk.type === "IDE_CDROM";
  if (isCd) needOff(vm, "delete a CD-ROM", behaviour.ideChangeWhileRunning);
  const inUse = !isCd && vm.run !== undefined && behaviour.diskDeleteWhileRunning === "task-error";
  const givesUpAfter = disk.type === "VIRTIO_DISK" ? timings.busyVirtioDisk : timings.busyIdeDisk;

  return cluster.tasks.run({
    description: ["Delete block device %@ for Virtual Machine %@", uuid.slice(0, 8), vm.stored.name],
    objects: [vm.uuid],
    duration: inUse ? givesUpAfter : undefined,
    finish: () => {
      if (inUse) throw new Refusal("Unable to delete block device from VM '%@': Still in use", [vm.stored.name]);
      dropDisk(vm.stored, uuid);
      if (vm.run && !isCd) dropDisk(vm.run.hardware, uuid);
    },
  });
}
