import type { Driver, VmRules } from "../../drivers/contract";
import { nameOf, type ObservedVm } from "../../drivers/model";
import { findDisk } from "../../reconcile/changes/disks";
import { holdersOf, nameTaken, withInitialSettings } from "../../reconcile/create";
import type { Desired } from "../../reconcile/desired";
import { type Plan, plan } from "../../reconcile/plan";
import { isNew, type OwnerRecord } from "../../reconcile/record";
import type { SeedMemo } from "../../reconcile/seed";
import { isWithinAny } from "../../spec/paths";
import { type Problem, refuseIfAny } from "../../spec/problem";
import { formatSize } from "../../spec/scalars";
import type { VmSpec } from "../../spec/vm";
import type { Call, Prior } from "../kind";
import { desire, type Resolver, withSources } from "./desire";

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
  const power = spec.template ? "stopped" : (spec.power ?? "running");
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
  const history = prior && !isNew(record) ? againstLastApplied(call.spec, prior.spec, vm, planned) : [];
  refuseIfAny([...history, ...planned.problems].filter(({ path }) => !isWithinAny(path, desired.untouched)));
  return { desired, record: current, plan: planned, seedMemo: wanted.seedMemo };
}

function againstLastApplied(spec: VmSpec, last: VmSpec, vm: ObservedVm, { record, differences }: Plan): Problem[] {
  const reimages = differences.some(({ change }) => change.kind === "reimage");
  const problems = Object.entries(spec.disks ?? {}).flatMap(([key, { size }]): Problem[] => {
    const before = Math.min(last.disks?.[key]?.size ?? 0, findDisk(vm.stored, record, key)?.size ?? 0);
    if (!size || size >= before || (key === "boot" && reimages)) return [];
    const message = `${formatSize(size)} is less than its ${formatSize(before)}, and a disk can't shrink. Put the size back`;
    return [{ path: `disks.${key}.size`, message }];
  });

  const boot = findDisk(vm.stored, record, "boot");
  const mode = boot?.linked === undefined ? last.clone : boot.linked ? "linked" : "full";
  if (spec.clone && spec.clone !== last.clone && spec.clone !== mode && !reimages) {
    problems.push({
      path: "clone",
      message: "is decided when the boot disk is made. Put it back, or change it together with source",
    });
  }
  if (
    spec.storage &&
    spec.storage !== last.storage &&
    boot?.settings.storage !== spec.storage &&
    !reimages &&
    !spec.disks?.boot?.storage
  ) {
    const remedy = "Put it back, or pin the existing disks with disks.boot.storage and the like";
    problems.push({ path: "storage", message: `says where disks are made, and doesn't move them. ${remedy}` });
  }
  if (spec.adopt && spec.adopt !== last.adopt && ![vm.uuid, vm.vmId, nameOf(vm)].includes(spec.adopt)) {
    problems.push({
      path: "adopt",
      message: "names another VM than this resource holds. Declare a new resource for that one",
    });
  }
  return problems;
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
