// What `steadyvm restore` does to a VM's record, and what it costs.
import { type Disk, diskAddress, type Leftover, type ObservedVm, type Part } from "../drivers/model";
import type { DiskPlace, OpenSwap, OwnerRecord } from "../record/record";
import { awaitedSnapshot, type OwnSnapshot } from "../record/snapshot-record";
import { formatSize } from "../schema/scalars";
import { findProvenDisk, placeOf } from "./differences/disk-identity";
import { withoutLeftovers, withWhatIsAttached } from "./gone-back";
import { leftoverOf } from "./pending-update";
import { powerFound } from "./power";
import { NO_SOURCE, withSource } from "./sources";

function withPlaces(disks: OwnerRecord["disks"], find: (key: string) => Disk | undefined): OwnerRecord["disks"] {
  const places = Object.entries(disks).map(([key, place]): [string, DiskPlace] => {
    const disk = find(key);
    return [key, disk ? { ...placeOf(disk), source: place.source, device: place.device } : place];
  });
  return Object.fromEntries(places);
}

/** Someone's own revert has brought back the record of the update that took the snapshot, which is long over. */
function isFromSnapshot(record: OwnerRecord, { recordReverts }: ObservedVm): boolean {
  return Boolean(recordReverts) && awaitedSnapshot(record) !== undefined;
}

export function hasUnfinishedUpdate(record: OwnerRecord, vm: ObservedVm): boolean {
  return record.pendingUpdate !== undefined && !isFromSnapshot(record, vm);
}

/** The record as it has to be on the VM before the restore begins. It keeps what a killed restore has noted. */
export function announcingRestore(stored: OwnerRecord, vm: ObservedVm, snapshot: string): OwnerRecord {
  const earlier = stored.restoring;
  if (earlier && !earlier.done) return { ...stored, restoring: { ...earlier, snapshot } };
  if (earlier?.snapshot === snapshot) return stored;

  const record = withWhatIsAttached(stored, vm);
  const disks = withPlaces(record.disks, (key) => findProvenDisk(vm.stored, record, key));
  // A killed run may still owe it power.
  const isOwed = earlier?.power === "running" || (hasUnfinishedUpdate(record, vm) && record.pendingUpdate?.awaitsReady);
  return {
    ...record,
    disks,
    restoring: { snapshot, power: isOwed ? "running" : powerFound(vm), seed: vm.stored.seed },
  };
}

/** Our disks that the snapshot doesn't have, by key. */
export function disksMadeSince({ disks }: OwnerRecord, { volumes }: OwnSnapshot): [string, DiskPlace][] {
  return Object.entries(disks).filter(([, { id, volume = "", device }]) => id && !device && !volumes.includes(volume));
}

/** The keys, NICs, tags and seed that an earlier owner noted mean nothing to the resource that has the VM now. */
function asOursNow(then: OwnerRecord, now: OwnerRecord): OwnerRecord {
  if (then.claim === now.claim) return then;
  const { nics, attachments, tags, seed } = now;
  return { ...then, nics, attachments, tags, seed, disks: then.disks.boot ? { boot: then.disks.boot } : {} };
}

/** An earlier owner's disks that have come back count as having come with the VM, so the program can give them keys. */
function withInheritance(record: OwnerRecord, snapshot: OwnSnapshot, { stored }: ObservedVm): OwnerRecord {
  if (snapshot.record.claim === record.claim) return record;
  const volumesIn = (places: DiskPlace[]): unknown[] => places.map(({ volume }) => volume);
  const known = volumesIn([...Object.values(record.disks), ...(record.unkeyed ?? [])]);
  const theirs = volumesIn(Object.values(snapshot.record.disks));
  const back = stored.disks.filter(({ volume }) => theirs.includes(volume) && !known.includes(volume));
  const ids = back.flatMap(({ id, home }) => (id && !home ? id : []));
  const unkeyed = [...(record.unkeyed ?? []), ...back.filter(({ home }) => home).map(placeOf)];
  return {
    ...record,
    inherited: record.inherited && [...new Set([...record.inherited, ...ids])],
    unkeyed: unkeyed.length > 0 ? unkeyed : undefined,
  };
}

/** A later boot disk or seed goes to the trash. Any other later disk may hold data, so it stays until the VM goes. */
export function restoredRecord(record: OwnerRecord, snapshot: OwnSnapshot, vm: ObservedVm): OwnerRecord {
  const { restoring, pendingUpdate, ...settled } = record;
  const then = asOursNow(snapshot.record, record);
  // Pulumi's state still describes the VM of before. A higher generation shows that the record is the newer one.
  const isBehindState = isFromSnapshot(record, vm);
  const generation = record.generation + (isBehindState ? 0 : 1);
  const trash = [...(record.trash ?? [])];
  const cutLoose = [...(record.cutLoose ?? [])];
  for (const [key, place] of disksMadeSince(record, snapshot)) {
    const swap = {
      part: "boot",
      generation,
      previous: place.volume,
      previousSize: place.size,
      accepted: true,
    } as const;
    if (key === "boot" && then.disks.boot) trash.push({ swap });
    else
      cutLoose.push({ disk: { ...place, size: place.size ?? 0, settings: {} }, ...(!(key in then.disks) && { key }) });
  }
  if (restoring?.seed) trash.push({ swap: { part: "seed", generation, previous: restoring.seed, accepted: true } });

  const attached = (volume?: string): Disk | undefined => vm.stored.disks.find((disk) => disk.volume === volume);
  const places = { ...record.disks, ...then.disks };
  const disks = withPlaces(places, (key) => attached(places[key]?.volume));
  const rest = withoutLeftovers({ ...settled, trash, cutLoose }, [...snapshot.volumes, vm.stored.seed]);
  // Of a swap that a run left unfinished, the side that isn't attached goes.
  const unfinished: Leftover[] = pendingUpdate?.swaps.map((swap) => leftoverOf(swap)) ?? [];
  const leftovers = [...(rest.trash ?? []), ...(isBehindState ? [] : unfinished)];
  const kept = [...(rest.cutLoose ?? []), ...(isBehindState ? unfinished : [])];

  const swapped = (part: Part): OpenSwap | undefined => then.pendingUpdate?.swaps.find((swap) => swap.part === part);
  const source = swapped("boot")?.source ?? then.source ?? (record.source && NO_SOURCE);
  const boots = [
    [record.disks.boot?.volume, record.source],
    [disks.boot?.volume, source],
  ] as const;
  const noted = boots.flatMap(([volume, from]) => (volume && from ? [[volume, from] as const] : []));
  const restored: OwnerRecord = {
    ...rest,
    generation,
    disks,
    trash: leftovers.length > 0 ? leftovers : undefined,
    cutLoose: kept.length > 0 ? kept : undefined,
    bootVolumes: { ...record.bootVolumes, ...Object.fromEntries(noted) },
    seed: swapped("seed")?.target ?? then.seed,
    nics: then.nics,
    attachments: then.attachments,
    tags: then.tags,
    restoring: restoring && { ...restoring, done: true },
  };
  return withInheritance(source ? withSource(restored, source) : restored, snapshot, vm);
}

/** One sentence for each of the VM's disks, and for each that comes back. */
export function lossesOf(record: OwnerRecord, snapshot: OwnSnapshot, { stored }: ObservedVm): string[] {
  const keyIn = ({ disks }: OwnerRecord, volume?: string): string | undefined =>
    Object.keys(disks).find((key) => disks[key]?.volume === volume);
  const oldBoot = disksMadeSince(record, snapshot).some(([key]) => key === "boot") && snapshot.record.disks.boot;
  const attached = stored.disks.map((disk) => {
    const key = keyIn(record, disk.volume);
    const name = `${key ? `disks.${key}` : diskAddress(disk)} (${formatSize(disk.size)})`;
    if (snapshot.volumes.includes(disk.volume ?? "")) return `${name} loses all that has been written to it since.`;
    if (key === "boot" && oldBoot)
      return `${name} is erased, unless another snapshot has it. The boot disk that it replaced comes back.`;
    return `${name} is not in the snapshot. It keeps its data, and may be detached.`;
  });
  const mentioned = [...stored.disks.map(({ volume }) => volume), oldBoot ? oldBoot.volume : undefined];
  const returning = snapshot.volumes
    .filter((volume) => !mentioned.includes(volume))
    .map((volume) => {
      const key = keyIn(snapshot.record, volume);
      return `${key ? `disks.${key}` : volume} is attached again, and loses all that has been written to it since.`;
    });
  return [...attached, ...returning];
}
