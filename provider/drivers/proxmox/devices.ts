import { createHash, randomBytes } from "node:crypto";
import { type Disk, diskAddress, keyTag, type Nic, SOME_KEY } from "../model";
import {
  type Config,
  DRIVE_KEY,
  isLinked,
  keysLike,
  NIC_KEY,
  ownerOf,
  parseProperties,
  printProperties,
  storageOf,
  volumeIn,
} from "./config";
import { DISK_SETTINGS, NIC_SETTINGS, readDeviceSettings, writeDeviceSettings } from "./device-settings";

// Disks, NICs and the boot order, between a config's text and the model. What is read can be written back whole.

/** How many slots each bus has, in the order in which Proxmox looks for a disk to boot. */
export const SLOTS: Record<string, number> = { ide: 4, scsi: 31, virtio: 16, sata: 6 };
export const SEED_PREFIX = "steadyvm-seed-";

/**
 * A volume is renamed when it moves, so a disk that we add has its id in its serial number. A disk that came with the VM
 * is known by its volume, because a new serial number would change its name inside the guest. Such a disk gets a serial
 * number only when we move it to another slot.
 */
const SERIAL_PREFIX = "svm-";
const MAC = /^([\da-f]{2}:){5}[\da-f]{2}$/i;

export function isCloudInitDrive(volume: string | undefined): boolean {
  return /[:/](vm-\d+-)?cloudinit(\.\w+)?$/.test(volume ?? "");
}

export function isCd(key: string, text: string | undefined): boolean {
  const drive = parseProperties(text, key);
  return drive.media === "cdrom" || isCloudInitDrive(drive[""]);
}

/** The drive that cloud-init reads: a seed of ours, or Proxmox's own. */
export function seedKey(config: Config): string | undefined {
  const volumes = keysLike(config, DRIVE_KEY).map((key) => ({ key, volume: volumeIn(config, key) }));
  const seeds = volumes.filter(({ volume }) => volume?.includes(`:iso/${SEED_PREFIX}`));
  return (seeds[0] ?? volumes.find(({ volume }) => isCloudInitDrive(volume)))?.key;
}

function bytesIn(size = "0"): number {
  return Math.round(parseFloat(size) * 1024 ** ("KMGT".indexOf(size.at(-1) ?? "") + 1));
}

function idIn(serial: string | undefined): string | undefined {
  return serial?.startsWith(SERIAL_PREFIX) ? serial.slice(SERIAL_PREFIX.length) : undefined;
}

/** Making a template renames `vm-…` to `base-…`, and the id stays. */
function idFromName(volume: string): string {
  const name = volume.replace(/base-(?=[^/]+$)/, "vm-");
  return createHash("sha256").update(name).digest("hex").slice(0, 12);
}

/** The id of a disk that we add. With its prefix, it fills the 20 characters of a serial number. */
export function newDiskId(key: string): string {
  return `${keyTag(key)}-${randomBytes(5).toString("hex").slice(0, 9)}`;
}

/** The VM that a config belongs to. */
interface Owner {
  node: string;
  vmId: string;
}

function readDisk(config: Config, key: string, { node, vmId }: Owner, idsInSerials: (string | undefined)[]): Disk {
  const [, bus = "", slot] = DRIVE_KEY.exec(key) ?? [];
  const { size, ...properties } = parseProperties(config[key], key);
  const { "": volume = "", serial } = properties;
  const id = idIn(serial);
  const byName = ownerOf(volume) === vmId ? idFromName(volume) : undefined;
  return {
    id: id ?? (byName && !idsInSerials.includes(byName) ? byName : volume),
    ...(!id && byName && { home: `${storageOf(volume)} on ${node}`, era: config.vmgenid?.slice(0, 8) }),
    ...(id && { madeFor: id.includes("-") ? id.split("-")[0] : SOME_KEY }),
    volume,
    bus,
    slot: Number(slot),
    size: bytesIn(size),
    ...(isLinked(volume) && { linked: true }),
    settings: readDeviceSettings(DISK_SETTINGS, properties),
  };
}

/** The one that it boots from comes first. */
export function readDisks(config: Config, vm: Owner): Disk[] {
  const keys = diskKeys(config);
  const idsInSerials = keys.map((key) => idIn(parseProperties(config[key], key).serial));
  const boot = bootKeys(config).find((key) => keys.includes(key));
  const ordered = boot ? [boot, ...keys.filter((key) => key !== boot)] : keys;
  return ordered.map((key) => readDisk(config, key, vm, idsInSerials));
}

function diskKeys(config: Config): string[] {
  const drives = Object.keys(SLOTS).flatMap((bus) => keysLike(config, new RegExp(`^${bus}\\d+$`)));
  return drives.filter((key) => !isCd(key, config[key]));
}

/** `volume` may also ask for a new one, as in "local-lvm:32". */
export function printDisk(disk: Disk, volume: string): string {
  const { id, settings } = disk;
  // Release 0.1.0 gave a disk with no serial number its slot for an id.
  const needsSerial = id && !settings.serial && !disk.home && id !== diskAddress(disk) && id !== disk.volume;
  return printProperties({
    "": volume,
    ...writeDeviceSettings(DISK_SETTINGS, settings),
    ...(needsSerial && { serial: SERIAL_PREFIX + id }),
  });
}

function parseNic(value: string | undefined): { model: string; mac: string; options: Config } {
  const { "": head, model, macaddr, ...named } = parseProperties(value);
  const [namedModel = "", mac] = Object.entries(named).find(([, each]) => MAC.test(each ?? "")) ?? [];
  const { [namedModel]: _mac, ...options } = named;
  return { model: model ?? head ?? namedModel, mac: macaddr ?? mac ?? "", options };
}

export function readNics(config: Config): Nic[] {
  return keysLike(config, NIC_KEY).map((key) => {
    const { model, mac, options } = parseNic(config[key]);
    const settings = readDeviceSettings(NIC_SETTINGS, { ...options, model });
    return { slot: Number(key.slice("net".length)), mac: mac.toLowerCase(), settings };
  });
}

/** It always names the MAC, and in the case that `existing` has it: anything else would unplug the NIC. */
export function printNic({ mac, settings }: Nic, existing?: string): string {
  const spelt = parseNic(existing).mac;
  return printProperties({
    [String(settings.model ?? "virtio")]: spelt.toLowerCase() === mac ? spelt : mac.toUpperCase(),
    ...writeDeviceSettings(NIC_SETTINGS, settings),
  });
}

/** The devices that it tries to boot from, by key. An old config has letters in place of a list. */
export function bootKeys(config: Config): string[] {
  const { order, legacy, "": letters = legacy ?? "cdn" } = parseProperties(config.boot);
  const byLetter: Config = {
    c: config.bootdisk ?? diskKeys(config)[0],
    d: keysLike(config, DRIVE_KEY).find((key) => isCd(key, config[key])),
    n: keysLike(config, NIC_KEY)[0],
  };
  const keys = order?.split(";") ?? letters.split("").flatMap((letter) => byLetter[letter] ?? []);
  return keys.filter((key) => config[key] !== undefined);
}

export function printBoot(keys: string[]): string | undefined {
  return keys.length > 0 ? `order=${keys.join(";")}` : undefined;
}

/** Proxmox adds each new CD to the order. A seed can't be booted, so it doesn't count. */
export function readBootOrder(config: Config): string[] {
  const seed = seedKey(config);
  const keys = bootKeys(config).filter((key) => key !== seed);
  return keys.map((key) => (NIC_KEY.test(key) ? parseNic(config[key]).mac.toLowerCase() : key));
}

export function printBootOrder(order: string[], config: Config): string | undefined {
  const nics = new Map(readNics(config).map(({ mac, slot }) => [mac, `net${slot}`]));
  return printBoot(order.map((entry) => nics.get(entry) ?? entry).filter((key) => config[key] !== undefined));
}
