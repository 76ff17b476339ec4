// The tables of a disk's and a NIC's settings: how each is read, written and changed.
import { type Effect, LIVE, never, OFFLINE, type Settings, type Value } from "../model";
import type { DiskSettingKey, NicSettingKey } from "../setting-table";
import type { diskOptions, nicOptions } from "./options";
import type { BlockDevice, NetDevice } from "./wire";

export const NO_STORAGE = "has no meaning on HyperCore, where a cluster has one pool of storage. Leave it out";

const NIC_TYPES: Record<string, string> = {
  virtio: "VIRTIO",
  e1000: "INTEL_E1000",
  rtl8139: "RTL8139",
  pcnet: "PCNET",
};

/** By the level that the web interface shows. */
const TIERING_FACTORS = [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 1024, 10240];
const DEFAULT_FACTOR = 8;

type DeviceSetting<Wire> =
  | {
      read: (device: Wire) => Value | undefined;
      /** With no value, the fields that a new device gets. */
      write: (value: Value | undefined) => Partial<Wire>;
      /** Whether a running guest gets a change at once. */
      live: boolean;
      /** Why it can't have this value. */
      problem?: (to: Value) => string | false;
    }
  | { cannot: string };

type Table<Wire> = Record<string, DeviceSetting<Wire>>;

export const DISK_SETTINGS = {
  storage: { cannot: NO_STORAGE },
  device: { cannot: "HyperCore's API has no way to pass a disk of the host through. Leave it out" },
  serial: { cannot: "HyperCore's API has no field for it. Leave it out" },
  "hypercore.tieringPriority": {
    read: ({ tieringPriorityFactor = DEFAULT_FACTOR }) =>
      TIERING_FACTORS.findLastIndex((factor) => factor <= tieringPriorityFactor),
    write: (level) => ({ tieringPriorityFactor: TIERING_FACTORS[Number(level)] }),
    live: true,
  },
  "hypercore.cache": {
    read: ({ cacheMode }) => cacheMode?.toLowerCase(),
    write: (mode) => ({ cacheMode: mode?.toString().toUpperCase() }),
    live: false,
  },
} satisfies Record<DiskSettingKey<"hypercore", typeof diskOptions>, DeviceSetting<BlockDevice>>;

export const NIC_SETTINGS = {
  network: { cannot: "has no meaning on HyperCore, which has one network. Use vlan" },
  model: {
    read: ({ type }) => Object.keys(NIC_TYPES).find((model) => NIC_TYPES[model] === type) ?? type,
    write: (model = "virtio") => ({ type: NIC_TYPES[String(model)] ?? String(model) }),
    live: false,
    problem: (model) => !NIC_TYPES[String(model)] && `must be one of ${Object.keys(NIC_TYPES).join(", ")} on HyperCore`,
  },
  vlan: { read: ({ vlan }) => vlan, write: (vlan) => ({ vlan: Number(vlan ?? 0) }), live: false },
  "hypercore.connected": {
    read: ({ connected = true }) => connected,
    write: (connected) => ({ connected: connected !== false }),
    live: true,
  },
} satisfies Record<NicSettingKey<"hypercore", typeof nicOptions>, DeviceSetting<NetDevice>>;

export function readDeviceSettings<Wire>(table: Table<Wire>, device: Wire): Settings {
  const settings: Settings = {};
  for (const [name, entry] of Object.entries(table)) if ("read" in entry) settings[name] = entry.read(device);
  return settings;
}

export function writeDeviceSettings<Wire>(table: Table<Wire>, settings: Settings): Partial<Wire> {
  const fields: Partial<Wire> = {};
  for (const [name, entry] of Object.entries(table))
    if ("write" in entry) Object.assign(fields, entry.write(settings[name]));
  return fields;
}

/** What it takes to give a device the settings `to`. */
export function deviceEffect<Wire>(table: Table<Wire>, from: Settings | undefined, to: Settings): Effect {
  let effect = LIVE;
  for (const [name, entry] of Object.entries(table)) {
    const value = to[name];
    if (value === undefined || value === from?.[name]) continue;
    if ("cannot" in entry) return never(entry.cannot, name);
    const problem = entry.problem?.(value);
    if (problem) return never(problem, name);
    if (!entry.live) effect = OFFLINE;
  }
  return effect;
}
