import { isDeepStrictEqual } from "node:util";
import {
  type Device,
  DEVICE_KIND_NAMES,
  type DeviceKind,
  type ObservedVm,
  pathOf,
  type Settings,
  type Swap,
  traitsOf,
  type VmConfig,
} from "../drivers/model";
import { editedDevices, type OwnerRecord } from "../record/record";
import { type Desired, onlyPower, type Situation } from "./desired";
import { plannerOf } from "./differences";
import { findDisk } from "./differences/disk-identity";
import { leftoversSoFar } from "./erasure";
import { isOff } from "./power";
import type { Plan } from "./steps";

/**
 * The target that undoes a failed update. `found` is the situation that the run began with.
 *
 * Only what never came into service is undone. If the run found the guest up, then what the guest had is the starting
 * point, whatever an earlier run noted. A swap that an earlier run made stays too: the guest may have written to it.
 */
export function previousTarget(found: Situation, record: OwnerRecord, wentDown: boolean): Desired {
  const { desired, vm } = found;
  const guest = isOff(vm) ? undefined : (vm.running ?? vm.stored);
  const { settings: plain = {}, secretSettings = [] } = record.pendingUpdate ?? {};
  const noted = [...Object.entries(plain), ...secretSettings.map((key) => [key, vm.stored.settings[key]] as const)];
  const {
    tags,
    bootOrder: _bootOrder,
    ...settings
  }: Settings = Object.fromEntries(
    noted.map(([key, value]) => [key, guest ? guest.settings[key] : (value ?? undefined)]),
  );

  const target: Desired = {
    ...onlyPower(desired.power, desired.lifecycle),
    settings,
    tags: Array.isArray(tags) ? tags.filter((tag) => record.tags.includes(tag.toLowerCase())) : undefined,
    untouched: tags ? [] : ["tags"],
    keepSwaps: record.pendingUpdate?.swaps.filter((swap) => isMadeEarlier(found, swap)),
    // A guest that never went down is not restarted to undo what it has lived with.
    restart: wentDown ? "allow" : "defer",
    bestEffort: true,
    secrets: desired.secrets,
    // It erases only what this run has made.
    keepLeftovers: [...leftoversSoFar(found), ...takenBack(found, record)],
  };
  for (const kind of DEVICE_KIND_NAMES) aimAtOldDevices(target, kind, found, record);
  return target;
}

function isMadeEarlier({ record }: Situation, { generation }: Swap): boolean {
  return record.pendingUpdate?.swaps.some((swap) => swap.done && swap.generation === generation) ?? false;
}

/** An earlier run's swaps that this run has undone, because the program was reverted. */
export function takenBack(found: Situation, { trash = [] }: OwnerRecord): { swap: Swap }[] {
  return trash.flatMap((each) => ("swap" in each && each.swap.undone && isMadeEarlier(found, each.swap) ? each : []));
}

function aimAtOldDevices(target: Desired, kind: DeviceKind, found: Situation, record: OwnerRecord): void {
  const { vm } = found;
  const planner = plannerOf(kind);
  const edited = editedDevices(record.pendingUpdate).filter((each) => each.kind === kind);
  const inherited = found.record.pendingUpdate?.devices[kind] ?? {};

  for (const { key, was } of edited) {
    const foundIn = (config: VmConfig): Device | undefined => planner.find(config, found.record, key);
    let device = key in inherited && !isOff(vm) ? foundIn(vm.running ?? vm.stored) : (was ?? undefined);
    // The record lacks the old value of a secret, and this run has seen it.
    if (device && record.pendingUpdate?.devices[kind][key]?.secretFields)
      device = { ...device, settings: { ...foundIn(vm.running ?? vm.stored)?.settings, ...device.settings } };
    // A disk that an earlier run added may hold data by now, and one that it detached still does.
    if (key in inherited && traitsOf(kind).holdsData) device ??= foundIn(vm.stored) ?? was ?? undefined;
    planner.aimAt(target, key, device);
  }
  const others = planner.keys(record).filter((key) => !edited.some((each) => each.key === key));
  target.untouched.push(...others.map((key) => traitsOf(kind).path(key)));
}

/** The arguments whose change a rollback has left in place. */
export function notUndone(
  found: Situation,
  now: Pick<Situation, "vm" | "record">,
  target: Desired,
  last?: Plan,
): string[] {
  const { vm, record } = now;
  const sizeIn = (config: VmConfig, key: string): number | undefined => findDisk(config, record, key)?.size;
  const grown = Object.keys(record.disks).filter(
    (key) => (sizeIn(vm.stored, key) ?? 0) > (sizeIn(found.vm.stored, key) ?? Infinity),
  );
  return [
    ...[...(last?.refused ?? []), ...(last?.deferred ?? [])].map(({ change }) => pathOf(change)),
    ...(target.keepSwaps ?? []).map((swap) => pathOf({ kind: "restore", swap })),
    ...grown.map((key) => `disks.${key}.size`),
  ];
}

export function withDevicesLeftAlone(target: Desired): Desired {
  const paths = DEVICE_KIND_NAMES.map((kind) => traitsOf(kind).path("*"));
  return { ...target, untouched: [...target.untouched, ...paths] };
}

/**
 * The last resort, for a VM that doesn't start because of a change that someone else had staged: the settings that its
 * guest had. It gives nothing if there was no such change.
 */
export function withStagedSettingsUndone(target: Desired, { stored, running }: ObservedVm): Desired | undefined {
  const staged = Object.keys({ ...stored.settings, ...running?.settings }).filter(
    (key) => running && !isDeepStrictEqual(stored.settings[key], running.settings[key]) && !(key in target.settings),
  );
  const settings = Object.fromEntries(staged.map((key) => [key, running?.settings[key]]));
  return staged.length > 0 ? { ...target, settings: { ...target.settings, ...settings } } : undefined;
}
