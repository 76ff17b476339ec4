import { type Attachment, type Disk, diskAddress, keyTag, type Nic, type Settings, type Swap } from "../model";
import { DISK_SETTINGS, NIC_SETTINGS, readDeviceSettings, writeDeviceSettings } from "./device-settings";
import type { BlockDevice, Domain, NetDevice } from "./wire";

// Disks, CD drives and NICs, from the API's terms into the planner's and back.

export const DISK_TYPES: Record<string, string> = { virtio: "VIRTIO_DISK", ide: "IDE_DISK", scsi: "SCSI_DISK" };

/** A disk that comes back from a snapshot has a new UUID, so its name says which disk it stands for. */
const STANDS_FOR = "steadyvm-was-";
const FOR_KEY = "-key-";

export function placeOfCd({ slot }: Pick<BlockDevice, "slot">): string {
  return `cdrom${slot}`;
}

/** The one that the cluster made for cloud-init is not among them. */
export function cdromsOf({ blockDevs }: Domain): Attachment[] {
  const drives = blockDevs.filter(({ type, name }) => type === "IDE_CDROM" && !name?.startsWith("cloud-init"));
  return drives.map((cd) => ({
    kind: "cdrom",
    place: placeOfCd(cd),
    settings: { source: (cd.path && cd.name) ?? "" },
  }));
}

export function nameStandingFor({ id, madeFor }: Disk): string {
  return `${STANDS_FOR}${id}${madeFor ? FOR_KEY + madeFor : ""}`;
}

const MADE_FOR = "steadyvm-key-";
const NEW_BOOT = "steadyvm-boot-";

/** The name of a disk that we add. */
export function nameForKey(key: string): string {
  return MADE_FOR + keyTag(key);
}

export function newBootName({ generation }: Swap): string {
  return NEW_BOOT + generation;
}

function keyTagIn(name = ""): string | undefined {
  if (name.startsWith(NEW_BOOT)) return keyTag("boot");
  return name.startsWith(MADE_FOR) || name.startsWith(STANDS_FOR) ? name.split(FOR_KEY)[1] : undefined;
}

export function idOf({ uuid, name }: BlockDevice): string {
  return name?.startsWith(STANDS_FOR) ? name.slice(STANDS_FOR.length).split(FOR_KEY)[0]! : uuid;
}

export function toDisk(device: BlockDevice): Disk {
  const { type, slot, capacity } = device;
  const settings = readDeviceSettings<BlockDevice>(DISK_SETTINGS, device);
  const bus = Object.keys(DISK_TYPES).find((each) => DISK_TYPES[each] === type) ?? type;
  const madeFor = keyTagIn(device.name);
  return { id: idOf(device), volume: idOf(device), bus, slot, size: capacity, settings, ...(madeFor && { madeFor }) };
}

/** The disks that hold data, with the one that it boots from first. */
export function dataDisks({ blockDevs, bootDevices }: Pick<Domain, "blockDevs" | "bootDevices">): BlockDevice[] {
  const types = Object.values(DISK_TYPES);
  const disks = blockDevs
    .filter(({ type }) => types.includes(type))
    .sort((one, other) => types.indexOf(one.type) - types.indexOf(other.type) || one.slot - other.slot);
  const boot = bootDevices.flatMap((uuid) => disks.filter((disk) => disk.uuid === uuid)).slice(0, 1);
  return [...new Set([...boot, ...disks])];
}

export function diskWithId(domain: Domain, id: string | undefined): BlockDevice | undefined {
  return dataDisks(domain).find((device) => idOf(device) === id);
}

export function diskAt(domain: Domain, { bus, slot }: Disk): BlockDevice | undefined {
  return domain.blockDevs.find((device) => device.type === DISK_TYPES[bus] && device.slot === slot);
}

export function diskFields({ bus, settings }: Disk): Partial<BlockDevice> {
  return { type: DISK_TYPES[bus], ...writeDeviceSettings<BlockDevice>(DISK_SETTINGS, settings) };
}

export function macOf({ macAddress }: NetDevice): string {
  return macAddress.toLowerCase();
}

export function toNic(device: NetDevice, slot: number): Nic {
  return { slot, mac: macOf(device), settings: readDeviceSettings<NetDevice>(NIC_SETTINGS, device) };
}

export function nicWithMac({ netDevs }: Domain, mac: string): NetDevice | undefined {
  return netDevs.find((device) => macOf(device) === mac);
}

export function nicFields(mac: string, settings: Settings): Partial<NetDevice> {
  return { ...writeDeviceSettings<NetDevice>(NIC_SETTINGS, settings), macAddress: mac.toUpperCase() };
}

/** What a boot order calls each device, by UUID. */
function bootNames({ blockDevs, netDevs }: Domain): Map<string, string> {
  const nameOf = (device: BlockDevice): string =>
    device.type === "IDE_CDROM" ? placeOfCd(device) : diskAddress(toDisk(device));
  return new Map([
    ...blockDevs.map((device) => [device.uuid, nameOf(device)] as const),
    ...netDevs.map((device) => [device.uuid, macOf(device)] as const),
  ]);
}

export function bootOrderOf(domain: Domain): string[] {
  const names = bootNames(domain);
  return domain.bootDevices.flatMap((uuid) => names.get(uuid) ?? []);
}

export function bootDevicesFor(domain: Domain, order: string[]): string[] {
  const devices = [...bootNames(domain)];
  return order.flatMap((entry) => devices.find(([, name]) => name === entry)?.[0] ?? []);
}
