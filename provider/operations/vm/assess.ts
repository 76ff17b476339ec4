import { isDeepStrictEqual } from "node:util";
import { holdersOf } from "../../apply/create";
import { stillNeeded } from "../../apply/erase";
import type { Driver, VmDriver, VmRules } from "../../drivers/contract";
import type { ObservedVm } from "../../drivers/model";
import type { Forecast } from "../../plan/forecast/forecast";
import { takesDisk, withLosses } from "../../plan/forecast/losses";
import { withWhatIsAttached } from "../../plan/gone-back";
import { nameTaken } from "../../plan/new-vm";
import { desiredVm, sourceKey } from "../../plan/resources/vm";
import { type Assessment, planVm, type Subject } from "../../plan/resources/vm-plan";
import type { SeedMemo } from "../../plan/seed";
import type { VmMemory } from "../../record/memory";
import { isNew, mayHaveRun, type OwnerRecord } from "../../record/record";
import { refuseIfAny } from "../../schema/problem";
import type { VmSpec } from "../../schema/vm";
import { withManagedSettings } from "../common";
import type { Call, Prior } from "../kind";
import { withNodeChosen } from "./placement";
import {
  declaresSnapshots,
  lookAtSnapshots,
  namesInDisks,
  policyFor,
  validateSnapshots,
  withRestoreOver,
} from "./snapshots";
import { type Resolver, withSources } from "./sources";

export type PriorVm = Prior<VmSpec, VmMemory>;

export interface HeldVm extends Subject {
  prior?: PriorVm;
}

/** Looks up what a plan needs, and makes it. Without `vms`, all that is in the trash is taken to be needed still. */
export async function assess(
  call: Call<VmSpec>,
  subject: HeldVm,
  rules: VmRules,
  resolve: Resolver,
  vms?: VmDriver,
): Promise<Assessment & { vm: ObservedVm; seedMemo?: SeedMemo }> {
  const { prior } = subject;
  const vm = vms ? await withManagedSettings(vms, subject.vm, call.spec) : subject.vm;
  const needsSnapshots = declaresSnapshots(call) || subject.record.restoring;
  const snapshots = (needsSnapshots && (vms ? await lookAtSnapshots(vms, vm) : prior?.memory.snapshots)) || [];
  const record = withKnownContent(call, withWhatIsAttached(withRestoreOver(subject.record, vm, snapshots), vm));
  // A VM that is still being made needs all its arguments, but keeps a boot disk that may hold data.
  const ignored = call.hidden.ignoreChanges.filter(
    (path) => !isNew(record) || (path === "source" && mayHaveRun(record, vm)),
  );
  const { desired, seedMemo } = desiredVm(call, record, ignored, prior?.memory.seedMemo);
  const [resolved, keepLeftovers] = await Promise.all([
    withSources(desired, record, vm, resolve),
    vms ? stillNeeded(vms, vm, record.trash) : record.trash,
  ]);
  const mayMove = vms && (isNew(record) || !isDeepStrictEqual(prior?.spec.node, call.spec.node));
  const placed = mayMove ? await withNodeChosen(call, resolved, vm) : resolved;
  const planWith = (unlisted: string[]): Assessment => {
    const snapshot = declaresSnapshots(call) ? policyFor(call, { vm, record }, snapshots, unlisted) : undefined;
    const wanted = { ...placed, keepLeftovers, snapshot };
    return planVm(call, { vm, record, prior }, wanted, rules, call.session.clock.now());
  };
  const first = planWith([]);
  // Looking into each disk is slow, so it is left to the runs that have work to do.
  const maySnapshot = vms && declaresSnapshots(call) && first.plan.steps.length > 0;
  return { ...(maySnapshot ? planWith(await namesInDisks(vms, vm)) : first), vm, seedMemo };
}

/** Only for a source that is being replaced, so that a VM that nothing happens to needs no write. */
function withKnownContent({ spec, session }: Call<VmSpec>, record: OwnerRecord): OwnerRecord {
  const { source } = record;
  const known = source && spec.source && sourceKey(spec.source) !== source.key && session.knownImages.get(source.key);
  return known ? { ...record, source: { ...source, content: { ...source.content, ...known } } } : record;
}

/** A run that was killed with the VM off must get as far as its start or its rollback, whatever a look-up would say. */
export function skipsLookUps({ vm, record }: Subject, { desired }: Assessment): boolean {
  return vm.power !== "running" && record.pendingUpdate !== undefined && desired.power !== "stopped";
}

/** Refuses what takes a look-up to know. */
export async function validateChanges(
  call: Call<VmSpec>,
  { vms }: Driver,
  { vm, prior }: Pick<HeldVm, "vm" | "prior">,
  { plan, forecast }: Assessment,
): Promise<void> {
  await validateSnapshots(call, vms, { vm, earlier: prior?.spec }, plan, forecast);
  const changes = plan.differences.map(({ change }) => change);
  // The record alone may not fit, either.
  if (changes.length === 0 && !plan.steps.some((step) => step.do === "writeRecord")) return;
  const problems = await vms.validate(vm, changes);
  for (const change of changes) {
    if (change.kind !== "setting" || change.key !== "name") continue;
    const holder = (await holdersOf(String(change.to), vms)).find(({ uuid }) => uuid !== vm.uuid);
    if (holder) problems.push({ path: "name", message: nameTaken(holder) });
  }
  refuseIfAny(problems);
}

/** The forecast, with what its erasures take with them. Without `vms`, the hypervisor is not asked. */
export async function withLossesOn(
  vms: VmDriver | undefined,
  { vm, desired, record, plan, forecast }: Assessment & { vm: ObservedVm },
): Promise<Forecast> {
  if (!takesDisk(forecast)) return forecast;
  const existing = desired.snapshot?.existing ?? (vms ? await lookAtSnapshots(vms, vm) : []);
  const pruned = plan.steps.flatMap((step) => (step.do === "prune" ? step.snapshots : []));
  const staying = existing.filter(({ name }) => !pruned.includes(name));
  // An earlier run may have got past the point where it shows that a snapshot has the disk.
  const isCertain = vms !== undefined && !record.pendingUpdate;
  return withLosses(forecast, { vm, record: plan.record, isCertain }, staying);
}
