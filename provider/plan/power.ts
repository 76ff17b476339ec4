import type { ObservedVm } from "../drivers/model";
import { isNew, type OwnerRecord, type PendingUpdate } from "../record/record";
import { DEFAULT_SHUTDOWN, type RestartPolicy } from "../schema/lifecycle";
import { MINUTE } from "../time";
import type { Situation } from "./desired";
import { type Difference, needsRestart } from "./differences";
import type { Progress } from "./steps";

/** What becomes of a VM's power. */
export interface PowerPlan {
  ends: "running" | "stopped";
  resumes: boolean;
  /** It has been asked to shut down already. */
  goingDown: boolean;
  stops: boolean;
  starts: boolean;
  /** Why it restarts, where no setting is the cause. */
  reason?: string;
  /** The differences that need a restart which `restart: "defer"` rules out, and those that `"deny"` rules out. */
  deferred: Difference[];
  denied: Difference[];
}

export function isOff({ power }: ObservedVm): boolean {
  return power === "stopped" || power === "saved" || power === "crashed";
}

/** The power state that a VM has, or is on its way to. */
export function powerFound(vm: ObservedVm): "running" | "stopped" {
  return isOff(vm) || vm.power === "stopping" ? "stopped" : "running";
}

/** A guest that was asked to shut down may still obey. */
function isGoingDown({ vm, record }: Situation, now: number): boolean {
  return vm.power === "stopping" || (!isOff(vm) && (record.pendingUpdate?.stoppingUntil ?? 0) > now);
}

/** What the record says of a guest that is asked now, and may be on its way down for a while. */
export function askedToStop({ desired, vm }: Situation, now: number): Partial<PendingUpdate> {
  const { timeout } = desired.lifecycle.shutdown ?? DEFAULT_SHUTDOWN;
  return { stoppingUntil: now + timeout + 5 * MINUTE, stoppingBoot: vm.boot, inService: undefined };
}

export const NOT_STOPPING: Partial<PendingUpdate> = { stoppingUntil: undefined, stoppingBoot: undefined };

/** Whether the guest is off, or has been since it was asked to shut down. */
export function hasGoneDown(vm: ObservedVm, { pendingUpdate }: OwnerRecord): boolean {
  const asked = pendingUpdate?.stoppingBoot;
  return vm.power === "stopped" || (asked !== undefined && vm.boot !== undefined && vm.boot !== asked);
}

/** An unfinished update owes no start to a VM whose power is unmanaged, and that someone else has stopped since. */
export function withStopAccepted({ desired, record, vm }: Situation): OwnerRecord {
  const { pendingUpdate } = record;
  if (desired.power !== "unmanaged" || !pendingUpdate?.inService || powerFound(vm) === "running") return record;
  return {
    ...record,
    pendingUpdate: { ...pendingUpdate, power: "stopped", awaitsReady: undefined, inService: undefined },
  };
}

/** With its power unmanaged, a VM ends as it was found, unless an unfinished run still has to bring it back. */
function wantedPower({ desired, record, vm }: Situation): PowerPlan["ends"] {
  if (desired.power !== "unmanaged") return desired.power;
  return record.pendingUpdate?.awaitsReady ? "running" : powerFound(vm);
}

function restartRequest(
  { desired, record }: Situation,
  progress: Progress,
): { policy: RestartPolicy; reason?: string } {
  if (progress.startedDuringChange) return { policy: "allow", reason: "it was started during the change" };
  return {
    policy: isNew(record) ? "allow" : desired.restart,
    reason: progress.wasDown ? undefined : desired.restartBecause,
  };
}

/** Power is a comparison of wanted with observed, and never a memory of having stopped the VM. */
export function planPower(situation: Situation, possible: Difference[], progress: Progress): PowerPlan {
  const { desired, vm } = situation;
  const ends = wantedPower(situation);
  const { policy, reason } = restartRequest(situation, progress);
  const goingDown = isGoingDown(situation, progress.now);
  // Saved memory wakes with the old settings, so it counts as a guest that is up.
  const guestLivesOn = ends === "running" && !goingDown && (!isOff(vm) || vm.power === "saved");
  const forcing = guestLivesOn ? possible.filter(needsRestart) : [];

  const restarts = guestLivesOn && policy !== "defer" && (forcing.length > 0 || reason !== undefined);
  const mustGoOff = vm.power === "crashed" ? desired.power !== "unmanaged" : ends === "stopped" && !isOff(vm);
  const stops = restarts || goingDown || mustGoOff;
  return {
    ends,
    resumes: (vm.power === "paused" || vm.power === "saved") && (stops || desired.power === "running"),
    goingDown,
    stops,
    starts: ends === "running" && (stops || vm.power === "stopped"),
    reason,
    deferred: policy === "defer" ? forcing : [],
    denied: policy === "deny" ? forcing : [],
  };
}
