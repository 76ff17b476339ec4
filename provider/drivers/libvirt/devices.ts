import type { Disk } from "../model";
import { type Pool, poolOf, volumeAt } from "./storage";
import { add, all, type Element, ensure, first, read, remove, set } from "./xml";

// Finds disks, NICs and the seed's CD in a definition.

const PREFIXES: Record<string, string> = { virtio: "vd", ide: "hd" };
/** Marks the devices that came from `libvirt.devices`. */
export const RAW_ALIAS = "ua-steadyvm-";
const SEED_NAME = /\.seed\d+(-\d+)?\.iso$/;

const IGNITION_NAME = /\.seed\d+(-\d+)?\.ign$/;
/** Where Fedora CoreOS and Flatcar look, in the firmware's config device. */
const IGNITION_KEYS = ["opt/com.coreos/config", "opt/org.flatcar-linux/config"];

export function targetOf({ bus, slot }: Pick<Disk, "bus" | "slot">): string {
  const letters = (index: number): string =>
    index < 0 ? "" : letters(Math.floor(index / 26) - 1) + String.fromCharCode(97 + (index % 26));
  return (PREFIXES[bus] ?? "sd") + letters(slot);
}

export function placeOfDisk(disk: Element): Pick<Disk, "bus" | "slot"> {
  const letters = /^(?:xv|[vsh])d([a-z]+)$/.exec(read(disk, "target@dev") ?? "")?.[1] ?? "a";
  const slot = letters.split("").reduce((sum, letter) => sum * 26 + letter.charCodeAt(0) - 96, 0) - 1;
  return { bus: read(disk, "target@bus") ?? "virtio", slot };
}

export function sourceOf(disk: Element, pools: Pool[]): string | undefined {
  const path = read(disk, "source@file") ?? read(disk, "source@dev") ?? read(disk, "@file");
  const [pool, volume, remote] = ["pool", "volume", "name"].map((attribute) => read(disk, `source@${attribute}`));
  return path
    ? volumeAt(path, pools)
    : pool
      ? `${pool}/${volume}`
      : remote && `/${read(disk, "source@protocol")}:${remote}`;
}

export function isRaw(device: Element): boolean {
  return Boolean(read(device, "alias@name")?.startsWith(RAW_ALIAS));
}

export function diskElements(domain: Element): Element[] {
  return all(domain, "devices/disk").filter(
    (disk) => ["disk", "lun"].includes(read(disk, "@device") ?? "disk") && !isRaw(disk),
  );
}

export function nicElements(domain: Element): Element[] {
  return all(domain, "devices/interface").filter((nic) => !isRaw(nic));
}

export function findDiskElement(domain: Element, disk: Pick<Disk, "bus" | "slot">): Element | undefined {
  return diskElements(domain).find((each) => read(each, "target@dev") === targetOf(disk));
}

export function findNicElement(domain: Element, mac: string | undefined): Element | undefined {
  return nicElements(domain).find((each) => read(each, "mac@address") === mac);
}

export function cdElements(domain: Element): Element[] {
  return all(domain, "devices/disk").filter((disk) => read(disk, "@device") === "cdrom" && !isRaw(disk));
}

export function ownSeedElement(domain: Element): Element | undefined {
  return cdElements(domain).find((cd) => SEED_NAME.test(read(cd, "source@file") ?? ""));
}

/** Ours, or else the CD in the drive that holds another tool's. */
function seedElement(domain: Element, foreignDrive: string | undefined): Element | undefined {
  return ownSeedElement(domain) ?? cdElements(domain).find((cd) => read(cd, "target@dev") === foreignDrive);
}

/** A path, or "pool/name" where the definition names it so. */
export function readSeed(domain: Element, foreignDrive: string | undefined): string | undefined {
  const cd = ignitionEntries(domain)[0] ?? seedElement(domain, foreignDrive);
  return cd && sourceOf(cd, []);
}

/** The index of a virtio-scsi controller, which is added if there is none. */
export function scsiController(domain: Element): number {
  const controllers = all(domain, "devices/controller").filter((each) => read(each, "@type") === "scsi");
  const virtio = controllers.find((each) => read(each, "@model") === "virtio-scsi");
  if (virtio) return Number(read(virtio, "@index"));
  const index = Math.max(-1, ...controllers.map((each) => Number(read(each, "@index")))) + 1;
  add(ensure(domain, "devices"), "controller", { type: "scsi", model: "virtio-scsi", index });
  return index;
}

export function setDiskSource(disk: Element, path: string, format: string): void {
  remove(first(disk, "source"), first(disk, "backingStore"));
  set(disk, { type: "file" });
  add(disk, "source", { file: path });
  set(ensure(disk, "driver"), { name: "qemu", type: format });
}

/** On virtio-scsi, because cloud kernels have no SATA driver. Its address is one that disks never get. */
export function setSeed(domain: Element, seed: string | undefined, foreignDrive: string | undefined): void {
  const existing = seedElement(domain, foreignDrive);
  const ignition = seed && IGNITION_NAME.test(seed) ? seed : undefined;
  setIgnition(domain, ignition);
  if (!seed || ignition) return remove(existing);
  const cd = existing ?? add(ensure(domain, "devices"), "disk", { device: "cdrom" });
  setDiskSource(cd, seed, "raw");
  const pool = poolOf(seed);
  if (pool) {
    set(cd, { type: "volume" });
    set(ensure(cd, "source"), { file: undefined, pool, volume: seed.slice(pool.length + 1) });
  }
  if (existing) return;
  add(cd, "target", { dev: "sdzz", bus: "scsi" });
  add(cd, "address", { type: "drive", controller: scsiController(domain), bus: 0, target: 1, unit: 0 });
}

function ignitionEntries(domain: Element): Element[] {
  return all(domain, "sysinfo/entry").filter((entry) => IGNITION_NAME.test(read(entry, "@file") ?? ""));
}

/** In a file, because anyone who may look at a VM can read its definition. It replaces another tool's config too. */
function setIgnition(domain: Element, file: string | undefined): void {
  const isReplaced = (entry: Element): boolean =>
    file !== undefined && IGNITION_KEYS.includes(read(entry, "@name") ?? "");
  remove(...ignitionEntries(domain), ...all(domain, "sysinfo/entry").filter(isReplaced));
  const device = all(domain, "sysinfo").find((each) => read(each, "@type") === "fwcfg");
  if (!file) return remove(first(device, "entry") ? undefined : device);
  const parent = device ?? add(domain, "sysinfo", { type: "fwcfg" });
  for (const name of IGNITION_KEYS) add(parent, "entry", { name, file });
}
