import { isDeepStrictEqual } from "node:util";
import type { VmRules } from "../../drivers/contract";
import { nameOf, type ObservedVm } from "../../drivers/model";
import { SteadyError } from "../../errors";
import type { PowerMemory } from "../../record/memory";
import { newRecord, type OwnerRecord } from "../../record/record";
import { recordOn } from "../../record/record-format";
import type { Properties } from "../../record/state";
import { UNKNOWN } from "../../schema/parse";
import { isPlainObject, overlaps } from "../../schema/paths";
import type { PowerStateSpec } from "../../schema/power-state";
import { type Desired, onlyPower } from "../desired";
import { because, type Forecast, notKnownYet, withHazard } from "../forecast/forecast";
import { forecastOf } from "../forecast/of-plan";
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

export function desiredPower(declaration: Declaration<PowerStateSpec>, prior?: EarlierPower): Desired {
  const { spec, unknown, hidden } = declaration;
  const due = prior && (overlaps("restartOn", unknown) || !isDeepStrictEqual(spec.restartOn, prior.memory.restartedOn));
  const unmanaged = overlaps("state", [...unknown, ...(prior ? hidden.ignoreChanges : [])]);
  const reason = overlaps("restartOn", unknown) ? "restartOn (not known yet) may change" : "restartOn has changed";
  return {
    ...onlyPower(unmanaged ? "unmanaged" : spec.state, spec),
    restart: restartPolicyFor(declaration),
    restartBecause: due ? reason : undefined,
  };
}

export function borrowedRecord({ owner }: Declaration<PowerStateSpec>): OwnerRecord {
  return { ...newRecord(owner), creation: "finished" };
}

export function diffPower(
  declaration: Declaration<PowerStateSpec>,
  vm: ObservedVm,
  rules: VmRules,
  now: number,
  prior?: EarlierPower,
): Diff {
  // A linked ClonedVm may give up its say in this very run. The program's side checks that pair instead.
  if ("name" in declaration.spec.vm) refuseRival(vm);
  const desired = desiredPower(declaration, prior);
  const planned = planUpdate({ desired, record: borrowedRecord(declaration), vm, rules }, { now, borrowed: true });
  refuseDenied(desired, vm);
  return {
    changes:
      planned.steps.length > 0 ||
      desired.restartBecause !== undefined ||
      powerStateOf(vm) !== prior?.outputs.powerState,
    forecast: forecastOf(planned, desired, viewpoint(declaration, prior?.spec, "", "state")),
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
