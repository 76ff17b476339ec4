import { isDeepStrictEqual } from "node:util";
import { type Disk, type Leftover, volumeOf } from "../drivers/model";
import { asJson, isWithin } from "../schema/paths";
import type { Problem } from "../schema/problem";
import type { Desired, Situation } from "./desired";
import { detachedDisks } from "./detached";
import { findProvenDisk, isBack, unkeyedDisks } from "./differences/disk-identity";
import { swapTargets } from "./differences/swaps";
import type { Hazard } from "./forecast/forecast";
import { type Outdated, outdatedSnapshots, pruning } from "./snapshots";
import { type Plan, type Progress, type Step, type StepHazard, stepIf } from "./steps";

// The one place that decides what an update or a deletion erases. It takes three proofs:
//
// 1. It is ours. Only what the record names gets into its trash, or goes with the VM. A snapshot carries its own proof.
// 2. Nothing else needs it. `apply/erase.ts` asks the hypervisor just before, and what is needed stays in the trash.
//    A deletion asks before its first step, and is refused.
// 3. The preview said so, as a hazard, and the resource is not protected.

function leftEarlier(leftovers: Leftover[]): StepHazard {
  const nameOf = (each: Leftover): string | undefined =>
    "disk" in each ? each.disk.volume : each.swap.undone && "the new boot disk of a reimage that was undone";
  const volumes = leftovers.flatMap((each) => nameOf(each) ?? []).join(", ");
  const text = `what an earlier run had detached${volumes && `: ${volumes}`}`;
  const disk = leftovers.every((each) => "swap" in each) ? "boot" : undefined;
  return { kind: "delete disk", reason: { path: "disks", text }, disk };
}

function holdsData(leftover: Leftover): boolean {
  return "disk" in leftover || leftover.swap.part === "boot";
}

export function isAmong(leftover: Leftover, others: Leftover[] = []): boolean {
  return others.some((other) => isDeepStrictEqual(asJson(other), asJson(leftover)));
}

/** A replaced boot disk that someone has attached again is struck off the trash, and stays. */
function isReattached({ vm }: Situation, leftover: Leftover): boolean {
  const isReplaced = "swap" in leftover && leftover.swap.accepted;
  return Boolean(isReplaced) && vm.stored.disks.some(({ volume }) => volume && volume === volumeOf(leftover));
}

/** What an unfinished update has detached is not in the trash yet, so nobody has asked what needs it. */
function isInSnapshot({ desired, record }: Situation, leftover: Leftover): boolean {
  const isHeld = desired.snapshot?.existing.some(({ volumes }) => volumes.includes(volumeOf(leftover) ?? ""));
  return Boolean(isHeld) && !isAmong(leftover, record.trash);
}

function mayErase({ desired: { protect }, vm }: Situation, leftover: Leftover): boolean {
  // A disk that is back stays in the trash, which is the only proof that it goes with the VM.
  if (vm.stored.disks.some((disk) => isBack(leftover, disk))) return false;
  return !(protect && holdsData(leftover));
}

function mayFree({ lost }: Outdated, leftover: Leftover): boolean {
  if (!holdsData(leftover)) return true;
  // The record doesn't name the disk that an undone reimage had made.
  if ("swap" in leftover && leftover.swap.undone) return "boot" in lost;
  return Object.values(lost).includes(volumeOf(leftover) ?? "");
}

/**
 * The last steps of an update: its outdated snapshots go, and then its leftovers. `leftovers` are those that exist
 * already: the plan's other steps name the rest.
 */
export function tidying(
  situation: Situation,
  leftovers: Leftover[] = [],
  { done }: Progress,
  takesSnapshot = false,
): Step[] {
  const outdated = outdatedSnapshots(situation, takesSnapshot);
  const mayBeFreed = (leftover: Leftover): boolean => outdated.some((snapshot) => mayFree(snapshot, leftover));
  const unneeded = leftovers.filter((leftover) => !isAmong(leftover, situation.desired.keepLeftovers));
  const due = leftovers.filter((each) => mayErase(situation, each) && (unneeded.includes(each) || mayBeFreed(each)));
  const stays = (each: Leftover): boolean => isReattached(situation, each) || isInSnapshot(situation, each);
  const withData = due.filter((each) => holdsData(each) && unneeded.includes(each) && !stays(each));
  const hazards = withData.length > 0 ? [leftEarlier(withData)] : [];
  const steps = [...pruning(outdated), ...stepIf(due.length > 0, { do: "erase", leftovers: due, hazards })];
  return steps.filter((step) => !done?.has(step.do));
}

/** The trash, and what the unfinished update has detached and will leave there. */
export function leftoversSoFar(situation: Situation): Leftover[] {
  const { desired, record } = situation;
  const { trash = [], pendingUpdate } = record;
  const targets = swapTargets(desired, record);
  const replaced = (pendingUpdate?.swaps ?? []).filter(({ done, part, target }) => done && target === targets[part]);
  return [...trash, ...detachedDisks(situation), ...replaced.map((swap) => ({ swap }))];
}

/** What a deletion erases. A disk that someone else attached is never among it. */
export function erasedWithVm(situation: Omit<Situation, "rules">): { disks: Disk[]; leftovers: Leftover[] } {
  const { vm, record } = situation;
  const { trash = [], cutLoose = [], pendingUpdate } = record;
  const keys = Object.keys(record.disks).filter((key) => !record.disks[key]?.device);
  const keyed = keys.flatMap((key) => findProvenDisk(vm.stored, record, key) ?? []);
  const cloned = record.adopted ? [] : unkeyedDisks(situation);
  const isOwn = (disk: Disk): boolean =>
    keyed.includes(disk) || cloned.includes(disk) || trash.some((leftover) => isBack(leftover, disk));
  const swaps = (pendingUpdate?.swaps ?? []).map((swap) => ({ swap }));
  return {
    disks: vm.stored.disks.filter(isOwn),
    leftovers: [...trash, ...cutLoose, ...detachedDisks(situation), ...swaps],
  };
}

/** Pulumi's `protect` refuses whatever would erase a disk, and whatever may. */
export function protectionProblems({ protect }: Desired, plan: Plan, hazards: Hazard[]): Problem[] {
  // A run that was killed in the middle of a reimage has left the VM off. Its old disk may come back.
  const onlyRestores = plan.begins === "stopped" && !plan.differences.some(({ change }) => change.kind === "reimage");
  const erasures = hazards.filter(
    ({ kind, unknown }) => protect && (kind === "delete disk" || (kind === "reimage" && (unknown || !onlyRestores))),
  );
  return erasures.map(({ path, unknown }) => ({
    path,
    message: `${unknown ? "is not known yet, and may erase" : "would erase"} a disk of a VM that has Pulumi's protect option. ${remedyFor(path)}`,
  }));
}

function remedyFor(path: string): string {
  const keep = isWithin(path, "source") ? 'Set onSourceChange to "ignore" to keep the boot disk' : "Put it back";
  return `${keep}, or take protect off for this change`;
}
