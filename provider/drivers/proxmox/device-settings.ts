// The tables of a disk's and a NIC's settings: how each is read, written and changed.
import { isDeepStrictEqual } from "node:util";
import type { Disk, Nic, Settings, Value } from "../model";
import type { DiskSettingKey, NicSettingKey } from "../setting-table";
import { isOn, parseProperties, printProperties, type Properties, storageOf } from "./config";
import type { diskOptions, nicOptions } from "./options";
import { asList } from "./setting";

export const DEFAULT_BRIDGE = "vmbr0";
/** Holds the options that no argument covers, so that an edit or a rollback keeps them. */
export const OTHER = "proxmox.other";

interface DeviceSetting<Of> {
  /** Its name in the device's property string. */
  property: string;
  /** `volume` is a disk's. */
  read: (text: string | undefined, volume: string) => Value | undefined;
  /** Its text, or `undefined` to leave it out. Or why it isn't written as a property. */
  write: ((value: Value | undefined) => string | undefined) | { cannot: string };
  /** Whether a running guest gets a change at once. */
  live: boolean;
  /** Why the device can't be like this. `from` is the device as it is now. */
  problem?: (to: Of, from: Of | undefined) => string | false;
}

type Table<Of> = Record<string, DeviceSetting<Of>>;

const asIs = (value: Value | undefined): string | undefined => value?.toString();
const flag = { read: isOn, write: (on: Value | undefined) => (on ? "1" : undefined) };
const count = { read: (text: string | undefined) => (text ? Number(text) : undefined), write: asIs };

export const DISK_SETTINGS = {
  storage: {
    property: "",
    read: storageOf,
    write: { cannot: "it is a part of the volume's name, and changes with a move" },
    live: true,
  },
  device: {
    property: "",
    read: (path) => (path?.startsWith("/dev/") ? path : undefined),
    write: { cannot: "it stands in place of a volume" },
    live: false,
    problem: ({ settings }, from) =>
      from !== undefined &&
      from.settings.device !== settings.device &&
      "can't change. Declare the other disk under a new key",
  },
  serial: { property: "serial", read: (serial) => serial, write: asIs, live: false },
  "proxmox.format": {
    property: "format",
    read: (format, volume) => /\.(qcow2|vmdk)$/.exec(volume)?.[1] ?? format ?? "raw",
    write: { cannot: "it is chosen when a volume is made or moved" },
    live: true,
    problem({ settings }, from) {
      const was = from?.settings["proxmox.format"];
      const stays = from !== undefined && from.settings.storage === settings.storage;
      return stays && was !== settings["proxmox.format"] && `is ${String(was)}, and changes only with storage`;
    },
  },
  "proxmox.cache": {
    property: "cache",
    read: (mode) => mode ?? "none",
    write: (mode) => (mode === "none" ? undefined : asIs(mode)),
    live: false,
  },
  "proxmox.discard": {
    property: "discard",
    read: (text) => text === "on",
    write: (on) => (on ? "on" : undefined),
    live: false,
  },
  "proxmox.ssd": {
    property: "ssd",
    ...flag,
    live: false,
    problem: ({ bus, settings }) =>
      settings["proxmox.ssd"] === true && bus === "virtio" && "must be false on the virtio bus",
  },
  "proxmox.iothread": {
    property: "iothread",
    ...flag,
    live: false,
    problem: ({ bus, settings }) =>
      settings["proxmox.iothread"] === true && ["ide", "sata"].includes(bus) && `must be false on the ${bus} bus`,
  },
  "proxmox.backup": {
    property: "backup",
    read: (text) => isOn(text ?? "1"),
    write: (on) => (on === false ? "0" : undefined),
    live: true,
  },
} satisfies Record<DiskSettingKey<"proxmox", typeof diskOptions>, DeviceSetting<Disk>>;

export const NIC_SETTINGS = {
  model: {
    property: "model",
    read: (model) => model,
    write: { cannot: "it is the name of the property that holds the MAC" },
    live: false,
  },
  network: {
    property: "bridge",
    read: (bridge) => bridge ?? "",
    write: (bridge) => asIs(bridge ?? DEFAULT_BRIDGE) || undefined,
    live: true,
    problem: ({ settings }) => !/^[\w.-]*$/.test(String(settings.network ?? "")) && "is no bridge's name",
  },
  vlan: { property: "tag", read: (tag) => Number(tag ?? 0), write: (tag) => asIs(tag || undefined), live: true },
  "proxmox.firewall": { property: "firewall", ...flag, live: true },
  "proxmox.mtu": {
    property: "mtu",
    ...count,
    live: false,
    problem: ({ settings: { model = "virtio", "proxmox.mtu": mtu } }) =>
      model !== "virtio" && mtu !== undefined && 'works only with the model "virtio"',
  },
  "proxmox.queues": { property: "queues", ...count, live: false },
  "proxmox.trunks": {
    property: "trunks",
    read: (text) => text?.split(";") ?? [],
    write: (vlans) => asList(vlans).join(";") || undefined,
    live: true,
  },
} satisfies Record<NicSettingKey<"proxmox", typeof nicOptions>, DeviceSetting<Nic>>;

export function readDeviceSettings<Of>(table: Table<Of>, properties: Properties): Settings {
  const settings: Settings = {};
  const other = { ...properties };
  for (const [name, { property, read }] of Object.entries(table)) {
    const value = read(properties[property], properties[""] ?? "");
    if (value !== undefined) settings[name] = value;
    delete other[property];
  }
  return { ...settings, [OTHER]: printProperties(other) };
}

export function writeDeviceSettings<Of>(table: Table<Of>, settings: Settings): Properties {
  const properties: Properties = {};
  for (const [name, { property, write }] of Object.entries(table)) {
    if (typeof write === "function") properties[property] = write(settings[name]);
  }
  return { ...properties, ...parseProperties(asIs(settings[OTHER])) };
}

export function deviceProblem<Of>(
  table: Table<Of>,
  to: Of,
  from: Of | undefined,
): { field: string; reason: string } | undefined {
  for (const [field, { problem }] of Object.entries(table)) {
    const reason = problem?.(to, from);
    if (reason) return { field, reason };
  }
  return undefined;
}

/** Whether a running guest gets every difference at once. */
export function changesLive<Of>(table: Table<Of>, from: Settings, to: Settings): boolean {
  return Object.entries(table).every(([name, { live }]) => live || isDeepStrictEqual(from[name], to[name]));
}
