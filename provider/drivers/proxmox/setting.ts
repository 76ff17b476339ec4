// What the table of a VM's settings is made of.
import type { Effect, ObservedVm, SettingChange, Value } from "../model";
import { type Config, DEFAULTS, headOf, parseProperties, printProperties } from "./config";

/** What the cluster says about a VM, and its config doesn't. */
export interface Whereabouts {
  node: string;
  vmId: string;
  pool?: string;
  underHa?: boolean;
}

/** A setting's value once all the changes are made. */
export type After = (setting: string) => Value | undefined;

export interface VmSetting {
  /** The config key that it is kept in, if it has just one. */
  key?: string;
  /** It covers only a part of that key, so the whole may be given as a raw key instead. */
  alsoRaw?: true;
  read: (config: Config, whereabouts: Whereabouts) => Value | undefined;
  /** The keys to write, with `undefined` for those to delete. Or why a write to the config can't set it. */
  write: ((value: Value | undefined, config: Config, after: After) => Config) | { cannot: string };
  /** Why it can't have this value. */
  problem?: (to: Value, after: After) => string | undefined;
  effect: Effect | ((change: SettingChange, vm: ObservedVm) => Effect);
}

type Stored = Pick<VmSetting, "key" | "read" | "write">;

export function asText(value: Value): string {
  return String(typeof value === "boolean" ? Number(value) : value);
}

export function asList(value: Value | undefined): string[] {
  return Array.isArray(value) ? value : [];
}

/** A setting that is kept in one key. Unsetting it deletes the key. */
export function inKey(
  key: string,
  read: (config: Config) => Value | undefined = (config) => config[key] ?? DEFAULTS[key],
  print: (value: Value, config: Config) => string | undefined = (value) => asText(value) || undefined,
): Stored {
  return { key, read, write: (value, config) => ({ [key]: value === undefined ? undefined : print(value, config) }) };
}

/** The main part of a property string, whose options stay as they are. */
export function inHead(
  key: string,
  parse: (text: string) => Value = String,
  print: (value: Value) => string = asText,
): Stored {
  return inKey(
    key,
    (config) => parse(headOf(config, key)),
    (value, config) => printProperties({ ...parseProperties(config[key], key), "": print(value) }),
  );
}

export function hotplugs({ running, stored }: ObservedVm, kind: string): boolean {
  return asList((running ?? stored).settings["proxmox.hotplug"]).includes(kind);
}
