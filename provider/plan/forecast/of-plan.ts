import { type Change, pathOf } from "../../drivers/model";
import type { Desired } from "../desired";
import { takesNewSource } from "../differences/swaps";
import { withoutImplied } from "../headroom";
import { seedArgument } from "../seed";
import { sourceNames } from "../sources";
import type { Plan } from "../steps";
import { describeChange } from "./describe";
import { because, type Forecast, type Hazard, type Reason } from "./forecast";
import { worstCase, worstSnapshots } from "./worst-case";

/** What turns a plan into words, beside the plan. */
export interface Viewpoint {
  isSecret: (path: string) => boolean;
  /** Whether the program says what it said last time, so that the VM is what has changed. */
  isDrift(path: string): boolean;
  /** The arguments that the preview doesn't know yet. */
  unknown: string[];
  /** What the resource calls the argument that decides power. */
  powerArgument: string;
}

/** What a reviewer needs to know about a plan, and about what the unknown arguments may add to it. */
export function forecastOf(plan: Plan, desired: Desired, view: Viewpoint): Forecast {
  const reasonFor = (change: Change): Reason =>
    change.kind === "reimage" && !takesNewSource(desired, plan.record)
      ? because(seedArgument(desired), `${seedArgument(desired)} changed with onChange "reimage"`)
      : because(
          pathOf(change),
          describeChange(change, view.isSecret, sourceNames(desired, plan.record)),
          view.isDrift(pathOf(change)),
        );
  const planned = plan.steps.flatMap(({ hazards = [] }) => hazards);
  const worst = worstCase(plan, desired, view);

  const hazards = planned.flatMap(({ kind, change, reason, disk }): Hazard[] => {
    if (change) return [{ kind, ...reasonFor(change), ...(kind === "restart" && { coldStart: true }) }];
    if (reason) return [{ kind, ...because(reason.path, reason.text), ...(disk && { disk }) }];
    const path = view.powerArgument;
    if (worst.hazards.some((each) => each.kind === kind && each.path === path)) return [];
    return [{ kind, ...because(path, `${path} ${plan.begins} -> ${plan.ends}`, view.isDrift(path)) }];
  });
  const harmless = plan.differences.filter(
    (each) => !plan.deferred.includes(each) && !planned.some(({ change }) => change === each.change),
  );
  const changes = [...harmless.map(({ change }) => reasonFor(change)), ...worst.changes];
  const waiting = plan.deferred.map(({ change }) => reasonFor(change));
  const isOnlyStaged = plan.differences.length > 0 && hazards.length + worst.hazards.length + changes.length === 0;
  const snapshots = worstSnapshots(plan, desired, view.unknown, [...hazards, ...worst.hazards]);
  const all = [...hazards, ...worst.hazards, ...snapshots.hazards];
  return {
    hazards: withoutImplied(all, desired),
    snapshot: snapshots.name,
    changes: isOnlyStaged ? [because("restart", "nothing that the guest sees yet")] : withoutImplied(changes, desired),
    waiting: withoutImplied(waiting, desired),
    ...(all.length + changes.length + plan.differences.length > 0 && { ends: worst.ends }),
  };
}
