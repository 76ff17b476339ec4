import { type Disk, type Effect, never, type Nic, type Settings, STAGED, type Value } from "../model";
import type { DiskSettingKey, NicSettingKey } from "../setting-table";
import { placeOfDisk, scsiController, setDiskSource, sourceOf, targetOf } from "./devices";
import type { diskOptions, nicOptions } from "./options";
import type { CoveredDisk } from "./snapshots";
import { type Pool, poolOf } from "./storage";
import { add, type Element, ensure, first, read, remove, set } from "./xml";

// The tables of a disk's and a NIC's settings: how each is read and written, and what a change takes.

interface Entry<Context> {
  read(device: Element, context: Context): Value | undefined;
  /** Of an edit. Adding or removing the whole device is another matter. */
  effect: Effect;
  /** Missing for what is decided when the device is made. */
  write?(device: Element, value: Value | undefined): unknown;
}

/** Under an external snapshot, this is not the file that the definition names, and its format may differ too. */
interface OwnVolume {
  volume: string;
  format?: string;
}

export const DISK_SETTINGS = {
  storage: {
    read: (_disk, { volume }) => poolOf(volume) || undefined,
    effect: never("libvirt can't move a disk to another pool. Put it back", "storage"),
  },
  device: {
    read: (disk) => read(disk, "source@dev"),
    effect: never("can't change. Declare the other disk under a new key", "device"),
  },
  serial: {
    read: (disk) => read(disk, "serial"),
    effect: STAGED,
    write(disk, serial) {
      remove(first(disk, "serial"));
      if (serial) add(disk, "serial", {}, String(serial));
    },
  },
  "libvirt.format": {
    read: (disk, { format }) => format ?? read(disk, "driver@type") ?? "raw",
    effect: never("is decided when the disk is made. Put it back", "libvirt.format"),
  },
  "libvirt.cache": {
    read: (disk) => read(disk, "driver@cache"),
    effect: STAGED,
    write: (disk, mode) => set(ensure(disk, "driver"), { cache: mode ? String(mode) : undefined }),
  },
  "libvirt.discard": {
    read: (disk) => read(disk, "driver@discard") === "unmap",
    effect: STAGED,
    write: (disk, on) => set(ensure(disk, "driver"), { discard: on ? "unmap" : undefined }),
  },
} satisfies Record<DiskSettingKey<"libvirt", typeof diskOptions>, Entry<OwnVolume>>;

/** Every edit takes a restart. A NIC that is moved to another network live keeps its old address. */
export const NIC_SETTINGS = {
  network: {
    read: (nic) => read(nic, "source@network"),
    effect: STAGED,
    write: (nic, network) => network && connect(nic, "network", String(network)),
  },
  "libvirt.bridge": {
    // A running NIC on a network also shows the bridge behind that network.
    read: (nic) => (read(nic, "source@network") ? undefined : read(nic, "source@bridge")),
    effect: STAGED,
    write: (nic, bridge) => bridge && connect(nic, "bridge", String(bridge)),
  },
  // `Reservations` writes it, to the network. A guest keeps the lease that it has until it restarts.
  "libvirt.reserve": { read: (nic, reserved) => reserved.get(read(nic, "mac@address") ?? ""), effect: STAGED },
  vlan: {
    read: (nic) => Number(read(nic, "vlan/tag@id") ?? 0),
    effect: STAGED,
    write(nic, id) {
      remove(first(nic, "vlan"));
      if (id) add(add(nic, "vlan"), "tag", { id: Number(id) });
    },
  },
  model: {
    read: (nic) => read(nic, "model@type"),
    effect: STAGED,
    write(nic, model) {
      // Queues and offloads belong to the old model, and so may its place on the bus.
      remove(first(nic, "driver"), first(nic, "address"));
      set(ensure(nic, "model"), { type: String(model ?? "virtio") });
    },
  },
} satisfies Record<NicSettingKey<"libvirt", typeof nicOptions>, Entry<Map<string, string>>>;

type Table<Context> = Record<string, Entry<Context>>;

function readAll<Context>(table: Table<Context>, device: Element, context: Context): Settings {
  return Object.fromEntries(Object.entries(table).map(([key, entry]) => [key, entry.read(device, context)]));
}

/** With no `from`, every setting is written. */
function writeChanged(table: Table<never>, device: Element, to: Settings, from?: Settings): void {
  for (const [key, entry] of Object.entries(table)) if (!from || from[key] !== to[key]) entry.write?.(device, to[key]);
}

/** A new MAC, bus or slot is in no table, and takes a restart. */
export function effectOfEdit(table: Table<never>, from: Settings, to: Settings): Effect {
  const effects = Object.entries(table).flatMap(([key, { effect }]) => (from[key] === to[key] ? [] : [effect]));
  return effects.find(({ when }) => when === "never") ?? effects.find(({ when }) => when === "offline") ?? STAGED;
}

export function readDisk(disk: Element, pools: Pool[], sizes: Map<string, number>, covered: CoveredDisk[]): Disk {
  const file = sourceOf(disk, pools) ?? `/empty:${read(disk, "target@dev")}`;
  const own = covered.find(({ top }) => top === file) ?? { volume: file };
  const settings = readAll(DISK_SETTINGS, disk, own);
  return { id: own.volume, volume: own.volume, ...placeOfDisk(disk), size: sizes.get(file) ?? 0, settings };
}

export function addDisk(domain: Element, disk: Disk, path: string, format: string): Element {
  const element = add(ensure(domain, "devices"), "disk", { device: "disk" });
  setDiskSource(element, path, format);
  editDisk(domain, element, { ...disk, settings: { "libvirt.discard": true, ...disk.settings } });
  return element;
}

export function addHostDisk(domain: Element, disk: Disk): void {
  const element = addDisk(domain, disk, "", String(disk.settings["libvirt.format"] ?? "raw"));
  set(ensure(set(element, { type: "block" }), "source"), { file: undefined, dev: String(disk.settings.device) });
}

export function editDisk(domain: Element, element: Element, disk: Disk): void {
  writeChanged(DISK_SETTINGS, element, disk.settings, readAll(DISK_SETTINGS, element, { volume: "" }));
  if (read(element, "target@dev") === targetOf(disk) && read(element, "target@bus") === disk.bus) return;
  set(ensure(element, "target"), { dev: targetOf(disk), bus: disk.bus });
  remove(first(element, "address"));
  if (disk.bus === "scsi")
    add(element, "address", { type: "drive", controller: scsiController(domain), bus: 0, target: 0, unit: disk.slot });
}

/** `reserved` are addresses by MAC. */
export function readNic(nic: Element, slot: number, reserved: Map<string, string>): Nic {
  const mac = read(nic, "mac@address") ?? "";
  return { slot, mac, settings: readAll(NIC_SETTINGS, nic, reserved), reserved: reserved.get(mac) };
}

/** Where both a network and a bridge are given, the one that is new wins. */
export function editNic(element: Element, to: Nic, from: Nic | undefined, isSession: boolean): void {
  set(ensure(element, "mac"), { address: to.mac });
  writeChanged(NIC_SETTINGS, element, to.settings, from?.settings);

  const isConnected = ({ settings }: Nic): boolean => Boolean(settings.network ?? settings["libvirt.bridge"]);
  if (isConnected(to) || (from && !isConnected(from))) return;
  if (!isSession) return connect(element, "network", "default");
  remove(first(element, "source"));
  set(element, { type: "user" });
}

function connect(nic: Element, type: "network" | "bridge", name: string): void {
  remove(first(nic, "source"));
  add(set(nic, { type }), "source", { [type]: name });
}
