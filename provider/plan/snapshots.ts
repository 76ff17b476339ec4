// Whether an update takes a snapshot, and which of ours it deletes.
import { type Change, isSwap, volumeOf } from "../drivers/model";
import type { KnownSnapshot } from "../record/memory";
import { mayHaveRun, type OwnerRecord } from "../record/record";
import { overlaps } from "../schema/paths";
import type { Situation, SnapshotPolicy } from "./desired";
import { detachedDisks } from "./detached";
import { type Difference, erasesData, needsRestart } from "./differences";
import { findDisk } from "./differences/disk-identity";
import { takesNewSource } from "./differences/swaps";
import { describeChange } from "./forecast/describe";
import { isOff, type PowerPlan } from "./power";
import { sourceNames } from "./sources";
import { type Step, type StepHazard, stepIf } from "./steps";

export type SnapshotStep = Extract<Step, { do: "snapshot" }>;

const LONGEST_CAUSE = 200;
/** The path of the hazards that come with deleting a snapshot. */
export const PRUNING = "snapshot.keep";

export function withSnapshotTaken(record: OwnerRecord, number: number): OwnerRecord {
  return { ...record, snapshots: { ...record.snapshots, taken: number } };
}

/** The number of the snapshot that the unfinished update has taken, if it has. */
function takenFor({ pendingUpdate, snapshots }: OwnerRecord): number | undefined {
  const number = pendingUpdate?.snapshot?.number;
  return number === snapshots?.taken ? number : undefined;
}

/** A run may have been killed between its snapshot and its next write. */
export function withSnapshotFound({ desired, record }: Situation): OwnerRecord {
  const number = record.pendingUpdate?.snapshot?.number;
  const exists = number && desired.snapshot?.existing.some(({ own }) => own?.number === number);
  return exists ? withSnapshotTaken(record, number) : record;
}

/** A snapshot counts towards `keep` once a change has succeeded, so a failure alone pushes out no older one. */
export function withSnapshotSettled({ desired, record }: Situation): OwnerRecord {
  const taken = takenFor(record);
  return desired.snapshot && taken ? { ...record, snapshots: { taken, settled: taken } } : record;
}

export function snapshotDue(situation: Situation, power: PowerPlan, handled: Difference[]): SnapshotStep | undefined {
  const { desired, record, vm } = situation;
  const policy = desired.snapshot;
  if (!policy || !mayHaveRun(record, vm) || takenFor(record) === policy.next) return undefined;

  // With room for one snapshot, a fresh one would push out the only copy of a disk that the killed run deleted.
  const isIrreplaceable = policy.keep === 1 && isOff(vm) && detachedDisks(situation).length > 0;
  // The guest may have run since a killed run's snapshot, so that one serves only for a disk that is gone already.
  const isCovered = ({ change }: Difference): boolean =>
    takenFor(record) !== undefined && (isIrreplaceable || isPastSaving(situation, change));
  const restarts = policy.before === "restart" && power.stops && power.starts;
  const causes = handled.filter((each) =>
    erasesData(each.change) ? !isCovered(each) : restarts && needsRestart(each),
  );
  // Once the VM is off, nothing but the record shows that this is a restart.
  const announced = takenFor(record) === undefined && isOff(vm) && handled.length > 0 && record.pendingUpdate?.snapshot;
  if (causes.length === 0 && !announced) return undefined;

  const isSecret = (path: string): boolean => overlaps(path, desired.secrets ?? []);
  const words = causes.map(({ change }) =>
    change.kind === "reimage" && !takesNewSource(desired, record)
      ? "a fresh boot disk"
      : describeChange(change, isSecret, sourceNames(desired, record)),
  );
  const before = announced ? announced.before : words.join(", ").slice(0, LONGEST_CAUSE);
  return { do: "snapshot", number: policy.next, before, live: (!isOff(vm) || power.resumes) && !power.stops };
}

/** Whether a killed run has detached the boot disk that this change erases, or never finished making it. */
function isPastSaving({ record, vm }: Situation, change: Change): boolean {
  const swaps = record.pendingUpdate?.swaps ?? [];
  const open = isSwap(change) && swaps.find(({ generation }) => generation === change.swap.generation);
  if (!open) return false;
  const volume = findDisk(vm.stored, record, "boot")?.volume;
  return change.kind === "reimage" ? volume !== open.previous : !open.done || !volume || volume === open.previous;
}

/** A snapshot of ours that is one too many, with the disks that no other snapshot has, by key. */
export interface Outdated {
  name: string;
  lost: Record<string, string>;
}

/** Oldest first. With `oneMore`, the update is going to take one. */
export function outdatedSnapshots(
  { desired, record }: Pick<Situation, "desired" | "record">,
  oneMore: boolean,
): Outdated[] {
  const policy = desired.snapshot;
  if (!policy) return [];
  const outdated: Outdated[] = [];
  const staying = [...policy.attached, ...(record.cutLoose ?? []).map(volumeOf)];
  let left = policy.existing;
  for (const { name, own } of tooMany(policy, record, oneMore)) {
    const others = left.filter((each) => each.name !== name);
    const isKept = (volume: string): boolean =>
      staying.includes(volume) || others.some(({ volumes }) => volumes.includes(volume));
    const lost = Object.entries(own?.disks ?? {}).filter(([, volume]) => !isKept(volume));
    if (desired.protect && lost.length > 0) continue;
    outdated.push({ name, lost: Object.fromEntries(lost) });
    left = others;
  }
  return outdated;
}

function tooMany({ existing, keep, next }: SnapshotPolicy, record: OwnerRecord, oneMore: boolean): KnownSnapshot[] {
  const newest = oneMore ? next : (takenFor(record) ?? record.snapshots?.settled ?? 0);
  const numberOf = ({ own }: KnownSnapshot): number => own?.number ?? Infinity;
  const counted = existing.filter((each) => numberOf(each) <= newest).sort((a, b) => numberOf(a) - numberOf(b));
  return counted.slice(0, Math.max(0, counted.length + Number(newest === next) - keep));
}

export function pruningHazards(outdated: Outdated[]): StepHazard[] {
  const path = PRUNING;
  return outdated.flatMap(({ name, lost }): StepHazard[] => [
    { kind: "delete snapshot", reason: { path, text: `${JSON.stringify(name)} is past ${path}` } },
    ...Object.keys(lost).map((key): StepHazard => {
      const disk = key === "boot" ? "boot disk" : `disks.${key}`;
      return {
        kind: "delete disk",
        disk: key,
        reason: { path, text: `the old ${disk}, which goes with ${JSON.stringify(name)}` },
      };
    }),
  ]);
}

export function pruning(outdated: Outdated[]): Step[] {
  const snapshots = outdated.map(({ name }) => name);
  return stepIf(snapshots.length > 0, { do: "prune", snapshots, hazards: pruningHazards(outdated) });
}
