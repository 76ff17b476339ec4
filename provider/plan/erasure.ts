import { isDeepStrictEqual } from "node:util";
import { configsOf, type Leftover } from "../drivers/model";
import { asJson, isWithin } from "../schema/paths";
import type { Problem } from "../schema/problem";
import type { Desired, Situation } from "./desired";
import { findDisk } from "./differences/disk-identity";
import { swapTargets } from "./differences/swaps";
import type { Hazard } from "./forecast/forecast";
import { type Plan, type Progress, type Step, type StepHazard, stepIf } from "./steps";

// The one place that decides what an update erases. It takes three proofs:
//
// 1. It is ours. Only what the record names gets into its trash.
// 2. Nothing else needs it. `apply/erase.ts` asks the hypervisor just before, and what is needed stays in the trash.
// 3. The preview said so, as a hazard, and the resource is not protected.

const LEFT_EARLIER: StepHazard = {
  kind: "delete disk",
  reason: { path: "disks", text: "what an earlier run had detached" },
};

function holdsData(leftover: Leftover): boolean {
  return "disk" in leftover || leftover.swap.part === "boot";
}

export function isAmong(leftover: Leftover, others: Leftover[] = []): boolean {
  return others.some((other) => isDeepStrictEqual(asJson(other), asJson(leftover)));
}

function mayErase({ protect, keepLeftovers }: Desired, leftover: Leftover): boolean {
  return !(protect && holdsData(leftover)) && !isAmong(leftover, keepLeftovers);
}

/** The last step of an update. `leftovers` are those that exist already: the plan's other steps name the rest. */
export function erasing(desired: Desired, leftovers: Leftover[] = [], { done }: Progress): Step[] {
  const due = done?.has("erase") ? [] : leftovers.filter((leftover) => mayErase(desired, leftover));
  return stepIf(due.length > 0, { do: "erase", leftovers: due, hazards: due.some(holdsData) ? [LEFT_EARLIER] : [] });
}

/** The trash, and what the unfinished update has detached and will leave there. */
export function leftoversSoFar({ desired, record, vm }: Situation): Leftover[] {
  const { trash = [], pendingUpdate } = record;
  const detached = (pendingUpdate?.erasable ?? []).flatMap((key) => {
    const place = record.disks[key];
    const isGone = place && !(key in desired.disks) && !configsOf(vm).some((config) => findDisk(config, record, key));
    return isGone ? [{ disk: { ...place, size: 0, settings: {} } }] : [];
  });
  const targets = swapTargets(desired, record);
  const replaced = (pendingUpdate?.swaps ?? []).filter(({ done, part, target }) => done && target === targets[part]);
  return [...trash, ...detached, ...replaced.map((swap) => ({ swap }))];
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
