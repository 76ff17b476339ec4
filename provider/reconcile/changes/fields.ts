import { isDeepStrictEqual } from "node:util";
import type { Disk, Nic, Settings } from "../../drivers/model";
import type { Before } from "../record";

/** A device's editable fields, flat. */
export function fieldsOf(device: Disk | Nic): Settings {
  return "mac" in device
    ? { ...device.settings, mac: device.mac }
    : { ...device.settings, bus: device.bus, slot: device.slot };
}

export function changedFields(from: Disk | Nic, to: Disk | Nic): string[] {
  const [before, after] = [fieldsOf(from), fieldsOf(to)];
  return Object.keys({ ...before, ...after }).filter((key) => !isDeepStrictEqual(before[key], after[key]));
}

/** The declared fields, and the old value of any that a flight edits but the program no longer mentions. */
export function wantedFields(declared: Settings, before: Before<Disk | Nic> | undefined, rollback: boolean): Settings {
  const was = before?.was ? fieldsOf(before.was) : undefined;
  const returning = was ? [...(before?.fields ?? []), ...(rollback ? Object.keys(was) : [])] : [];
  const given = Object.entries(declared).filter(([, value]) => value !== undefined);
  return Object.fromEntries([...returning.map((key) => [key, was?.[key]] as const), ...given]);
}
