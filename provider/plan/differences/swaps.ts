import type { Seed } from "../../cloud-init/seed";
import { nameOf, type Part, type Swap, type SwapChange } from "../../drivers/model";
import { isNew, type OpenSwap, type OwnerRecord } from "../../record/record";
import type { Problem } from "../../schema/problem";
import type { Desired, Situation } from "../desired";
import { seedFor } from "../seed";
import { declaredSource, isSameSource } from "../sources";
import { doubtAbout, findDisk } from "./disk-identity";
import { smallerThanSource } from "./disks";
import { nicAfter } from "./nics";

/** Whether a reimage is for the source's sake, and not only for `cloudInit`. */
export function takesNewSource(desired: Desired, record: OwnerRecord): boolean {
  return hasNewSource(desired, record) && desired.onSourceChange !== "ignore";
}

function hasNewSource(desired: Desired, record: OwnerRecord): boolean {
  const declared = declaredSource(desired);
  return declared !== undefined && !isSameSource(declared, record.source);
}

/** What each part is to be swapped for, if anything. Two runs that want the same swap get the same text. */
export function swapTargets(desired: Desired, record: OwnerRecord): Partial<Record<Part, string>> {
  const { source, seed } = desired;
  const onChange = seed?.cloudInit.onChange;
  const newSeed = seed !== undefined && seed.digest !== record.seed;
  const reimage = takesNewSource(desired, record) || (newSeed && onChange === "reimage" && !isNew(record));
  const reseed = newSeed && (reimage || onChange === "rerun" || isNew(record));
  return {
    boot: reimage && source?.resolved ? `${source.resolved.id} ${seed?.digest ?? ""}` : undefined,
    seed: reseed ? seed.digest : undefined,
  };
}

/** Whether the VM still has the old part, so that the swap can be dropped with no restart. */
export function isUntouched({ vm }: Situation, swap: OpenSwap): boolean {
  if (swap.done) return false;
  if (swap.part === "seed") return vm.stored.seed === swap.previous;
  return swap.previous !== undefined && vm.stored.disks.some(({ volume }) => volume === swap.previous);
}

export function swapChanges(situation: Situation): { changes: SwapChange[]; problems: Problem[] } {
  const { desired, record, vm } = situation;
  const targets = swapTargets(desired, record);
  const changes: SwapChange[] = [];
  let { generation } = record;

  for (const part of ["boot", "seed"] as const) {
    const open = record.pendingUpdate?.swaps.find((swap) => swap.part === part);
    if (desired.keepSwaps?.some((swap) => swap.part === part)) continue;
    // A rollback undoes only the swaps of its own run.
    const mayHoldData = open?.done && !desired.bestEffort;
    if (open && open.target !== targets[part]) changes.push({ kind: "restore", swap: open, mayHoldData });
    if (!targets[part] || (open && (open.done || open.target !== targets[part]))) continue;

    const disk = part === "boot" ? findDisk(vm.stored, record, "boot") : undefined;
    const previous = part === "boot" ? disk?.volume : vm.stored.seed;
    const swap: Swap = open ?? { part, generation: ++generation, previous, disk };
    if (part === "seed") changes.push({ kind: "reseed", swap, seed: seedOn(situation, swap.generation) });
    else if (desired.source?.resolved) {
      const storage = (desired.disks.boot?.settings.storage as string | undefined) ?? desired.storage;
      changes.push({ kind: "reimage", swap, source: desired.source.resolved, clone: desired.clone, storage });
    }
  }
  const doubts = changes.some(({ kind }) => kind === "reimage") ? doubtAbout(situation, "boot", "source") : [];
  return { changes, problems: [...refusals(situation, targets), ...doubts] };
}

export const SOURCE_DENIED: Problem = {
  path: "source",
  message: 'has other content, and onSourceChange is "deny". Put it back, or set that to "ignore" or "reimage"',
};

const IGNITION_CHANGED: Problem = {
  path: "ignition",
  message:
    'runs only on a fresh disk. Give { json, onChange }, with "reimage" (a fresh boot disk) or "ignore" (the guest keeps what it has)',
};

/** Whether the program asks for the old source again, while the guest runs on a killed run's new one. */
function takesSourceBack({ record, vm }: Situation, targets: Partial<Record<Part, string>>): boolean {
  const swap = record.pendingUpdate?.swaps.find(({ part, done }) => part === "boot" && done);
  return (
    !targets.boot && vm.power === "running" && swap?.source !== undefined && !isSameSource(swap.source, record.source)
  );
}

function refusals(situation: Situation, targets: Partial<Record<Part, string>>): Problem[] {
  const { desired, record } = situation;
  const { seed, source, disks } = desired;
  const problems: Problem[] = [];
  if (desired.onSourceChange === "deny" && (hasNewSource(desired, record) || takesSourceBack(situation, targets)))
    problems.push(SOURCE_DENIED);
  if (seed && seed.digest !== record.seed && !targets.seed && !seed.cloudInit.onChange) {
    const choices = '"rerun" (one restart), "reimage" (a fresh boot disk) or "ignore" (the guest keeps what it has)';
    const message = `a guest reads this and its static addresses only at its first boot. Set cloudInit.onChange to ${choices}`;
    problems.push(seed.cloudInit.ignition ? IGNITION_CHANGED : { path: "cloudInit", message });
  }
  if (
    (targets.boot || isNew(record)) &&
    source?.resolved &&
    disks.boot?.size &&
    disks.boot.size < source.resolved.size
  ) {
    problems.push(smallerThanSource("boot", disks.boot.size, source.resolved.size));
  }
  return problems;
}

function seedOn(situation: Situation, generation: number): Seed {
  const { desired, record, vm } = situation;
  const macIn = (slot: number): string | undefined => nicAfter(situation, vm.stored, slot)?.mac;
  return seedFor(desired, { ...record, generation }, String(desired.settings.name ?? nameOf(vm)), macIn);
}
