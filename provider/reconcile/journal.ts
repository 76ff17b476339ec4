import type { Change, Disk, Leftover, Nic, Swap } from "../drivers/model";
import { findDisk, placeOf } from "./changes/disks";
import { changedFields } from "./changes/fields";
import { findNic } from "./changes/nics";
import { lowerCased, tagsOf } from "./changes/settings";
import { isUntouched, swapTargets } from "./changes/swaps";
import type { Situation } from "./desired";
import { type Before, type Flight, newFlight, type OpenSwap, type OwnerRecord } from "./record";

// How the record follows a flight: written ahead of each change, and closed once the VM is as declared.

/** The record as it has to be on the VM before any of `changes` is made. */
export function withJournal(situation: Situation, changes: Change[], power: Flight["power"]): OwnerRecord {
  const record = structuredClone(situation.record);
  const flight = (record.flight ??= newFlight(power));
  if (!situation.desired.rollback) for (const change of changes) note(situation, record, flight, change);
  return record;
}

function note({ desired, vm }: Situation, record: OwnerRecord, flight: Flight, change: Change): void {
  const guest = vm.running ?? vm.stored;
  const remember = (key: string): void => {
    if (!(key in flight.settings)) flight.settings[key] = guest.settings[key] ?? null;
  };
  if ((change.kind === "nic" || change.kind === "disk") && change.from && !change.to) remember("bootOrder");

  switch (change.kind) {
    case "setting": {
      // A description can't keep a VM from starting, and a copy of it would crowd the field that holds the record.
      if (change.key !== "description") remember(change.key);
      if (change.key !== "tags") return;
      const added = lowerCased(change.to as string[]).filter((tag) => !lowerCased(tagsOf(vm.stored)).includes(tag));
      record.tags = [...new Set([...record.tags, ...added])];
      return;
    }
    case "nic":
      flight.nics[change.slot] = before(flight.nics[change.slot], change.from, change.to);
      if (change.to && (!change.from || change.slot in record.nics)) record.nics[change.slot] = change.to.mac;
      return;
    case "disk": {
      const { key, from, to } = change;
      const made = to && !from && !record.disks[key]?.id;
      flight.disks[key] = before(flight.disks[key], from, to);
      if (made) record.disks[key] = { ...placeOf(to), id: undefined, source: desired.disks[key]?.source?.key };
      if ((made || !to) && !flight.loose.includes(key)) flight.loose.push(key);
      return;
    }
    case "reimage":
    case "reseed":
      if (flight.swaps.some(({ part }) => part === change.swap.part)) return;
      flight.swaps.push({ ...change.swap, target: swapTargets(desired, record)[change.swap.part] ?? "" });
      record.generation = Math.max(record.generation, change.swap.generation);
      return;
    default:
  }
}

function before<Device extends Disk | Nic>(
  noted: Before<Device> | undefined,
  from?: Device,
  to?: Device,
): Before<Device> {
  const fields = new Set([...(noted?.fields ?? []), ...(from && to ? changedFields(from, to) : [])]);
  return { was: noted ? noted.was : (from ?? null), fields: [...fields] };
}

function withTrash(record: OwnerRecord, leftovers: Leftover[]): OwnerRecord {
  const trash = [...(record.trash ?? []), ...leftovers];
  return { ...record, trash: trash.length > 0 ? trash : undefined };
}

function leftoverOf({ part, generation, previous }: Swap): Leftover {
  return { swap: { part, generation, previous } };
}

export function withFlight(record: OwnerRecord, update: Partial<Flight>): OwnerRecord {
  return record.flight ? { ...record, flight: { ...record.flight, ...update } } : record;
}

/** Swaps can't be seen from outside, so the record is told when one has been made or undone. */
export function withSwapMade(record: OwnerRecord, change: Change): OwnerRecord {
  if (!("swap" in change)) return record;
  if (change.kind === "restore") return withoutSwaps(record, ({ part }) => part === change.swap.part);
  const mark = (swap: OpenSwap): OpenSwap => (swap.part === change.swap.part ? { ...swap, done: true } : swap);
  return withFlight(record, { swaps: record.flight?.swaps.map(mark) });
}

function withoutSwaps(record: OwnerRecord, dropped: (swap: OpenSwap) => boolean): OwnerRecord {
  const swaps = record.flight?.swaps ?? [];
  const disk = swaps.filter(dropped).find(({ part }) => part === "boot")?.disk;
  // The old boot disk may come back under a new id.
  const disks = disk ? { ...record.disks, boot: { ...placeOf(disk), id: undefined } } : record.disks;
  const kept = withFlight({ ...record, disks }, { swaps: swaps.filter((swap) => !dropped(swap)) });
  return withTrash(kept, swaps.filter(dropped).map(leftoverOf));
}

/** Drops the swaps that were only prepared and are no longer wanted. */
export function withoutIdleSwaps(situation: Situation): OwnerRecord {
  const targets = swapTargets(situation.desired, situation.record);
  return withoutSwaps(situation.record, (swap) => swap.target !== targets[swap.part] && isUntouched(situation, swap));
}

/** The record of a VM that needs nothing more. What it no longer holds goes to the trash. */
export function withFlightClosed({ desired, record, vm }: Situation): OwnerRecord {
  const { flight, ...closed } = structuredClone(record);
  const configs = [vm.stored, ...(vm.running ? [vm.running] : [])];
  const leftovers = flight?.swaps.map(leftoverOf) ?? [];

  const swapped = flight?.swaps.filter(({ done }) => done).map(({ part }) => part) ?? [];
  const resolved = desired.source?.resolved;
  if (desired.source && resolved && (swapped.includes("boot") || resolved.id === record.source?.id)) {
    closed.source = { key: desired.source.key, id: resolved.id };
  }
  if (swapped.includes("seed")) closed.seed = desired.seed?.digest;

  for (const [key, place] of Object.entries(record.disks)) {
    if (key in desired.disks || configs.some((config) => findDisk(config, record, key))) continue;
    const loose = flight?.loose.includes(key) && (!desired.rollback || flight.disks[key]?.was === null);
    if (loose) leftovers.push({ disk: { ...place, size: 0, settings: {} } });
    // A disk that someone detached isn't ours to erase, and is remembered for as long as it may be wanted.
    if (loose || (!desired.rollback && desired.untouched.length === 0 && key !== "boot")) delete closed.disks[key];
  }

  for (const [slot, mac] of Object.entries(record.nics)) {
    const restored = flight?.nics[slot]?.was ? findNic(vm.stored, record, Number(slot)) : undefined;
    if (configs.some(({ nics }) => nics.some((nic) => nic.mac === mac))) continue;
    if (restored && restored.mac === flight?.nics[slot]?.was?.mac) closed.nics[slot] = restored.mac;
    else delete closed.nics[slot];
  }
  closed.tags = record.tags.filter((tag) => configs.some((config) => lowerCased(tagsOf(config)).includes(tag)));
  return withTrash(closed, leftovers);
}
