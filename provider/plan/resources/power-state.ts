import { isDeepStrictEqual } from "node:util";
import { nameOf, type ObservedVm } from "../../drivers/model";
import { SteadyError } from "../../errors";
import { slowDigest } from "../../record/digest";
import type { PowerMemory } from "../../record/memory";
import { newPendingUpdate, newRecord, type OwnerRecord, type PendingUpdate } from "../../record/record";
import { powerNoteOn, recordOn } from "../../record/record-format";
import type { Properties } from "../../record/state";
import { UNKNOWN } from "../../schema/parse";
import { isPlainObject, overlaps } from "../../schema/paths";
import type { PowerStateSpec } from "../../schema/power-state";
import { type Desired, onlyPower, type Situation } from "../desired";
import { because, type Forecast, notKnownYet, withHazard } from "../forecast/forecast";
import { forecastOf } from "../forecast/of-plan";
import type { Plan } from "../steps";
import { planUpdate } from "../update";
import { type Declaration, type Diff, replacement, restartPolicyFor, viewpoint } from "./declaration";

/** What state holds about a `PowerState`. */
interface EarlierPower {
  spec: PowerStateSpec;
  memory: PowerMemory;
  outputs: Properties;
}

export function refuseRival(vm: ObservedVm): void {
  if (!recordOn(vm)?.managesPower) return;
  const rival = `a ClonedVm decides the power of ${JSON.stringify(nameOf(vm))}, and the two would fight`;
  throw new SteadyError("refused", `vm: ${rival}. Give that one power: "unmanaged".`);
}

/** `isMet` says that this run has started the VM since the new `restartOn` was known. */
export function desiredPower(
  declaration: Declaration<PowerStateSpec>,
  vm: ObservedVm,
  prior?: EarlierPower,
  isMet = false,
): Desired {
  const { spec, unknown, hidden, owner } = declaration;
  const unmanaged = overlaps("state", [...unknown, ...(prior ? hidden.ignoreChanges : [])]);
  const desired = { ...onlyPower(unmanaged ? "unmanaged" : spec.state, spec), restart: restartPolicyFor(declaration) };
  if (prior && overlaps("restartOn", unknown))
    return { ...desired, restartBecause: "restartOn (not known yet) may change" };
  if (!prior || isMet || isDeepStrictEqual(spec.restartOn, prior.memory.restartedOn)) return desired;

  const restartFor = slowDigest(JSON.stringify([spec.restartOn]), owner);
  const hasRestarted = powerNoteOn(vm)?.restartedFor === restartFor;
  return hasRestarted ? desired : { ...desired, restartBecause: "restartOn has changed", restartFor };
}

export function borrowedRecord({ owner }: Declaration<PowerStateSpec>): OwnerRecord {
  return { ...newRecord(owner), creation: "finished" };
}

/** The record to plan with. It goes on from the power note that an unfinished run has left. */
export function resumedRecord(
  declaration: Declaration<PowerStateSpec>,
  vm: ObservedVm,
  { power }: Desired,
): OwnerRecord {
  const note = powerNoteOn(vm);
  const { stoppingUntil, stoppingBoot } = note ?? {};
  const pendingUpdate: PendingUpdate = {
    ...newPendingUpdate(note ? "running" : "stopped"),
    stoppingUntil,
    stoppingBoot,
    // Nothing remembers that an earlier run started it and gave up waiting, so readiness is confirmed each time.
    awaitsReady: power === "running" || undefined,
  };
  return { ...borrowedRecord(declaration), pendingUpdate };
}

export function planPowerState(
  declaration: Declaration<PowerStateSpec>,
  { vm, desired, rules }: Omit<Situation, "record">,
  now: number,
): Plan {
  // A linked ClonedVm may give up its say in this very run. The program's side checks that pair instead.
  if ("name" in declaration.spec.vm) refuseRival(vm);
  refuseDenied(desired, vm);
  const record = powerNoteOn(vm) ? resumedRecord(declaration, vm, desired) : borrowedRecord(declaration);
  return planUpdate({ desired, record, vm, rules }, { now, borrowed: true });
}

export function diffPower(
  declaration: Declaration<PowerStateSpec>,
  { vm, desired }: Pick<Situation, "vm" | "desired">,
  plan: Plan,
  prior?: EarlierPower,
): Diff {
  const isRestartDue = prior && !isDeepStrictEqual(declaration.spec.restartOn, prior.memory.restartedOn);
  return {
    changes: plan.steps.length > 0 || Boolean(isRestartDue) || powerStateOf(vm) !== prior?.outputs.powerState,
    forecast: forecastOf(plan, desired, viewpoint(declaration, prior?.spec, "", "state")),
  };
}

export function refuseDenied({ restart, restartBecause, power }: Desired, vm: ObservedVm): void {
  if (restart !== "deny" || !restartBecause || power === "stopped" || vm.power !== "running") return;
  throw new SteadyError("refused", `STEADYVM_RESTART is "deny", and ${restartBecause}. The VM is running, untouched.`);
}

/** A `PowerState` that stops its VM when it is deleted does so too when it moves on to another VM. */
export function diffOtherVm(left: ObservedVm | undefined): Diff {
  const stops = left && left.power !== "stopped" && !recordOn(left)?.managesPower;
  const cause = left && because("vm", `${JSON.stringify(nameOf(left))}, the earlier vm, since onDelete is "stop"`);
  return replacement(because("vm", "vm is another VM now"), true, stops && cause ? withHazard("stop", cause) : {});
}

export function powerStateOf({ power }: ObservedVm): string {
  return power === "saved" ? "stopped" : power;
}

/** `state` is as typed. One that isn't known yet is taken to be "stopped". */
export function unseenVm({ state }: { state?: unknown }): Forecast {
  const ends = /^\s*running\s*$/i.test(typeof state === "string" ? state : "running") ? "running" : "stopped";
  return withHazard(ends === "running" ? "start" : "stop", notKnownYet("vm"), { ends });
}

/** A `ClonedVm` with no id yet is being made, so starting it disturbs nobody. */
export function unseenNewPowerState(typed: Properties): Forecast {
  const forecast = unseenVm(typed);
  return isPlainObject(typed.vm) && typed.vm.vm === UNKNOWN && forecast.ends === "running" ? {} : forecast;
}
