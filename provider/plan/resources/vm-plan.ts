import { isDeepStrictEqual } from "node:util";
import type { VmRules } from "../../drivers/contract";
import type { Change, ObservedVm } from "../../drivers/model";
import type { VmMemory } from "../../record/memory";
import { isNew, mayHaveRun, type OwnerRecord } from "../../record/record";
import { isWithinAny } from "../../schema/paths";
import { type Problem, refuseIfAny } from "../../schema/problem";
import type { VmSpec } from "../../schema/vm";
import { addressesOf } from "../addresses";
import { type Desired, desiredHardware, type GivenAddresses } from "../desired";
import { nicsAsAttached } from "../differences/nics";
import { SOURCE_DENIED, swapTargets } from "../differences/swaps";
import { protectionProblems } from "../erasure";
import type { Forecast } from "../forecast/forecast";
import { droppedByStop } from "../forecast/losses";
import { forecastOf } from "../forecast/of-plan";
import { headroomAdvice, withHeadroom, withoutImplied } from "../headroom";
import { withInitialSettings } from "../new-vm";
import { withEarlierSwapsAccepted, withReimageAsFound } from "../pending-update";
import { withStopAccepted } from "../power";
import { declaredSource } from "../sources";
import type { Plan } from "../steps";
import { planUpdate } from "../update";
import { type Declaration, viewpoint } from "./declaration";
import { powerOf, stamped } from "./vm";
import { ineffectiveEdits } from "./vm-edits";

/** A VM with its record, and what state holds about it. */
export interface Subject {
  vm: ObservedVm;
  record: OwnerRecord;
  prior?: { spec: VmSpec; memory: VmMemory };
}

export interface Assessment {
  desired: Desired;
  record: OwnerRecord;
  plan: Plan;
  forecast: Forecast;
}

/** Plans for a `ClonedVm` as a preview and an update both do. It refuses what the arguments and the VM rule out. */
export function planVm(
  declaration: Declaration<VmSpec>,
  subject: Subject,
  wanted: Desired,
  rules: VmRules,
  now: number,
): Assessment {
  const { vm, prior } = subject;
  const declared = isNew(subject.record)
    ? withInitialSettings(wanted, declaration.name, rules)
    : structuredClone(wanted);
  const desired = withHeadroom(declared, vm, rules, prior?.spec);
  // A VM that HA has moved stays where it is, until the program names another node.
  if (prior && isDeepStrictEqual(prior.spec.node, declaration.spec.node) && !isNew(subject.record))
    delete desired.settings.node;

  // An adopted VM is taken to come from the declared source, so that only a later change of it reimages.
  const isAdopting = subject.record.adopted && !prior;
  const source = (isAdopting && declaredSource(desired)) || subject.record.source;
  const nics = nicsAsAttached(desired, subject.record, vm.stored);
  const current = { ...stamped(declaration, subject.record), source, nics, deleting: undefined };
  const record = [withReimageAsFound, withEarlierSwapsAccepted, withStopAccepted].reduce<OwnerRecord>(
    (each, update) => update({ desired, record: each, vm, rules }),
    current,
  );
  const autostart = autostartDefault(declaration, subject, desired, rules);
  if (autostart !== undefined) desired.settings.autostart = autostart;
  if (autostart === false) record.autostartWithdrawn = true;

  const plan = planUpdate({ desired, record, vm, rules }, { now });
  const foreseen: Desired = isAdopting ? { ...desired, onSourceChange: "ignore" } : desired;
  const forecast = forecastOf(plan, foreseen, viewpoint(declaration, prior?.spec));
  const notes = [...droppedByStop(forecast, vm, record), ...headroomAdvice(plan, desired, rules)];
  if (notes.length > 0) forecast.notes = notes;
  const { hazards = [] } = mayHaveRun(record, vm) ? forecast : {};
  refuseIfAny([
    ...(prior ? ineffectiveEdits(declaration.spec, prior.spec, vm, desired, plan) : []),
    ...withoutImplied(plan.problems, desired),
    ...protectionProblems(desired, plan, hazards),
    ...(hazards.some(({ path, unknown }) => unknown && path === "source") ? unknownSourceProblems(desired, plan) : []),
  ]);
  return { desired: { ...desired, keptAddresses: keptAddresses(subject, desired, record) }, record, plan, forecast };
}

/** A source that isn't known yet is taken to have other content. */
function unknownSourceProblems({ onSourceChange, restart }: Desired, { begins, ends }: Plan): Problem[] {
  if (onSourceChange === "deny")
    return [{ ...SOURCE_DENIED, message: SOURCE_DENIED.message.replace("has other", "may have other") }];
  if (restart !== "deny" || begins === "stopped" || ends === "stopped") return [];
  const remedy = 'Set it to "allow" or "defer", or run once with STEADYVM_RESTART=allow';
  return [
    { path: "restart", message: `is "deny", and the VM may have to restart for source (not known yet). ${remedy}` },
  ];
}

/** We turn `autostart` on for a VM that is meant to run. That default goes with its reason, and comes back with it. */
function autostartDefault(
  { spec }: Declaration<VmSpec>,
  { vm, record, prior }: Subject,
  desired: Desired,
  rules: VmRules,
): boolean | undefined {
  if (!prior || spec.autostart !== undefined || isWithinAny("autostart", desired.untouched)) return undefined;
  const wasMeantToRun = powerOf(prior.spec, record) === "running";
  if (desired.power === "running") return wasMeantToRun ? undefined : record.autostartWithdrawn;

  const wasOurs = !record.adopted && prior.spec.autostart === undefined;
  // An update that failed may have got as far as starting it, though its inputs don't count as applied.
  const hasRun = wasMeantToRun || (record.autostartWithdrawn && prior.memory.vm.power === "running");
  // A template that starts with its host would write to the base of every linked clone.
  const isOver = spec.template ? wasOurs || !prior.spec.template : wasOurs && desired.power === "stopped" && hasRun;
  const change: Change = { kind: "setting", key: "autostart", from: true, to: false };
  // An update that was cut short may have turned it off already, and would otherwise put it back.
  const wasOn = vm.stored.settings.autostart || record.autostartWithdrawn;
  return isOver && wasOn && rules.classify(change, vm, [change]).when !== "never" ? false : undefined;
}

/** A guest that gets no new seed keeps the addresses that it has, whatever the program says now. */
function keptAddresses({ prior }: Subject, desired: Desired, record: OwnerRecord): GivenAddresses[] | undefined {
  const isSeededAsDeclared = desired.seed?.digest === record.seed || swapTargets(desired, record).seed !== undefined;
  if (!prior || isSeededAsDeclared) return undefined;
  return prior.memory.addresses ?? addressesOf(desiredHardware({ nics: prior.spec.nics }, []));
}
