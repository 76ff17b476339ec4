import { isDeepStrictEqual } from "node:util";
import { type Device, type DeviceKind, type Settings, traitsOf } from "../../drivers/model";
import type { Before } from "../../record/record";

export function changedFields(kind: DeviceKind, from: Device, to: Device): string[] {
  const [before, after] = [traitsOf(kind).fields(from), traitsOf(kind).fields(to)];
  return Object.keys({ ...before, ...after }).filter((key) => !isDeepStrictEqual(before[key], after[key]));
}

/** The declared fields, and the old value of any that a pending update edits but the program no longer mentions. */
export function wantedFields(kind: DeviceKind, declared: Settings, before: Before<Device> | undefined): Settings {
  const was = before?.was && traitsOf(kind).fields(before.was);
  const noted = before?.fields.filter((key) => !before.secretFields?.includes(key)) ?? [];
  const returning = was ? noted.map((key) => [key, was[key]] as const) : [];
  const given = Object.entries(declared).filter(([, value]) => value !== undefined);
  return Object.fromEntries([...returning, ...given]);
}
