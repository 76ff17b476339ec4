// What a plan has to know of a VM's snapshots.
import { snapshotsOf } from "../../apply/snapshots";
import type { VmDriver } from "../../drivers/contract";
import type { ObservedVm } from "../../drivers/model";
import type { SnapshotRequest } from "../../drivers/snapshot-contract";
import { SteadyError } from "../../errors";
import type { SnapshotPolicy } from "../../plan/desired";
import type { Forecast } from "../../plan/forecast/forecast";
import type { Plan } from "../../plan/steps";
import type { KnownSnapshot } from "../../record/memory";
import type { OwnerRecord } from "../../record/record";
import { knownSnapshots, nameApartFor, nextSnapshotNumber } from "../../record/snapshot-record";
import { overlaps } from "../../schema/paths";
import { refuseIfAny } from "../../schema/problem";
import type { VmSpec } from "../../schema/vm";
import type { Call } from "../kind";

export async function lookAtSnapshots({ snapshots }: VmDriver, vm: ObservedVm): Promise<KnownSnapshot[]> {
  return knownSnapshots(vm, (await snapshots?.list(vm)) ?? []);
}

/** The names that a new snapshot has to be numbered after, though the VM may list none of them. */
export async function namesInDisks({ snapshots }: VmDriver, vm: ObservedVm): Promise<string[]> {
  const { names = [], unread = false } = (await snapshots?.insideDisks?.(vm)) ?? {};
  return unread ? [...names, nameApartFor(vm)] : names;
}

export function declaresSnapshots({ spec, unknown }: Call<VmSpec>): boolean {
  return spec.snapshot !== undefined || overlaps("snapshot", unknown);
}

/** The forecast allows for a policy that isn't known yet, so the plan takes the mildest. */
export function policyFor(
  { spec, unknown }: Call<VmSpec>,
  { vm, record }: { vm: ObservedVm; record: OwnerRecord },
  existing: KnownSnapshot[],
  unlisted: string[],
): SnapshotPolicy {
  const { before = "erase", keep = Infinity } = spec.snapshot ?? {};
  return {
    before,
    keep: overlaps("snapshot.keep", unknown) ? Infinity : keep,
    existing,
    attached: vm.stored.disks.flatMap(({ volume }) => volume ?? []),
    next: nextSnapshotNumber(record, [...existing.map(({ name }) => name), ...unlisted]),
  };
}

/** A restore that was cut short may have left the disks of one time beside the record of another. */
export function withRestoreOver(
  { restoring, ...record }: OwnerRecord,
  { vmId }: ObservedVm,
  existing: KnownSnapshot[],
): OwnerRecord {
  if (!restoring || restoring.done || !existing.some(({ name }) => name === restoring.snapshot)) return record;
  const problem = `Its restore to the snapshot "${restoring.snapshot}" is under way, or was cut short`;
  throw new SteadyError(
    "refused",
    `${problem}. Let that \`steadyvm restore\` finish, or run it again with \`--vm ${vmId}\`.`,
  );
}

/** Refuses a snapshot that can't be taken: this update's, or a later one's if this update is what rules it out. */
export async function validateSnapshots(
  { spec }: Call<VmSpec>,
  vms: VmDriver,
  { vm, earlier }: { vm: ObservedVm; earlier?: VmSpec },
  plan: Plan,
  forecast: Forecast,
): Promise<void> {
  if (!spec.snapshot) return;
  const changes = plan.differences.map(({ change }) => change);
  const isLive = plan.steps.some((step) => step.do === "snapshot" && step.live);
  const addsStorage = changes.some(
    (change) => (change.kind === "disk" && !change.from) || (change.kind === "setting" && change.key === "tpm"),
  );
  const moments: SnapshotRequest["when"][] = [
    ...(forecast.snapshot ? [isLive ? ("running" as const) : ("off" as const)] : []),
    ...(!earlier?.snapshot || addsStorage ? ["later" as const] : []),
  ];
  for (const when of moments) {
    const message = await snapshotsOf(vms).validate(vm, { when, changes });
    if (message) refuseIfAny([{ path: "snapshot", message: `${message}. Or leave snapshot out` }]);
  }
}
