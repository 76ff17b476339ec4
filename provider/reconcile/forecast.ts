import { type ObservedVm, pathOf } from "../drivers/model";
import { isWithin, isWithinAny, overlaps } from "../schema/paths";
import { ALWAYS_LIVE_ARGUMENTS, POLICY_ARGUMENTS } from "../schema/vm";
import { type Difference, erasesDisk } from "./changes";
import { describeChange } from "./describe";
import type { Desired } from "./desired";
import { needsRestart, type Plan } from "./plan";
import { type Verb, VERBS } from "./wording";

export interface Viewpoint {
  isSecret: (path: string) => boolean;
  /** Whether the program says what it said last time, so that the VM is what has changed. */
  isDrift(path: string): boolean;
  /** The arguments that the preview doesn't know yet. */
  unknown: string[];
  /** What the resource calls the argument that decides power. */
  powerArgument: string;
}

/** What a reviewer needs to know about a plan, or nothing if the VM isn't touched. */
export function forecast(plan: Plan, desired: Desired, vm: ObservedVm, view: Viewpoint): string | undefined {
  const reason = ({ change }: Difference): string =>
    describeChange(change, view.isSecret) + (view.isDrift(pathOf(change)) ? " (drift)" : "");
  const reasons = (test: (difference: Difference) => boolean): string[] => plan.differences.filter(test).map(reason);
  const does = (name: string): boolean => plan.steps.some((step) => step.do === name);
  const undecided = atWorst(desired, view.unknown);
  const up = vm.power !== "stopped" && vm.power !== "crashed";
  const powerUnknown = view.unknown.includes(view.powerArgument);
  const powerReason = powerUnknown
    ? `${view.powerArgument} (not known yet)`
    : `${view.powerArgument} ${vm.power} -> ${plan.ends}${view.isDrift(view.powerArgument) ? " (drift)" : ""}`;

  const mayRestart = up && plan.ends === "running" && desired.restart === "allow";
  const planned = up && does("stop") && does("start");
  const forcing = [...(planned ? reasons(needsRestart) : []), ...(mayRestart ? undecided.restart : [])];
  const restart =
    forcing.length > 0 ? [`${forcing.join(", ")} ${forcing.length > 1 ? "need" : "needs"} the VM off`] : [];
  if (planned && forcing.length === 0) restart.push(desired.restartBecause ?? "it is already on its way down");

  const swapsBoot = ({ change }: Difference): boolean => "swap" in change && change.swap.part === "boot";
  const erased = plan.steps.flatMap((step) => (step.do === "discard" ? ["what an unfinished run had detached"] : []));
  const lines: Partial<Record<Verb, string[]>> = {
    "delete disk": [...reasons(({ change }) => erasesDisk(change)), ...undecided.erase, ...erased],
    reimage: [...reasons(swapsBoot), ...undecided.reimage],
    stop: (does("stop") && plan.ends === "stopped") || (powerUnknown && up) ? [powerReason] : [],
    restart,
    start:
      (!planned && (does("start") || does("resume")) && plan.ends === "running") || (powerUnknown && !up)
        ? [powerReason]
        : [],
  };
  const named = (each: Difference): boolean =>
    erasesDisk(each.change) || swapsBoot(each) || (planned && needsRestart(each)) || plan.deferred.includes(each);
  const rest = [
    ...reasons((each) => !named(each)),
    ...undecided.live,
    ...(mayRestart ? [] : undecided.restart.filter((each) => !undecided.reimage.includes(each))),
  ];
  const disrupts = [lines.stop, lines.restart, lines.start].some((each) => each?.length);
  if (!disrupts) lines["change live"] = rest;

  const sentences = VERBS.flatMap((verb) => (lines[verb]?.length ? [`will ${verb}: ${lines[verb].join(", ")}.`] : []));
  const notes = [
    ...(disrupts && rest.length > 0 ? [`With it: ${rest.join(", ")}.`] : []),
    ...(plan.deferred.length > 0 ? [`Waits for a restart: ${plan.deferred.map(reason).join(", ")}.`] : []),
  ];
  if (sentences.length === 0 && plan.differences.length > 0)
    sentences.push("will change live: nothing that the guest sees yet.");
  if (sentences.length === 0) return notes[0];
  return [sentences.join("\n"), ...notes, `Ends ${powerUnknown && up ? "stopped" : plan.ends}.`].join(" ");
}

function atWorst(desired: Desired, unknown: string[]): Record<"erase" | "reimage" | "restart" | "live", string[]> {
  const onChange = unknown.includes("cloudInit") ? "reimage" : desired.seed?.cloudInit.onChange;
  const seeds = (path: string): boolean => isWithin(path, "cloudInit") || /^nics\[\d+\]\.ipv/.test(path);
  const onVm = unknown.filter(
    (path) => !isWithinAny(path, [...POLICY_ARGUMENTS, "state"]) && (!seeds(path) || onChange !== "ignore"),
  );
  const mayErase = overlaps("deleteDisks", unknown) || (unknown.includes("disks") && desired.deleteDisks.length > 0);
  const say = (paths: string[]): string[] => paths.map((path) => `${path} (not known yet)`);
  return {
    erase: say(mayErase ? ["deleteDisks"] : []),
    reimage: say(onVm.filter((path) => isWithin(path, "source") || (seeds(path) && onChange === "reimage"))),
    restart: say(onVm.filter((path) => !isWithinAny(path, ALWAYS_LIVE_ARGUMENTS))),
    live: say(onVm.filter((path) => isWithinAny(path, ALWAYS_LIVE_ARGUMENTS))),
  };
}
