// A snapshot of ours carries the record that its VM had, which announces that very snapshot. That is what proves it ours.
import type { VmRef } from "../drivers/model";
import type { Snapshot } from "../drivers/snapshot-contract";
import { digest } from "./digest";
import type { KnownSnapshot } from "./memory";
import { editedDevices, type OwnerRecord } from "./record";
import { decodeRecord } from "./record-format";

const PREFIX = "steadyvm-";

export interface OwnSnapshot extends Omit<Snapshot, "record"> {
  number: number;
  /** The change that it came before, in words. */
  before: string;
  record: OwnerRecord;
}

export function snapshotName(number: number): string {
  return PREFIX + number;
}

/** Higher than any that the VM has or has had, whoever gave that name. */
export function nextSnapshotNumber({ snapshots }: OwnerRecord, used: string[]): number {
  const numbers = used.map((name) => (/^steadyvm-\d{1,9}$/.test(name) ? Number(name.slice(PREFIX.length)) : 0));
  return Math.max(snapshots?.taken ?? 0, ...numbers) + 1;
}

/** The number of the snapshot that a record announces and hasn't counted as taken. The record inside a snapshot has one. */
export function awaitedSnapshot({ pendingUpdate, snapshots }: OwnerRecord): number | undefined {
  const announced = pendingUpdate?.snapshot?.number ?? 0;
  return announced > (snapshots?.taken ?? 0) ? announced : undefined;
}

/** A name that another VM is unlikely to have come to, since its number is drawn from the UUID. */
export function nameApartFor({ uuid }: VmRef): string {
  return snapshotName((parseInt(digest(uuid).slice(0, 4), 16) + 1) * 1000);
}

/** Newest first. */
export function ownSnapshots({ uuid }: VmRef, all: Snapshot[]): OwnSnapshot[] {
  const own = all.flatMap((snapshot): OwnSnapshot[] => {
    const record = decodeRecord(snapshot.record);
    const announced = record?.pendingUpdate?.snapshot;
    const isOurs = record?.vm === uuid && announced && snapshotName(announced.number) === snapshot.name;
    return isOurs ? [{ ...snapshot, ...announced, record: beforeItsUpdate(record) }] : [];
  });
  return own.sort((one, other) => other.number - one.number);
}

/** What a plan needs to know of them. */
export function knownSnapshots(vm: VmRef, all: Snapshot[]): KnownSnapshot[] {
  const ours = ownSnapshots(vm, all);
  return all.map(({ name, volumes }) => {
    const found = ours.find((each) => each.name === name);
    if (!found) return { name, volumes };
    const places = Object.entries(found.record.disks).filter(([, { volume = "" }]) => volumes.includes(volume));
    const disks = Object.fromEntries(places.map(([key, { volume = "" }]) => [key, volume]));
    return { name, volumes, own: { number: found.number, disks } };
  });
}

/**
 * The record in a snapshot, without the update that took it. That has made no change yet, and has noted none but its
 * swaps. Whatever else is pending is an earlier run's.
 */
export function beforeItsUpdate({ pendingUpdate, run: _run, ...record }: OwnerRecord): OwnerRecord {
  const swaps = pendingUpdate?.swaps.filter(({ done }) => done) ?? [];
  if (!pendingUpdate || swaps.length + editedDevices(pendingUpdate).length === 0) return record;
  const { power, settings, devices, erasable } = pendingUpdate;
  return { ...record, pendingUpdate: { power, settings, devices, erasable, swaps } };
}
