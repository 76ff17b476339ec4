import { randomUUID } from "node:crypto";
import type { NewVm, VmClone, VmFields } from "./bodies";
import { type Cluster, copyGiven, differs, needOff } from "./cluster";
import { addPlatformCd, dropDisk, makeDisk } from "./disks";
import { internalError, Refusal } from "./failures";
import type { CloudInit, Settings, Vm } from "./model";
import { makeNic } from "./nics";
import { settingsAt } from "./snapshots";
import type { Result, Work } from "./tasks";

export const GUEST_TOOLS_ISO = "scale-guest-tools.iso";

/** By keyword. They exist from 9.3. */
export const MACHINE_TYPES: Record<string, string> = {
  bios: "scale-bios-9.3",
  uefi: "scale-uefi-9.3",
  tpm: "scale-uefi-tpm-9.3",
  "tpm-compatible": "scale-uefi-tpm-compatible-9.3",
};
const OLD_MACHINE_TYPES = ["scale-7.2", "scale-8.10", "scale-uefi-tpm-9.2"];

export function blankSettings(cluster: Cluster): Settings {
  return {
    name: "",
    description: "",
    tags: "",
    numVCPU: 0,
    mem: 0,
    machineType: cluster.isAtLeast("9.3") ? "scale-bios-9.3" : "scale-7.2",
    operatingSystem: "os_other",
    cpuType: "",
    bootDevices: [],
    disks: [],
    nics: [],
    snapshotScheduleUUID: "",
    affinityStrategy: { strictAffinity: false, preferredNodeUUID: "", backupNodeUUID: "" },
    labels: {},
  };
}

export function makeVm(cluster: Cluster, stored: Settings): Vm {
  const { now } = cluster.timeline;
  return {
    uuid: randomUUID(),
    stored,
    state: "SHUTOFF",
    desiredDisposition: "SHUTOFF",
    unfinished: false,
    guest: {},
    history: [],
    lastNodeUUID: "",
    sourceVirDomainUUID: "",
    snapshots: [],
    snapshotSerialNumber: 0,
    createdAt: now,
    modifiedAt: now,
  };
}

/** A copy whose devices are new, and hold the same contents. */
export function copySettings(cluster: Cluster, source: Settings): Settings {
  const copy = structuredClone(source);
  copy.nics = copy.nics.map((nic) => makeNic(cluster, { ...nic, macAddress: "", labels: {} }));
  for (const disk of copy.disks) {
    disk.uuid = randomUUID();
    if (disk.type !== "IDE_CDROM") disk.path = `scribe/${disk.uuid}`;
    disk.labels = {};
  }
  const originals = deviceUUIDs(source);
  const copies = deviceUUIDs(copy);
  copy.bootDevices = source.bootDevices.flatMap((uuid) => copies[originals.indexOf(uuid)] ?? []);
  copy.labels = {};
  return copy;
}

function deviceUUIDs({ disks, nics }: Settings): string[] {
  return [...disks, ...nics].map((device) => device.uuid);
}

function checkName(cluster: Cluster, name: string): void {
  if (name === "") throw new Refusal("A VM needs a name");
  if (!cluster.behaviour.duplicateVmNames && [...cluster.vms.values()].some((vm) => vm.stored.name === name)) {
    throw new Refusal("A VM named '%@' already exists", [name]);
  }
}

function checkReferences(cluster: Cluster, { machineType, snapshotScheduleUUID, affinityStrategy }: VmFields): void {
  const machineTypes = [...OLD_MACHINE_TYPES, ...(cluster.isAtLeast("9.3") ? Object.values(MACHINE_TYPES) : [])];
  if (machineType && !machineTypes.includes(machineType)) throw new Refusal("Unknown machine type %@", [machineType]);
  if (snapshotScheduleUUID && !cluster.schedules.some(({ uuid }) => uuid === snapshotScheduleUUID)) {
    throw new Refusal("Unknown snapshot schedule %@", [snapshotScheduleUUID]);
  }
  for (const wanted of [affinityStrategy?.preferredNodeUUID, affinityStrategy?.backupNodeUUID]) {
    if (wanted && !cluster.nodes.some(({ uuid }) => uuid === wanted)) throw new Refusal("Unknown node %@", [wanted]);
  }
}

/** Devices and cloud-init data are left out: only a new VM takes them. */
export function applyFields(settings: Settings, fields: VmFields): void {
  copyGiven(settings, fields, ["name", "description", "tags", "snapshotScheduleUUID", "labels"]);
  copyGiven(settings, fields, ["numVCPU", "mem", "machineType", "operatingSystem", "cpuType", "bootDevices"]);
  const affinity = fields.affinityStrategy ?? {};
  copyGiven(settings.affinityStrategy, affinity, ["strictAffinity", "preferredNodeUUID", "backupNodeUUID"]);
}

function decodeCloudInit({ cloudInitData }: VmFields): CloudInit | undefined {
  const decode = (base64 = ""): string => {
    if (base64.length % 4 !== 0 || !/^[\w+/]*={0,2}$/.test(base64)) throw internalError();
    return Buffer.from(base64, "base64").toString();
  };
  if (!cloudInitData?.userData && !cloudInitData?.metaData) return undefined;
  return { userData: decode(cloudInitData.userData), metaData: decode(cloudInitData.metaData) };
}

/** The task behind create, clone and import: `vm` is the starting point, and `fields` is what the client asked for. */
export function bringIntoBeing(
  cluster: Cluster,
  vm: Vm,
  fields: VmFields,
  work: Pick<Work, "description" | "objects" | "duration">,
): Result {
  const { stored } = vm;
  checkReferences(cluster, fields);
  // A client can't know the UUIDs of devices that don't exist yet, so it can't give a boot order.
  applyFields(stored, { ...fields, bootDevices: undefined });
  checkName(cluster, stored.name);
  if (fields.netDevs) stored.nics = fields.netDevs.map((nic) => makeNic(cluster, nic));
  stored.bootDevices = stored.bootDevices.filter((uuid) => deviceUUIDs(stored).includes(uuid));

  const cloudInit = decodeCloudInit(fields);
  if (cloudInit) {
    vm.cloudInit = cloudInit;
    for (const disk of stored.disks) if (disk.name.startsWith("cloud-init-")) dropDisk(stored, disk.uuid);
    addPlatformCd(cluster, stored, `cloud-init-${vm.uuid.slice(0, 8)}.iso`);
  }
  vm.unfinished = true;
  return cluster.tasks.run({
    ...work,
    objects: [vm.uuid, ...work.objects],
    createdUUID: vm.uuid,
    begin: () => cluster.vms.set(vm.uuid, vm),
    finish: () => (vm.unfinished = false),
    abandon: () => cluster.vms.delete(vm.uuid),
  });
}

export function createVm(cluster: Cluster, { dom, options }: NewVm): Result {
  const settings = blankSettings(cluster);
  for (const disk of dom.blockDevs ?? []) settings.disks.push(makeDisk(cluster, settings.disks, disk));
  const isWindows = dom.operatingSystem?.includes("windows");
  if (isWindows && (options.attachGuestToolsISO ?? true)) addPlatformCd(cluster, settings, GUEST_TOOLS_ISO);
  settings.secureBoot = options.useUEFISecureBoot;
  const keyword = options.machineTypeKeyword;
  const machineType = keyword ? (MACHINE_TYPES[keyword] ?? keyword) : dom.machineType;
  return bringIntoBeing(
    cluster,
    makeVm(cluster, settings),
    { ...dom, machineType },
    { description: ["Create Virtual Machine %@", dom.name ?? ""], objects: [] },
  );
}

/** The part of a clone's or an import's `template` that the cluster acts on. */
export function honoured(cluster: Cluster, template: VmFields = {}): VmFields {
  return cluster.behaviour.cloneHonoursSize ? template : { ...template, mem: undefined, numVCPU: undefined };
}

export function cloneVm(cluster: Cluster, uuid: string, { snapUUID, template }: VmClone): Result {
  const source = cluster.vm(uuid);
  const vm = makeVm(cluster, copySettings(cluster, settingsAt(source, snapUUID)));
  vm.stored.name += "-clone";
  vm.stored.affinityStrategy = blankSettings(cluster).affinityStrategy;
  if (!cluster.behaviour.cloneKeepsTags) vm.stored.tags = "";
  if (!cluster.behaviour.cloneKeepsBootOrder) vm.stored.bootDevices = [];
  vm.guest = structuredClone(source.guest);
  vm.cloudInit = source.cloudInit;
  return bringIntoBeing(cluster, vm, honoured(cluster, template), {
    description: ["Clone Virtual Machine %@", source.stored.name],
    objects: [source.uuid],
    duration: cluster.timings.clone,
  });
}

export function patchVm(cluster: Cluster, uuid: string, patch: VmFields): Result {
  const vm = cluster.vm(uuid);
  const { stored } = vm;
  const { behaviour } = cluster;
  checkReferences(cluster, patch);
  if (patch.name !== undefined && patch.name !== stored.name) checkName(cluster, patch.name);
  const stranger = patch.bootDevices?.find((device) => !deviceUUIDs(stored).includes(device));
  if (stranger !== undefined) throw new Refusal("Unknown boot device %@", [stranger]);
  if (differs(stored, patch, ["numVCPU", "mem"])) needOff(vm, "change CPUs or memory", behaviour.resizeWhileRunning);
  if (differs(stored, patch, ["bootDevices"])) needOff(vm, "change the boot order", behaviour.bootOrderWhileRunning);
  if (differs(stored, patch, ["machineType", "operatingSystem", "cpuType"])) {
    needOff(vm, "change the machine type", behaviour.machineTypeWhileRunning);
  }
  return cluster.tasks.run({
    description: ["Update Virtual Machine %@", stored.name],
    objects: [uuid],
    finish: () => {
      applyFields(stored, patch);
      vm.modifiedAt = cluster.timeline.now;
    },
  });
}

export function removeVm(cluster: Cluster, vm: Vm): void {
  cluster.vms.delete(vm.uuid);
  cluster.deletedVms.set(vm.uuid, vm);
}

export function deleteVm(cluster: Cluster, uuid: string): Result {
  const vm = cluster.vm(uuid);
  needOff(vm, "delete it");
  return cluster.tasks.run({
    description: ["Delete Virtual Machine %@", vm.stored.name],
    objects: [uuid],
    finish: () => {
      needOff(vm, "delete it");
      removeVm(cluster, vm);
    },
  });
}
