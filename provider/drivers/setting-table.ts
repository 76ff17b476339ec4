// The keys of a driver's tables. They come from the schemas, so a setting that a table lacks doesn't compile.
import { isDeepStrictEqual } from "node:util";
import type { z } from "zod";
import type { PathsIn } from "../schema/declare";
import type { diskSettings, hardwareSettings, nicSettings } from "../schema/hardware";
import type { vmSettings } from "../schema/vm";
import type { Change, Settings } from "./model";

/** A platform's options as settings, such as "acme.machine" or "acme.affinity.strict". */
type OptionKeys<Name extends string, Options extends z.ZodType> = `${Name}.${PathsIn<z.output<Options>>}`;

export type VmSettingKey<Name extends string, Options extends z.ZodType> =
  keyof typeof vmSettings | keyof typeof hardwareSettings | OptionKeys<Name, Options>;

export type DiskSettingKey<Name extends string, Options extends z.ZodType> =
  keyof typeof diskSettings | OptionKeys<Name, Options>;

export type NicSettingKey<Name extends string, Options extends z.ZodType> =
  keyof typeof nicSettings | OptionKeys<Name, Options>;

/** The new value of each of a VM's own settings among these changes. */
export function settingsIn(changes: Change[]): Settings {
  return Object.fromEntries(changes.flatMap((each) => (each.kind === "setting" ? [[each.key, each.to]] : [])));
}

/** The settings that differ from what a VM or a device has when nobody has set them. */
export function withoutDefaults(settings: Settings, defaults: Settings = {}): Settings {
  return Object.fromEntries(
    Object.entries(settings).filter(([key, value]) => !isDeepStrictEqual(value, defaults[key])),
  );
}
