import {
  configsOf,
  DEVICE_KINDS,
  type Disk,
  diskAddress,
  type DiskChange,
  type GrowChange,
  type VmConfig,
} from "../../drivers/model";
import { isWithinAny, overlaps } from "../../schema/paths";
import type { Problem } from "../../schema/problem";
import { formatSize } from "../../schema/scalars";
import type { DesiredDisk, Situation } from "../desired";
import { hasSameContent } from "../sources";
import type { DevicePlanner } from "./device-planner";
import { doubtAbout, findDisk, lookalikes, placeOf } from "./disk-identity";
import { changedFields, wantedFields } from "./fields";

interface DiskPlan {
  changes: (DiskChange | GrowChange)[];
  problems: Problem[];
  /** The keyed disks once the changes are made. */
  after: Record<string, Disk>;
}

/** While the boot disk is about to be swapped, what is declared about it waits for the new one. */
export function diskChanges(situation: Situation, config: VmConfig, swappingBoot: boolean): DiskPlan {
  const { desired, record } = situation;
  const plan: DiskPlan = { changes: [], problems: [], after: {} };
  for (const key of new Set([...Object.keys(desired.disks), ...Object.keys(record.disks)])) {
    const found = findDisk(config, record, key);
    if (found) plan.after[key] = found;
    if (isWithinAny(`disks.${key}`, desired.untouched) || (key === "boot" && swappingBoot)) continue;

    const declared = desired.disks[key];
    const before = record.pendingUpdate?.devices.disk[key];
    if (isUnwanted(situation, key)) remove(situation, plan, key, found);
    else if (found) edit(situation, plan, key, found);
    else if (declared ?? before?.was) add(situation, plan, key, config);
    if (plan.changes.some((change) => change.key === key)) plan.problems.push(...doubtAbout(situation, key));
  }
  return plan;
}

function isUnwanted({ desired, record }: Situation, key: string): boolean {
  const added = record.pendingUpdate?.devices.disk[key]?.was === null;
  return !(key in desired.disks) && (key !== "boot" || added);
}

function remove({ desired, record }: Situation, plan: DiskPlan, key: string, from: Disk | undefined): void {
  if (from && record.disks[key]?.device) return void plan.changes.push({ kind: "disk", key, from, keepsData: true });
  if (!from || overlaps("deleteDisks", desired.untouched)) return;
  const justMade = record.pendingUpdate?.devices.disk[key]?.was === null && record.pendingUpdate.erasable.includes(key);
  if (justMade || desired.deleteDisks.includes(key) || desired.detachDisks?.includes(key)) {
    plan.changes.push({ kind: "disk", key, from });
    delete plan.after[key];
  } else {
    const remedy = `Put it back, or list "${key}" in deleteDisks to erase it`;
    plan.problems.push({ path: `disks.${key}`, message: `is gone from the program, but holds data. ${remedy}` });
  }
}

function edited({ desired, record }: Situation, key: string, base: Disk): Disk {
  const declared = desired.disks[key];
  // On another bus, the slot from before means nothing.
  const changesBus = declared?.bus && declared.bus !== record.pendingUpdate?.devices.disk[key]?.was?.bus;
  const given = {
    ...declared?.settings,
    bus: declared?.bus,
    slot: declared?.slot ?? (changesBus ? base.slot : undefined),
  };
  const wanted = wantedFields("disk", given, record.pendingUpdate?.devices.disk[key]);
  const { bus, slot, ...settings } = { ...DEVICE_KINDS.disk.fields(base), ...wanted };
  return { ...base, bus: String(bus), slot: Number(slot), settings };
}

function edit(situation: Situation, plan: DiskPlan, key: string, from: Disk): void {
  const { desired, record, rules, vm } = situation;
  const declared = desired.disks[key];
  const to = edited(situation, key, from);
  if (to.bus !== from.bus && declared && declared.slot === undefined) {
    const taken = [...vm.stored.disks, ...Object.values(plan.after)].filter(({ id }) => id !== from.id);
    to.slot = rules.placeDisk(key, { size: to.size, settings: to.settings, bus: to.bus }, vm, taken).slot;
  }
  if (changedFields("disk", from, to).length > 0) plan.changes.push({ kind: "disk", key, from, to });
  if (diskAddress(from) !== diskAddress(to)) refuseTakenPlace(plan, key, to, vm.stored);
  if (declared?.size && record.disks[key]?.device)
    plan.problems.push({ path: `disks.${key}.size`, message: "has no meaning for a device of the host. Leave it out" });
  else if (declared?.size && declared.size > from.size)
    plan.changes.push({ kind: "grow", key, disk: to, to: declared.size });
  const filledFrom = { key: record.disks[key]?.source ?? "" };
  if (declared?.source && declared.source.key !== filledFrom.key && !hasSameContent(declared.source, filledFrom)) {
    const message =
      "fills a disk once, when it is made. Leave it out, or for new content declare a disk under a new key";
    plan.problems.push({ path: `disks.${key}.source`, message });
  }
  plan.after[key] = to;
}

function add(situation: Situation, plan: DiskPlan, key: string, config: VmConfig): void {
  const { desired, record, vm } = situation;
  const declared = desired.disks[key];
  const was = record.pendingUpdate?.devices.disk[key]?.was;
  const source = declared?.source?.resolved;
  const staged = findDisk(vm.stored, record, key) ?? was;
  const to = staged ? edited(situation, key, staged) : declared && newDisk(situation, plan, key, declared);
  if (!to) return;
  refuseTakenPlace(plan, key, to, config);
  const alike = lookalikes(situation, key).map(diskAddress);
  if (alike.length > 0) {
    const message = `is required, since an earlier resource may have made ${alike.join(" or ")} for this key. Give that slot, or a free one for a new disk`;
    plan.problems.push({ path: `disks.${key}.slot`, message });
  }
  const again = key in record.disks && { again: true as const, declared: declared?.settings };
  plan.changes.push({ kind: "disk", key, to, source, ...again });
  plan.after[key] = to;
  if (source && to.size < source.size) plan.problems.push(smallerThanSource(key, to.size, source.size));
  const hasContent = staged ?? declared?.size ?? declared?.source ?? declared?.settings.device;
  // A rollback declares no sizes, and brings back only a disk that it knows.
  const comesBack = desired.bestEffort && to.id !== undefined;
  if (!hasContent && !comesBack && !overlaps(`disks.${key}`, desired.untouched)) {
    plan.problems.push({ path: `disks.${key}.size`, message: "is required for a disk that doesn't exist yet" });
  }
}

/** A disk that the record knows keeps its volume, so one that was detached by hand comes back with its data. */
function newDisk({ desired, record, rules, vm }: Situation, plan: DiskPlan, key: string, declared: DesiredDisk): Disk {
  const known = record.disks[key];
  const reserved = Object.entries(desired.disks).flatMap(([other, { bus, slot }]) =>
    other !== key && bus && slot !== undefined ? [{ bus, slot, size: 0, settings: {} }] : [],
  );
  const taken = [...vm.stored.disks, ...(vm.running?.disks ?? []), ...Object.values(plan.after), ...reserved];
  const free = known && !taken.some((disk) => diskAddress(disk) === diskAddress(known)) ? known : undefined;
  const wanted = {
    size: declared.size ?? declared.source?.resolved?.size ?? known?.size ?? 0,
    bus: declared.bus ?? free?.bus,
    slot: declared.slot ?? (declared.bus && declared.bus !== free?.bus ? undefined : free?.slot),
    settings: { ...(desired.storage && { storage: desired.storage }), ...declared.settings },
  };
  if (declared.settings.device) {
    const { bus, slot } = rules.placeDisk(key, wanted, vm, taken);
    return { volume: String(declared.settings.device), bus, slot, size: 0, settings: declared.settings };
  }
  const leftovers = [...(record.trash ?? []), ...(record.cutLoose ?? [])];
  const kept = leftovers.flatMap((leftover) => ("disk" in leftover && leftover.disk.volume) || []);
  return {
    ...rules.placeDisk(key, wanted, vm, taken, kept),
    ...(known?.id && !known.device && { id: known.id, volume: known.volume, home: known.home }),
  };
}

function refuseTakenPlace(plan: DiskPlan, key: string, to: Disk, config: VmConfig): void {
  const leaving = plan.changes.flatMap((change) => (change.kind === "disk" && change.from ? [change.from.id] : []));
  const holder = config.disks.find((disk) => diskAddress(disk) === diskAddress(to) && disk.id !== to.id);
  if (holder && !leaving.includes(holder.id)) {
    plan.problems.push({
      path: `disks.${key}.slot`,
      message: `${diskAddress(to)} holds another disk: choose a free slot`,
    });
  }
}

export function smallerThanSource(key: string, size: number, sourceSize: number): Problem {
  const message = `${formatSize(size)} is less than the source's ${formatSize(sourceSize)}, and a disk can't shrink`;
  return { path: `disks.${key}.size`, message };
}

export const diskPlanner: DevicePlanner<"disk"> = {
  find: findDisk,
  keys: (record) => Object.keys(record.disks),

  claim({ desired }, record, pending, { key, from, to }) {
    if (to && !from && to.settings.device && desired.disks[key]?.settings.device && !pending.erasable.includes(key)) {
      record.disks[key] = { ...placeOf(to), id: undefined, device: true };
      return;
    }
    const wasDevice = record.disks[key]?.device;
    if (wasDevice && (from ?? !to)) return;
    const made = to && !from && (wasDevice ?? !record.disks[key]?.id);
    if (made) record.disks[key] = { ...placeOf(to), id: undefined, source: desired.disks[key]?.source?.key };
    const deleted = !to && desired.deleteDisks.includes(key);
    if ((made || deleted) && !pending.erasable.includes(key)) pending.erasable.push(key);
  },

  release({ desired, record, vm }, closed) {
    for (const key of Object.keys(record.disks)) {
      if (key in desired.disks || configsOf(vm).some((config) => findDisk(config, record, key))) continue;
      const erasable = record.pendingUpdate?.erasable.includes(key);
      // A disk that someone detached isn't ours to erase, and is remembered for as long as it may be wanted.
      const mayBeWanted = key === "boot" || desired.untouched.length > 0 || desired.detachDisks?.includes(key);
      if (erasable || !mayBeWanted) delete closed.disks[key];
    }
  },

  aimAt(target, key, disk) {
    if (disk) target.disks[key] = { bus: disk.bus, slot: disk.slot, settings: disk.settings };
    else (target.detachDisks ??= []).push(key);
  },
};
