import { configsOf, type Leftover, type ObservedVm, volumeOf } from "../../drivers/model";
import type { OwnerRecord } from "../../record/record";
import { awaitedSnapshot, beforeItsUpdate } from "../../record/snapshot-record";
import { findProvenDisk, placeOf } from "../differences/disk-identity";
import { sourcesIn, withSource } from "../sources";

/** A VM, and the record that it had at that time. */
interface Moment {
  vm: ObservedVm;
  record: OwnerRecord;
}

/**
 * Going back to a snapshot may take the record back too, which then knows nothing of what we made since. State still
 * does. This gives the VM's record, with what `last` adds to it.
 */
export function withWhatCameLater({ vm, record: stored }: Moment, last: Moment): OwnerRecord {
  const record = vm.recordReverts ? withoutFinishedUpdate(stored, last.record) : stored;
  const now = { vm, record };
  const behind = last.record.generation - record.generation;
  const mayHaveGoneBack = behind > 0 || (behind === 0 && record.run !== last.record.run);
  if (!vm.recordReverts || !mayHaveGoneBack) return record;

  const attached = configsOf(vm).flatMap(({ disks, seed }) => [...disks.map(({ volume }) => volume), seed]);
  // A disk that was added since counts as detached by hand, so it comes back with its data.
  const disks = { ...keysMadeSince(record, last.record), ...record.disks };
  const keyed = Object.values(disks).map(({ volume }) => volume);
  const known = [...attached, ...keyed, ...replaceable(now).map(volumeOf)];
  const byVolume = new Map(replaceable(last).map((each) => [volumeOf(each), each]));
  const later = [...byVolume.values()].filter((each) => !known.includes(volumeOf(each)));
  const cutLoose = [...(record.cutLoose ?? []), ...later];
  const merged: OwnerRecord = {
    ...record,
    generation: last.record.generation,
    disks,
    cutLoose: cutLoose.length > 0 ? cutLoose : undefined,
  };
  if (later.length === 0 || !record.source) return merged;
  const formerSources = [...(record.formerSources ?? []), ...sourcesIn(last.record)];
  return withSource({ ...merged, formerSources }, record.source);
}

/** A snapshot of ours has the record of an update that was under way. If state knows that snapshot, the update is over. */
function withoutFinishedUpdate(record: OwnerRecord, { snapshots }: OwnerRecord): OwnerRecord {
  const awaited = awaitedSnapshot(record);
  const isOver = awaited !== undefined && awaited <= (snapshots?.taken ?? 0);
  return isOver ? { ...beforeItsUpdate(record), snapshots } : record;
}

function keysMadeSince({ disks, trash = [] }: OwnerRecord, last: OwnerRecord): OwnerRecord["disks"] {
  const taken = [...Object.values(disks).map(({ volume }) => volume), ...trash.map(volumeOf)];
  return Object.fromEntries(Object.entries(last.disks).filter(([, { id, volume }]) => id && !taken.includes(volume)));
}

/** Its own disks and its seeds, whether in service or replaced. */
function replaceable({ vm, record }: Moment): Leftover[] {
  const { generation, pendingUpdate, trash = [], cutLoose = [] } = record;
  const keys = Object.keys(record.disks).filter((key) => !record.disks[key]?.device);
  const disks = keys.flatMap((key) => findProvenDisk(vm.stored, record, key) ?? []);
  const all: Leftover[] = [
    ...disks.map((disk) => ({ disk: { ...placeOf(disk), size: 0, settings: {} } })),
    { swap: { part: "seed", generation, previous: vm.stored.seed } },
    ...(pendingUpdate?.swaps ?? []).map(({ part, previous }) => ({ swap: { part, generation, previous } })),
    ...trash,
    ...cutLoose,
  ];
  return all.filter(volumeOf);
}
