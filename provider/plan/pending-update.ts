import {
  type Change,
  configsOf,
  type Device,
  DEVICE_KIND_NAMES,
  type DeviceChange,
  diskAddress,
  isDeviceChange,
  type Leftover,
  type ObservedVm,
  type Part,
  pathOf,
  type Swap,
} from "../drivers/model";
import { type Before, newPendingUpdate, type OpenSwap, type OwnerRecord, type PendingUpdate } from "../record/record";
import { overlaps } from "../schema/paths";
import type { Situation } from "./desired";
import { detachedDisks } from "./detached";
import { plannerOf } from "./differences";
import { findDisk, placeOf } from "./differences/disk-identity";
import { changedFields } from "./differences/fields";
import { lowerCased, tagsOf } from "./differences/settings";
import { isUntouched, swapTargets } from "./differences/swaps";
import { withoutForgottenPast, withSeed } from "./gone-back";
import { declaredSource, isSameSource, NO_SOURCE, withSource } from "./sources";

// The record notes each change before it is made, and drops these notes once the VM is as declared.

/** The record as it has to be on the VM before any of `changes` is made. */
export function withJournal(situation: Situation, changes: Change[], power: PendingUpdate["power"]): OwnerRecord {
  const record = structuredClone(situation.record);
  const pendingUpdate = (record.pendingUpdate ??= newPendingUpdate(power));
  for (const change of changes) note(situation, record, pendingUpdate, change);
  return record;
}

function note(situation: Situation, record: OwnerRecord, pendingUpdate: PendingUpdate, change: Change): void {
  const { desired, vm } = situation;
  const guest = vm.running ?? vm.stored;
  const remember = (key: string): void => {
    if (overlaps(key, desired.secrets ?? []))
      pendingUpdate.secretSettings = [...new Set([...(pendingUpdate.secretSettings ?? []), key])];
    else if (!(key in pendingUpdate.settings)) pendingUpdate.settings[key] = guest.settings[key] ?? null;
  };
  if (isDeviceChange(change)) {
    const edited: Record<string, Before<Device>> = pendingUpdate.devices[change.kind];
    // A platform may add a CD drive to the order when it gets another disc.
    if (!change.to || (change.kind === "cdrom" && change.from)) remember("bootOrder");
    edited[change.key] = before(edited[change.key], change, desired.secrets ?? []);
    return plannerOf(change.kind).claim(situation, record, pendingUpdate, change);
  }

  switch (change.kind) {
    case "setting": {
      // A description can't keep a VM from starting, and a copy of it would crowd the field that holds the record.
      if (change.key !== "description") remember(change.key);
      if (change.key !== "tags") return;
      const added = lowerCased(change.to as string[]).filter((tag) => !lowerCased(tagsOf(vm.stored)).includes(tag));
      record.tags = [...new Set([...record.tags, ...added])];
      return;
    }
    case "reimage":
    case "reseed":
      if (pendingUpdate.swaps.some(({ part }) => part === change.swap.part)) return;
      pendingUpdate.swaps.push({
        ...change.swap,
        target: swapTargets(desired, record)[change.swap.part] ?? "",
        source: change.kind === "reimage" ? declaredSource(desired) : undefined,
      });
      record.generation = Math.max(record.generation, change.swap.generation);
      return;
    default:
  }
}

function before(noted: Before<Device> | undefined, change: DeviceChange, secrets: string[]): Before<Device> {
  const { kind, from, to } = change;
  const fields = [...new Set([...(noted?.fields ?? []), ...(from && to ? changedFields(kind, from, to) : [])])];
  const was = noted ? noted.was : (from ?? null);
  const isSecret = (field: string): boolean => overlaps(`${pathOf(change)}.${field}`, secrets);
  const named = [...Object.keys(was?.settings ?? {}), ...Object.keys(to?.settings ?? {})];
  const secretFields = [...new Set([...(noted?.secretFields ?? []), ...named.filter(isSecret)])];
  if (!was || secretFields.length === 0) return { was, fields };
  const settings = Object.fromEntries(Object.entries(was.settings).filter(([field]) => !isSecret(field)));
  return { was: { ...was, settings }, fields, secretFields };
}

function withTrash(record: OwnerRecord, leftovers: Leftover[]): OwnerRecord {
  const trash = [...(record.trash ?? []), ...leftovers];
  return { ...record, trash: trash.length > 0 ? trash : undefined };
}

export function leftoverOf(
  { part, generation, previous, disk }: Swap,
  outcome: Pick<Swap, "accepted" | "undone"> = {},
): Leftover {
  return { swap: { part, generation, previous, ...(disk && { previousSize: disk.size }), ...outcome } };
}

export function withPending(record: OwnerRecord, update: Partial<PendingUpdate>): OwnerRecord {
  return record.pendingUpdate ? { ...record, pendingUpdate: { ...record.pendingUpdate, ...update } } : record;
}

/** Swaps can't be seen from outside, so the record is told when one has been made or undone. */
export function withSwapDone(record: OwnerRecord, change: Change): OwnerRecord {
  if (!("swap" in change)) return record;
  if (change.kind === "restore") return withoutSwaps(record, ({ part }) => part === change.swap.part);
  return withPartDone(record, change.swap.part);
}

/** A run may have been killed just after it made or undid a reimage, before it could note that. */
export function withReimageAsFound({ record, rules, vm }: Situation): OwnerRecord {
  const swap = record.pendingUpdate?.swaps.find(({ part }) => part === "boot");
  if (!swap?.disk) return record;
  const slot = diskAddress(swap.disk);
  const disk = vm.stored.disks.find((each) => diskAddress(each) === slot);
  if (!disk) return record;
  if (disk.volume === swap.previous) return swap.done ? withoutSwaps(record, (each) => each === swap) : record;
  const isOldOneOut = !vm.stored.disks.some(({ volume }) => volume === swap.previous);
  return isOldOneOut && rules.isSwappedIn?.(disk, swap, vm) ? withPartDone(record, "boot") : record;
}

function withPartDone(record: OwnerRecord, part: Part): OwnerRecord {
  const mark = (swap: OpenSwap): OpenSwap => (swap.part === part ? { ...swap, done: true } : swap);
  return withPending(record, { swaps: record.pendingUpdate?.swaps.map(mark) });
}

function withoutSwaps(record: OwnerRecord, dropped: (swap: OpenSwap) => boolean): OwnerRecord {
  const swaps = record.pendingUpdate?.swaps ?? [];
  const disk = swaps.filter(dropped).find(({ part }) => part === "boot")?.disk;
  // The old boot disk may come back under a new id.
  const disks = disk ? { ...record.disks, boot: { ...placeOf(disk), id: undefined } } : record.disks;
  // A snapshot may keep the disk that was swapped in, which then still needs its image.
  const formerSources = [
    ...(record.formerSources ?? []),
    ...swaps.filter(dropped).flatMap((swap) => swap.source?.key ?? []),
  ];
  const sourced = record.source && record.snapshots ? withSource({ ...record, formerSources }, record.source) : record;
  const kept = withPending({ ...sourced, disks }, { swaps: swaps.filter((swap) => !dropped(swap)) });
  return withTrash(
    kept,
    swaps.filter(dropped).map((swap) => leftoverOf(swap, { undone: true })),
  );
}

/** Drops the swaps that were only prepared and are no longer wanted. */
export function withoutIdleSwaps(situation: Situation): OwnerRecord {
  const targets = swapTargets(situation.desired, situation.record);
  return withoutSwaps(situation.record, (swap) => swap.target !== targets[swap.part] && isUntouched(situation, swap));
}

/** The record once a swap stands for good. What it replaced goes to the trash. */
function withSwapAccepted(record: OwnerRecord, vm: ObservedVm, swap: OpenSwap): OwnerRecord {
  const swaps = record.pendingUpdate?.swaps.filter(({ generation }) => generation !== swap.generation);
  const accepted = withTrash(withPending(record, { swaps }), [leftoverOf(swap, { accepted: swap.done })]);
  if (!swap.done) return accepted;
  if (swap.part === "seed") return withSeed(accepted, swap.previous, { name: vm.stored.seed, digest: swap.target });

  // Release 0.1.0 noted only the source's id, at the start of the target.
  const source = swap.source ?? { key: "", id: swap.target.slice(0, swap.target.lastIndexOf(" ")) };
  const boot = findDisk(vm.stored, record, "boot");
  const bootVolumes = { ...record.bootVolumes };
  if (swap.previous) bootVolumes[swap.previous] = record.source ?? NO_SOURCE;
  if (boot?.volume) bootVolumes[boot.volume] = source;
  const disks = boot ? { ...record.disks, boot: placeOf(boot) } : record.disks;
  return withSource({ ...accepted, disks, bootVolumes }, source);
}

/**
 * Accepts the swaps that an earlier run made and that the program has moved on from. The guest may have used their
 * disks for weeks, so they are the starting point. Only a program that asks for the old source again undoes one.
 */
export function withEarlierSwapsAccepted({ desired, record, vm }: Situation): OwnerRecord {
  const targets = swapTargets(desired, record);
  const swaps = record.pendingUpdate?.swaps ?? [];
  const boot = swaps.find(({ part, done }) => part === "boot" && done);
  const keepsBootDisk = !desired.source || desired.onSourceChange === "ignore";
  const movedOn = boot && boot.target !== targets.boot && (targets.boot !== undefined || keepsBootDisk);
  const accepted = movedOn ? swaps.filter(({ done }) => done) : [];
  return accepted.reduce((each, swap) => withSwapAccepted(each, vm, swap), record);
}

/** The record of a VM that needs nothing more. What it no longer holds goes to the trash. */
export function withUpdateClosed(situation: Situation): OwnerRecord {
  const { desired, record, vm } = situation;
  const swaps = record.pendingUpdate?.swaps ?? [];
  let closed = swaps.reduce((each, swap) => withSwapAccepted(each, vm, swap), structuredClone(record));
  delete closed.pendingUpdate;

  const declared = declaredSource(desired);
  const isRenamed = declared && declared.key !== closed.source?.key && isSameSource(declared, closed.source);
  if (isRenamed) closed = withSource(closed, declared);
  closed.tags = record.tags.filter((tag) => configsOf(vm).some((config) => lowerCased(tagsOf(config)).includes(tag)));
  for (const kind of DEVICE_KIND_NAMES) plannerOf(kind).release(situation, closed);
  closed = withTrash(closed, detachedDisks(situation));
  return withoutForgottenPast(closed);
}
