import type { Driver, VmRules } from "../../drivers/contract";
import type { ObservedVm } from "../../drivers/model";
import { holdersOf, nameTaken, withInitialSettings } from "../../reconcile/create";
import type { Desired } from "../../reconcile/desired";
import { type Plan, plan } from "../../reconcile/plan";
import { isNew, type OwnerRecord } from "../../reconcile/record";
import type { SeedMemo } from "../../reconcile/seed";
import { refuseIfAny } from "../../schema/problem";
import type { VmSpec } from "../../schema/vm";
import type { Call, Prior } from "../kind";
import { desire, powerOf, type Resolver, withSources } from "./desire";
import { ineffectiveEdits } from "./edits";

export interface VmMemory {
  cluster: string;
  /** As last seen, record included: what an offline preview plans against, and what restores a wiped record. */
  vm: ObservedVm;
  seedMemo?: SeedMemo;
}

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

/** The record, saying what the program says now about who the VM belongs to. */
export function stamped(call: Call<VmSpec>, record: OwnerRecord): OwnerRecord {
  const { spec, session, hidden, owner, unknown } = call;
  const power = powerOf(spec, record);
  const group =
    spec.restartGroup && power === "running" ? session.group(spec.restartGroup.name, hidden.urn).id : undefined;
  return unknown.includes("power")
    ? { ...record, owner }
    : { ...record, owner, managesPower: power !== "unmanaged", group };
}

/** Plans for a VM as a preview and an update both do. It refuses what the arguments and the VM alone rule out. */
export async function assess(
  call: Call<VmSpec>,
  { vm, record, prior }: Subject,
  rules: VmRules,
  resolve: Resolver,
): Promise<Assessment> {
  const ignored = isNew(record) ? [] : call.hidden.ignoreChanges;
  const wanted = desire(call, record, ignored, prior?.memory.seedMemo);
  let desired = await withSources(wanted.desired, record, vm, resolve);
  if (isNew(record)) desired = withInitialSettings(desired, call.name, rules);
  // A VM that HA has moved stays where it is, until the program names another node.
  if (prior && prior.spec.node === call.spec.node && !isNew(record)) delete desired.settings.node;

  const { key, resolved } = desired.source ?? {};
  // An adopted VM is taken to come from the declared source, so that only a later change of it reimages.
  const source = record.adopted && !prior && key && resolved ? { key, id: resolved.id } : record.source;
  const current = { ...stamped(call, record), source, deleting: undefined };
  const planned = plan({ desired, record: current, vm, rules }, call.session.clock.now());
  const history = prior ? ineffectiveEdits(call.spec, prior.spec, vm, desired, planned) : [];
  refuseIfAny([...history, ...planned.problems]);
  return { desired, record: current, plan: planned, seedMemo: wanted.seedMemo };
}

/** Refuses what takes a look-up to know. */
export async function vetChanges({ vms }: Driver, vm: ObservedVm, { differences }: Plan): Promise<void> {
  const changes = differences.map(({ change }) => change);
  if (changes.length === 0) return;
  const problems = await vms.vet(vm, changes);
  for (const change of changes) {
    if (change.kind !== "setting" || change.key !== "name") continue;
    const holder = (await holdersOf(String(change.to), vms)).find(({ uuid }) => uuid !== vm.uuid);
    if (holder) problems.push({ path: "name", message: nameTaken(holder) });
  }
  refuseIfAny(problems);
}
