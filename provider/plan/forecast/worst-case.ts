import { isWithin, isWithinAny, overlaps } from "../../schema/paths";
import { ALWAYS_LIVE_ARGUMENTS, POLICY_ARGUMENTS } from "../../schema/vm";
import type { Desired } from "../desired";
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
  const onChange = unknown.includes("cloudInit") ? "reimage" : desired.seed?.cloudInit.onChange;
  const onVm = unknown.filter(
    (path) => !isWithinAny(path, [...POLICY_ARGUMENTS, powerArgument]) && (!isInSeed(path) || onChange !== "ignore"),
  );
  const reimaging = onVm.filter((path) => isWithin(path, "source") || (isInSeed(path) && onChange === "reimage"));
  const erases = overlaps("deleteDisks", unknown) || (unknown.includes("disks") && desired.deleteDisks.length > 0);

  const isUp = plan.begins !== "stopped" && plan.begins !== "crashed";
  const mayRestart = isUp && plan.ends === "running" && desired.restart === "allow";
  const restarting = mayRestart ? onVm.filter((path) => !isWithinAny(path, ALWAYS_LIVE_ARGUMENTS)) : [];
  const powerIsOpen = unknown.includes(powerArgument);

  const hazards = (kind: HazardKind, paths: string[]): Hazard[] =>
    paths.map((path) => ({ kind, ...notKnownYet(path) }));
  return {
    hazards: [
      ...hazards("delete disk", erases ? ["deleteDisks"] : []),
      ...hazards("reimage", reimaging),
      ...hazards("restart", restarting).map((hazard) => ({ ...hazard, coldStart: true })),
      ...hazards(isUp ? "stop" : "start", powerIsOpen ? [powerArgument] : []),
    ],
    changes: onVm
      .filter((path) => !reimaging.includes(path) && !restarting.includes(path))
      .map((path) => notKnownYet(path)),
    ends: powerIsOpen && isUp ? "stopped" : plan.ends,
  };
}

function isInSeed(path: string): boolean {
  return isWithin(path, "cloudInit") || /^nics\[\d+\]\.ipv/.test(path);
}
