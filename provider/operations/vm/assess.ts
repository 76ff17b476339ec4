import { holdersOf } from "../../apply/create";
import type { Driver, VmRules } from "../../drivers/contract";
import type { ObservedVm } from "../../drivers/model";
import type { Desired } from "../../plan/desired";
import { nameTaken, withInitialSettings } from "../../plan/new-vm";
import { desiredVm, stamped } from "../../plan/resources/vm";
import { ineffectiveEdits } from "../../plan/resources/vm-edits";
import type { SeedMemo } from "../../plan/seed";
import type { Plan } from "../../plan/steps";
import { planUpdate } from "../../plan/update";
import type { VmMemory } from "../../record/memory";
import { isNew, type OwnerRecord } from "../../record/record";
import { refuseIfAny } from "../../schema/problem";
import type { VmSpec } from "../../schema/vm";
import type { Call, Prior } from "../kind";
import { type Resolver, withSources } from "./sources";

export type PriorVm = Prior<VmSpec, VmMemory>;

export interface Assessment {
  desired: Desired;
  record: OwnerRecord;
  plan: Plan;
  seedMemo?: SeedMemo;
}

export interface Subject {
  vm: ObservedVm;
  record: OwnerRecord;
  prior?: PriorVm;
}

/** Plans for a VM as a preview and an update both do. It refuses what the arguments and the VM alone rule out. */
export async function assess(
  call: Call<VmSpec>,
  { vm, record, prior }: Subject,
  rules: VmRules,
  resolve: Resolver,
): Promise<Assessment> {
  const ignored = isNew(record) ? [] : call.hidden.ignoreChanges;
  const wanted = desiredVm(call, record, ignored, prior?.memory.seedMemo);
  let desired = await withSources(wanted.desired, record, vm, resolve);
  if (isNew(record)) desired = withInitialSettings(desired, call.name, rules);
  // A VM that HA has moved stays where it is, until the program names another node.
  if (prior && prior.spec.node === call.spec.node && !isNew(record)) delete desired.settings.node;

  const { key, resolved } = desired.source ?? {};
  // An adopted VM is taken to come from the declared source, so that only a later change of it reimages.
  const source = record.adopted && !prior && key && resolved ? { key, id: resolved.id } : record.source;
  const current = { ...stamped(call, record), source, deleting: undefined };
  const planned = planUpdate({ desired, record: current, vm, rules }, { now: call.session.clock.now() });
  const history = prior ? ineffectiveEdits(call.spec, prior.spec, vm, desired, planned) : [];
  refuseIfAny([...history, ...planned.problems]);
  return { desired, record: current, plan: planned, seedMemo: wanted.seedMemo };
}

/** Refuses what takes a look-up to know. */
export async function validateChanges({ vms }: Driver, vm: ObservedVm, { differences }: Plan): Promise<void> {
  const changes = differences.map(({ change }) => change);
  if (changes.length === 0) return;
  const problems = await vms.validate(vm, changes);
  for (const change of changes) {
    if (change.kind !== "setting" || change.key !== "name") continue;
    const holder = (await holdersOf(String(change.to), vms)).find(({ uuid }) => uuid !== vm.uuid);
    if (holder) problems.push({ path: "name", message: nameTaken(holder) });
  }
  refuseIfAny(problems);
}
