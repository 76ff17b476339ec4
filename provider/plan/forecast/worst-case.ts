import { snapshotName } from "../../record/snapshot-record";
import { isWithin, isWithinAny, overlaps } from "../../schema/paths";
import { ALWAYS_LIVE_ARGUMENTS, POLICY_ARGUMENTS } from "../../schema/vm";
import type { Desired } from "../desired";
import { swapTargets } from "../differences/swaps";
import { affectsSeed, SEED_ARGUMENTS } from "../seed";
import { outdatedSnapshots, pruningHazards } from "../snapshots";
import { hasStep, type HazardKind, type Plan } from "../steps";
import { type Hazard, notKnownYet, type Reason } from "./forecast";
import type { Viewpoint } from "./of-plan";

/** What the arguments that a preview doesn't know yet may do to a VM. */
export function worstCase(
  plan: Plan,
  desired: Desired,
  view: Viewpoint,
): { hazards: Hazard[]; changes: Reason[]; ends: Plan["ends"] } {
  const { unknown, powerArgument } = view;
  const onChange = SEED_ARGUMENTS.some((name) => overlaps(`${name}.onChange`, unknown))
    ? "reimage"
    : desired.onSeedChange;
  const hasNewSeed = desired.seed && desired.seed.digest !== plan.record.seed;
  const sourceMatters = desired.onSourceChange !== "ignore" || (hasNewSeed && onChange === "reimage");
  // A fresh boot disk always gets the declared seed.
  const seedMatters = onChange !== "ignore" || plan.differences.some(({ change }) => change.kind === "reimage");
  // A source fills a disk once, when it is made.
  const filled = Object.entries(plan.record.disks).flatMap(([key, { id }]) =>
    id && !plan.differences.some(({ change }) => change.kind === "disk" && change.key === key && !change.from)
      ? `disks.${key}.source`
      : [],
  );
  const onVm = unknown.filter(
    (path) =>
      !isWithinAny(path, [...POLICY_ARGUMENTS, powerArgument]) &&
      (sourceMatters || !isWithin(path, "source")) &&
      !filled.includes(path) &&
      (seedMatters || !isOnlyInSeed(path)),
  );
  const reimaging = onVm.filter((path) => isWithin(path, "source") || (affectsSeed(path) && onChange === "reimage"));
  const erases = overlaps("deleteDisks", unknown) || (unknown.includes("disks") && desired.deleteDisks.length > 0);

  const isUp = plan.begins !== "stopped" && plan.begins !== "crashed";
  const mayRestart = isUp && plan.ends === "running" && desired.restart === "allow";
  // Not every disk can be taken from a running guest.
  const mayDropDisk =
    overlaps("deleteDisks", unknown) &&
    Object.keys(plan.record.disks).some((key) => key !== "boot" && !(key in desired.disks));
  const maybeCold = [
    ...onVm.filter((path) => !isWithinAny(path, ALWAYS_LIVE_ARGUMENTS)),
    ...(mayDropDisk ? ["deleteDisks"] : []),
  ];
  const restarting = mayRestart ? maybeCold : [];
  const powerIsOpen = unknown.filter((path) => path === powerArgument || (path === "template" && isUp));

  const hazards = (kind: HazardKind, paths: string[]): Hazard[] =>
    paths.map((path) => ({ kind, ...notKnownYet(path) }));
  return {
    hazards: [
      ...hazards("delete disk", erases ? ["deleteDisks"] : []),
      ...hazards("reimage", reimaging),
      ...hazards("restart", restarting).map((hazard) => ({ ...hazard, coldStart: true })),
      ...hazards(isUp ? "stop" : "start", powerIsOpen),
    ],
    changes: onVm
      .filter((path) => !reimaging.includes(path) && !restarting.includes(path))
      .map((path) => notKnownYet(path)),
    ends: powerIsOpen.length > 0 && isUp ? "stopped" : plan.ends,
  };
}

/** The snapshot that the update takes or may take, and the older ones that unknown arguments may then cost. */
export function worstSnapshots(
  plan: Plan,
  desired: Desired,
  unknown: string[],
  hazards: Hazard[],
): { name?: string; hazards: Hazard[] } {
  const policy = desired.snapshot;
  if (!policy) return { hazards: [] };
  const isOpen = overlaps("snapshot", unknown);
  const before = overlaps("snapshot.before", unknown) ? "restart" : policy.before;
  const causes: HazardKind[] = ["reimage", "delete disk", ...(before === "restart" ? ["restart" as const] : [])];
  const isPlanned = hasStep(plan, "snapshot");
  // A half-made swap for another source is undone first, so the plan doesn't have the reimage that follows.
  const reimagesNext =
    swapTargets(desired, plan.record).boot !== undefined &&
    plan.differences.some(({ change }) => change.kind === "restore");
  const takesOne =
    isPlanned || reimagesNext || hazards.some((each) => (each.unknown ?? isOpen) && causes.includes(each.kind));

  const keep = overlaps("snapshot.keep", unknown) ? 1 : policy.keep;
  const atWorst = { desired: { ...desired, snapshot: { ...policy, keep } }, record: plan.record };
  const planned = plan.steps.flatMap((step) => (step.do === "prune" ? step.snapshots : []));
  const further = outdatedSnapshots(atWorst, takesOne).filter(({ name }) => !planned.includes(name));
  return {
    name: takesOne ? snapshotName(policy.next) : undefined,
    hazards: (isOpen || (takesOne && !isPlanned) ? pruningHazards(further) : []).map(({ kind, reason }) => ({
      kind,
      path: reason?.path ?? "",
      detail: `${reason?.text} (not known yet)`,
      unknown: true,
    })),
  };
}

function isOnlyInSeed(path: string): boolean {
  return isWithinAny(path, SEED_ARGUMENTS) || /^nics\[\d+\]\.ipv/.test(path);
}
