import type { Disk, Nic } from "../model";
import { type Pool, poolOf, volumeAt } from "./storage";
import { add, all, type Element, ensure, first, read, remove, set } from "./xml";

// Disks, NICs and the seed's CD, read from a definition and written into one.

const PREFIXES: Record<string, string> = { virtio: "vd", ide: "hd" };
/** Marks the devices that came from `libvirt.devices`. */
export const RAW_ALIAS = "ua-steadyvm-";
const SEED_NAME = /\.seed\d+\.iso$/;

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
  const path = read(disk, "source@file") ?? read(disk, "source@dev");
  const [pool, volume, remote] = ["pool", "volume", "name"].map((attribute) => read(disk, `source@${attribute}`));
  return path
    ? volumeAt(path, pools)
    : pool
      ? `${pool}/${volume}`
      : remote && `/${read(disk, "source@protocol")}:${remote}`;
}

function isRaw(device: Element): boolean {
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
  const cd = seedElement(domain, foreignDrive);
  return cd && sourceOf(cd, []);
}

export function readDisk(disk: Element, pools: Pool[], sizes: Map<string, number>): Disk {
  const volume = sourceOf(disk, pools) ?? `/empty:${read(disk, "target@dev")}`;
  const settings = {
    storage: poolOf(volume) || undefined,
    "libvirt.format": read(disk, "driver@type") ?? "raw",
    "libvirt.cache": read(disk, "driver@cache"),
    "libvirt.discard": read(disk, "driver@discard") === "unmap",
  };
  return { id: volume, volume, ...placeOfDisk(disk), size: sizes.get(volume) ?? 0, settings };
}

export function readNic(nic: Element, slot: number): Nic {
  // A running NIC on a network also shows the bridge behind that network.
  const network = read(nic, "source@network");
  const settings = {
    network,
    "libvirt.bridge": network ? undefined : read(nic, "source@bridge"),
    vlan: Number(read(nic, "vlan/tag@id") ?? 0),
    model: read(nic, "model@type"),
  };
  return { slot, mac: read(nic, "mac@address") ?? "", settings };
}

/** The index of a virtio-scsi controller, which is added if there is none. */
function scsiController(domain: Element): number {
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

export function addDisk(domain: Element, disk: Disk, path: string, format: string): Element {
  const element = add(ensure(domain, "devices"), "disk", { device: "disk" });
  setDiskSource(element, path, format);
  editDisk(domain, element, { ...disk, settings: { "libvirt.discard": true, ...disk.settings } });
  return element;
}

export function editDisk(domain: Element, element: Element, disk: Disk): void {
  const { "libvirt.cache": cache, "libvirt.discard": discard } = disk.settings;
  set(ensure(element, "driver"), { cache: cache as string | undefined, discard: discard ? "unmap" : undefined });
  if (read(element, "target@dev") === targetOf(disk) && read(element, "target@bus") === disk.bus) return;
  set(ensure(element, "target"), { dev: targetOf(disk), bus: disk.bus });
  remove(first(element, "address"));
  if (disk.bus === "scsi")
    add(element, "address", { type: "drive", controller: scsiController(domain), bus: 0, target: 0, unit: disk.slot });
}

/** On virtio-scsi, because cloud kernels have no SATA driver. Its address is one that disks never get. */
export function setSeed(domain: Element, seed: string | undefined, foreignDrive: string | undefined): void {
  const existing = seedElement(domain, foreignDrive);
  if (!seed) return remove(existing);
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

/** Where both a network and a bridge are given, the one that is new wins. */
export function editNic(element: Element, to: Nic, from: Nic | undefined, isSession: boolean): Element {
  const {
    network,
    "libvirt.bridge": bridge,
    vlan,
    model = "virtio",
  } = to.settings as Record<string, string | undefined>;
  set(ensure(element, "mac"), { address: to.mac });
  if (!from || from.settings.model !== to.settings.model) {
    // Queues and offloads belong to the old model, and so may its place on the bus.
    remove(first(element, "driver"), first(element, "address"));
    set(ensure(element, "model"), { type: model });
  }
  if (!from || from.settings.vlan !== to.settings.vlan) {
    remove(first(element, "vlan"));
    if (vlan) add(add(element, "vlan"), "tag", { id: vlan });
  }
  if (from && from.settings.network === network && from.settings["libvirt.bridge"] === bridge) return element;

  remove(first(element, "source"));
  const bridged = bridge && (!network || bridge !== from?.settings["libvirt.bridge"]);
  const type = bridged ? "bridge" : (network ?? !isSession) ? "network" : "user";
  if (type !== "user") add(element, "source", bridged ? { bridge } : { network: network ?? "default" });
  return set(element, { type });
}
