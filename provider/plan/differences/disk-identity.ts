// Which of a VM's disks the record means. A disk is known by its id or its volume. Its slot is only a hint.
import {
  type Disk,
  diskAddress,
  keyTag,
  type Leftover,
  type ObservedVm,
  SOME_KEY,
  type VmConfig,
  volumeOf,
} from "../../drivers/model";
import type { CutLoose, DiskPlace, OwnerRecord } from "../../record/record";
import { overlaps } from "../../schema/paths";
import type { Problem } from "../../schema/problem";
import { formatSize, MIB } from "../../schema/scalars";
import type { Situation } from "../desired";
import { bootDiskAmong } from "./boot-disk";

interface Match {
  disk: Disk;
  /** Without proof the disk keeps its key, so that no blank one is made beside it. It is not changed or erased. */
  proven: boolean;
  /** It has the name, and is larger. Either it was grown by hand, or another disk has taken the name. */
  grown?: boolean;
}

/** A storage rounds a size up by less than this. */
const ROUNDING = 64 * MIB;

/** Its size helps to follow a disk that can lose its id. */
export function placeOf({ id, volume, bus, slot, home, era, madeFor, size }: Disk): DiskPlace {
  return { id, volume, bus, slot, ...((home ?? madeFor) && { size }), ...(home && { home, era }) };
}

/** Release 0.1.0 gave such a disk its slot for an id, and noted no home. */
function isKnownByName(place: DiskPlace): boolean {
  return place.home !== undefined || place.id === diskAddress(place);
}

function isNamedBy(place: DiskPlace, disk: Disk): boolean {
  if (place.id === undefined) return false;
  return disk.id === place.id || (disk.home !== undefined && disk.volume === place.volume);
}

function hasKey(disk: Disk, record: OwnerRecord): boolean {
  return Object.values(record.disks).some((place) => isNamedBy(place, disk));
}

/** Whether a disk is what a move to another storage or node would have made of the one at `place`. */
function looksMoved({ home, volume, size }: DiskPlace, disk: Disk): boolean {
  const elsewhere = home ? disk.home !== home : !volume?.startsWith(`${String(disk.settings.storage)}:`);
  return elsewhere && disk.size === (size ?? disk.size);
}

/** `weMoveIt` says that an update of ours is moving it, which gives its volume another name. */
function matchByName(config: VmConfig, record: OwnerRecord, place: DiskPlace, weMoveIt: boolean): Match | undefined {
  const named = config.disks.find((disk) => isNamedBy(place, disk));
  const inSlot = config.disks.find((disk) => disk.home && diskAddress(disk) === diskAddress(place));
  if (named && !named.home) return { disk: named, proven: true };

  // A migration numbers the volumes anew, so two disks can end up with each other's names.
  const mayBeRenumbered = named && named !== inSlot && place.home !== undefined && named.home !== place.home;
  if (mayBeRenumbered) {
    const isClear = inSlot && (weMoveIt || (looksMoved(place, inSlot) && named.size !== place.size));
    return isClear
      ? { disk: inSlot, proven: true }
      : { disk: named, proven: named.size === place.size && inSlot?.size !== place.size };
  }
  if (named) {
    // A name that is free goes to the next disk, so the size has to fit too. No other disk boots from the same slot.
    const grown = named.size > (place.size ?? Infinity);
    const isBoot = place === record.disks.boot && named === inSlot;
    // After a restore, two disks of one size that seem to have swapped slots may have swapped names instead.
    const isRestored = place.era !== undefined && place.era !== named.era;
    if (isRestored && inSlot && inSlot !== named && inSlot.size === named.size) return { disk: named, proven: false };
    return { disk: named, proven: grown ? isBoot : named.size === (place.size ?? named.size), grown };
  }

  if (!inSlot) return undefined;
  const isLeftBehind = config.detached?.includes(place.volume ?? "") ?? false;
  const proven = !isLeftBehind && (weMoveIt || looksMoved(place, inSlot));
  const isAnother = [...Object.values(record.disks), ...(record.unkeyed ?? [])].some(
    (other) => isNamedBy(other, inSlot) && (other.home ?? inSlot.home) === inSlot.home,
  );
  return isAnother ? undefined : { disk: inSlot, proven };
}

/**
 * A disk loses its id if someone edits its options, or detaches it. So does the slot of one that was erased and made
 * anew. Only a disk that has kept its name and size in another slot is taken for the same.
 */
function matchById(config: VmConfig, record: OwnerRecord, place: DiskPlace): Match | undefined {
  const byId = config.disks.find(({ id }) => id === place.id);
  if (byId) return { disk: byId, proven: true };
  const others = [...Object.values(record.disks), ...(record.unkeyed ?? [])];
  const free = config.disks.filter((disk) => !others.some(({ id }) => id === disk.id));
  const isInSlot = (disk: Disk): boolean => diskAddress(disk) === diskAddress(place);
  const named = free.find((disk) => isNamedBy(place, disk));
  if (named) return { disk: named, proven: !isInSlot(named) && named.size === (place.size ?? named.size) };
  // It may have been moved, put under an overlay, or restored from a snapshot as a copy.
  const copy = free.find((disk) => isInSlot(disk) && disk.size === (place.size ?? disk.size));
  return copy && !config.detached?.includes(place.volume ?? "") ? { disk: copy, proven: false } : undefined;
}

function matchKey(config: VmConfig, record: OwnerRecord, key: string): Match | undefined {
  const place = record.disks[key];
  if (!place) return undefined;
  const { swaps = [], settings = {}, devices } = record.pendingUpdate ?? {};
  const weMoveIt = "node" in settings || (devices?.disk[key]?.fields.includes("storage") ?? false);
  // A serial number may hold the disk's id, so while we change that, the volume is what stays.
  const renumbered =
    devices?.disk[key]?.fields.includes("serial") && config.disks.find(({ volume }) => volume === place.volume);
  if (renumbered) return { disk: renumbered, proven: true };
  const known = isKnownByName(place) ? matchByName(config, record, place, weMoveIt) : matchById(config, record, place);
  const isBeingMade = !place.id || (key === "boot" && swaps.some(({ part }) => part === "boot"));
  if (!isBeingMade) return known;
  if (place.id && known?.proven) return known;

  // A disk that we are making or swapping has no id that we know yet. The record has reserved its slot.
  const disk = config.disks.find((each) => diskAddress(each) === diskAddress(place) && !hasKey(each, record));
  return disk && { disk, proven: true };
}

export function findDisk(config: VmConfig, record: OwnerRecord, key: string): Disk | undefined {
  return matchKey(config, record, key)?.disk;
}

/** The disk under a key, if it is certain that the record means this one. */
export function findProvenDisk(config: VmConfig, record: OwnerRecord, key: string): Disk | undefined {
  const match = matchKey(config, record, key);
  return match?.proven ? match.disk : undefined;
}

/** Why the disk under a key may not be changed, if it may be someone else's. */
export function doubtAbout({ vm, record }: Situation, key: string, path = `disks.${key}`): Problem[] {
  const match = matchKey(vm.stored, record, key);
  if (!match || match.proven) return [];
  const doubt = `${diskAddress(match.disk)} holds ${match.disk.volume}, and nothing shows that this is the disk that we knew as ${record.disks[key]?.volume}`;
  const isListed = vm.stored.detached?.includes(record.disks[key]?.volume ?? "");
  const remedy = match.grown
    ? `If it has only grown, declare its size as ${formatSize(match.disk.size)}`
    : `${isListed ? "If it is a copy, remove the old volume. Or put that back" : "Put that back"}, or let the VM go with onDelete: "keep" and adopt it again as it is`;
  return [{ path, message: `${doubt}. ${remedy}` }];
}

/** The disks that the VM had when it became ours, and that have no key. */
export function unkeyedDisks({ vm: { stored }, record }: Pick<Situation, "vm" | "record">): Disk[] {
  const { inherited, unkeyed = [], pendingUpdate } = record;
  const keyed = Object.keys(record.disks).map((key) => findDisk(stored, record, key));
  const weMoveIt = "node" in (pendingUpdate?.settings ?? {});
  const followed = unkeyed.map((place) => matchByName(stored, record, place, weMoveIt));
  const isListed = (disk: Disk): boolean => {
    // Release 0.1.0 listed a disk that is known by its name under its slot.
    const id = disk.home ? diskAddress(disk) : (disk.id ?? "");
    return !inherited || (inherited.includes(id) && !Object.values(record.disks).some((place) => place.id === id));
  };
  const isFollowed = (disk: Disk): boolean => followed.some((match) => match?.proven && match.disk === disk);
  return stored.disks.filter((disk) => !keyed.includes(disk) && (isListed(disk) || isFollowed(disk)));
}

/** During an adoption, the disks that an earlier resource may have made for this key, though they don't say for which. */
export function lookalikes(situation: Situation, key: string): Disk[] {
  const { desired, record } = situation;
  const { size, slot } = desired.disks[key] ?? {};
  if (!record.adopted || record.creation === "finished" || key in record.disks || slot !== undefined) return [];
  return unkeyedDisks(situation).filter((disk) => disk.madeFor === SOME_KEY && disk.size === size);
}

/** Where volumes are named after their keys, one that an earlier owner made is still known by its name. */
function isNamedAfter({ rules, vm }: Situation, key: string, { volume, size, settings }: Disk): boolean {
  return volume !== undefined && volume === rules.placeDisk(key, { size, settings }, vm, []).volume;
}

/** A data disk of an earlier owner is not the boot disk, even if it comes first in the boot order. */
function isDeclaredDataDisk(situation: Situation, disk: Disk): boolean {
  const isFor = (key: string): boolean => disk.madeFor === keyTag(key) || isNamedAfter(situation, key, disk);
  return Object.keys(situation.desired.disks).some((key) => key !== "boot" && isFor(key));
}

/** Those that a new key may mean, with the likeliest first. */
function candidatesFor(situation: Situation, key: string): Disk[] {
  const { desired, record, vm, rules } = situation;
  const { disks } = vm.stored;
  const device = desired.disks[key]?.settings.device;
  if (device) return disks.filter(({ settings }) => settings.device === device);
  const isAdopting = record.adopted && record.creation !== "finished";
  if (key === "boot") {
    if (!isAdopting) return disks.slice(0, 1);
    const boot = bootDiskAmong(
      disks.filter((disk) => !isDeclaredDataDisk(situation, disk)),
      vm,
      rules,
    );
    return boot ? [boot] : [];
  }
  const { bus = disks[0]?.bus, slot } = desired.disks[key] ?? {};
  const alike = Object.keys(desired.disks).flatMap((each) => lookalikes(situation, each));
  const own = lookalikes(situation, key);
  const isOnlyChoice = own.length === 1 && alike.filter((disk) => disk === own[0]).length === 1;
  return [
    ...disks.filter((disk) => isNamedAfter(situation, key, disk)),
    ...disks.filter((disk) => disk.slot === slot && disk.bus === bus),
    ...disks.filter((disk) => (record.adopted ?? isInTrash(disk, record)) && disk.madeFor === keyTag(key)),
    ...(isOnlyChoice ? own : []),
  ];
}

/** A program that gives a grown disk's size says that this is the disk that it means. */
function withGrowthConfirmed(situation: Situation): OwnerRecord {
  const { desired, record, vm } = situation;
  const confirmed = (place: DiskPlace, keys: string[]): DiskPlace => {
    const { disk, grown } = (isKnownByName(place) && matchByName(vm.stored, record, place, false)) || {};
    const fits = (key: string): boolean =>
      Math.abs((disk?.size ?? 0) - (desired.disks[key]?.size ?? Infinity)) < ROUNDING;
    return grown && place !== record.disks.boot && keys.some(fits) ? { ...place, size: disk?.size } : place;
  };
  const newKeysFor = ({ slot }: DiskPlace): string[] =>
    Object.keys(desired.disks).filter((key) => !(key in record.disks) && desired.disks[key]?.slot === slot);
  return {
    ...record,
    disks: Object.fromEntries(Object.entries(record.disks).map(([key, place]) => [key, confirmed(place, [key])])),
    unkeyed: record.unkeyed?.map((place) => confirmed(place, newKeysFor(place))),
  };
}

/** Release 0.1.0 listed the disks that came with a VM by their slots. What it last saw there says which disks those are. */
export function withSlotsResolved(record: OwnerRecord, lastSeen: ObservedVm): OwnerRecord {
  const keyed = Object.values(record.disks).map(({ id }) => id);
  const listed = lastSeen.stored.disks.filter((disk) => {
    const slot = diskAddress(disk);
    return isKnownByName(disk) && record.inherited?.includes(slot) && !keyed.includes(slot);
  });
  if (listed.length === 0) return record;
  return {
    ...record,
    inherited: record.inherited?.filter((id) => !listed.map(diskAddress).includes(id)),
    unkeyed: [...(record.unkeyed ?? []), ...listed.map((disk) => ({ ...placeOf(disk), size: disk.size }))],
  };
}

/**
 * A device of the host is known by its path, so two keys can't name it at once. It is never erased, so a new key takes
 * it over from a dropped key, together with any unfinished update, or from whoever attached it.
 */
function withHostDisksBound({ desired, record: before, vm }: Situation): OwnerRecord {
  let record = before;
  for (const [key, { settings }] of Object.entries(desired.disks)) {
    if (!settings.device || key in record.disks) continue;
    const [former, place] = Object.entries(record.disks).find(([, { volume }]) => volume === settings.device) ?? [];
    const disk = vm.stored.disks.find((each) => each.settings.device === settings.device);
    const isDropped = former && !(former in desired.disks) && !overlaps(`disks.${former}`, desired.untouched);
    if (isDropped && place?.device) record = withKeyRenamed(record, former, key);
    else if (!former && disk)
      record = { ...record, disks: { ...record.disks, [key]: { ...placeOf(disk), device: true } } };
  }
  return record;
}

function withKeyRenamed(record: OwnerRecord, from: string, to: string): OwnerRecord {
  const renamed = <T>(byKey: Record<string, T>): Record<string, T> =>
    Object.fromEntries(Object.entries(byKey).map(([key, value]) => [key === from ? to : key, value]));
  const result = { ...structuredClone(record), disks: renamed(record.disks) };
  const devices = result.pendingUpdate?.devices;
  if (devices) devices.disk = renamed(devices.disk);
  return result;
}

/** A disk that a restore has detached gets its key back once that is declared, and is no leftover once it is attached. */
function withCutLooseBound({ desired, record, vm }: Situation): OwnerRecord {
  if (!record.cutLoose) return record;
  const disks = { ...record.disks };
  for (const { key, ...leftover } of record.cutLoose) {
    if (!key || !(key in desired.disks) || !("disk" in leftover)) continue;
    const { settings: _settings, ...place } = leftover.disk;
    disks[key] ??= { ...place, size: place.size || undefined };
  }
  const isAttached = (leftover: CutLoose): boolean => {
    const disk = leftover.key && findProvenDisk(vm.stored, record, leftover.key);
    return Boolean(disk && disk.volume === volumeOf(leftover));
  };
  const cutLoose = record.cutLoose.filter((each) => !isAttached(each));
  return { ...record, disks, cutLoose: cutLoose.length > 0 ? cutLoose : undefined };
}

/** The record, knowing each disk as it is now, and with keys given to the disks that came with the VM. */
export function withDisksBound(observed: Situation): OwnerRecord {
  const situation = [withCutLooseBound, withHostDisksBound, withGrowthConfirmed].reduce(
    (each, bind) => ({ ...each, record: bind(each) }),
    observed,
  );
  const { desired, record, vm } = situation;
  const disks = { ...record.disks };
  // A deleted disk that a snapshot has brought back is taken up again if its key is.
  let free = [...unkeyedDisks(situation), ...vm.stored.disks.filter((disk) => isInTrash(disk, record))];
  // A size or a home that has changed by itself is no reason for an update, so it is noted along with the next one.
  const placeFor = (disk: Disk, noted: DiskPlace[]): DiskPlace => {
    const same = noted.find(
      (place) => isNamedBy(place, disk) && place.volume === disk.volume && diskAddress(place) === diskAddress(disk),
    );
    return same && !record.pendingUpdate ? same : placeOf(disk);
  };
  for (const key of new Set([...Object.keys(record.disks), "boot", ...Object.keys(desired.disks)])) {
    const isKnown = key in record.disks;
    const disk = isKnown
      ? findProvenDisk(vm.stored, record, key)
      : candidatesFor(situation, key).find((each) => free.includes(each));
    if (!disk) continue;
    const { device } = desired.disks[key]?.settings ?? {};
    disks[key] = {
      ...placeFor(disk, Object.values(record.disks)),
      ...((record.disks[key]?.device ?? (device && device === disk.settings.device)) && { device: true }),
      source: isKnown ? record.disks[key]?.source : desired.disks[key]?.source?.key,
    };
    free = free.filter((each) => each !== disk);
  }

  const undecided = (record.unkeyed ?? []).filter((place) => {
    const match = matchByName(vm.stored, record, place, false);
    return vm.stored.detached?.includes(place.volume ?? "") || (match?.grown && !hasKey(match.disk, record));
  });
  const unkeyed = [
    ...free.filter((disk) => disk.home && !isInTrash(disk, record)).map((disk) => placeFor(disk, record.unkeyed ?? [])),
    ...undecided,
  ];
  // A slot that release 0.1.0 listed is dropped once the record has something better.
  const slots = [...vm.stored.disks, ...Object.values(record.disks)].filter(isKnownByName).map(diskAddress);
  const isStillNeeded = (id: string): boolean =>
    !slots.includes(id) || Object.values(disks).some((place) => place.id === id);
  const inherited =
    record.inherited?.filter(isStillNeeded) ?? vm.stored.disks.flatMap(({ id, home }) => (id && !home ? id : []));
  const isTakenUp = (leftover: Leftover): boolean =>
    vm.stored.disks.some((disk) => isBack(leftover, disk) && !free.includes(disk));
  const trash = record.trash?.filter((leftover) => !isTakenUp(leftover));
  return {
    ...record,
    disks,
    inherited,
    trash: trash?.length ? trash : undefined,
    unkeyed: unkeyed.length > 0 ? unkeyed : undefined,
  };
}

/** Going back to a snapshot can bring back a disk that was waiting to be erased. */
export function isBack(leftover: Leftover, { id, volume, home, size }: Disk): boolean {
  if (!("disk" in leftover)) return false;
  // A name alone may have gone to another disk.
  return leftover.disk.id === id && leftover.disk.volume === volume && (!home || leftover.disk.size === size);
}

function isInTrash(disk: Disk, { trash = [] }: OwnerRecord): boolean {
  return trash.some((leftover) => isBack(leftover, disk));
}
