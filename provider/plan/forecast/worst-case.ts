import { isWithin, isWithinAny, overlaps } from "../../schema/paths";
import { ALWAYS_LIVE_ARGUMENTS, POLICY_ARGUMENTS } from "../../schema/vm";
import type { Desired } from "../desired";
import { affectsSeed, SEED_ARGUMENTS } from "../seed";
import type { HazardKind, Plan } from "../steps";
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
      (onChange !== "ignore" || !isOnlyInSeed(path)),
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

function isOnlyInSeed(path: string): boolean {
  return isWithinAny(path, SEED_ARGUMENTS) || /^nics\[\d+\]\.ipv/.test(path);
}
