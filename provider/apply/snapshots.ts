import type { VmDriver } from "../drivers/contract";
import type { ObservedVm } from "../drivers/model";
import type { SnapshotDriver } from "../drivers/snapshot-contract";
import { SteadyError } from "../errors";
import type { SnapshotStep } from "../plan/snapshots";
import { ownSnapshots, snapshotName } from "../record/snapshot-record";
import type { Context } from "./job";

export function snapshotsOf({ snapshots }: VmDriver): SnapshotDriver {
  if (!snapshots) throw new SteadyError("refused", "snapshot: this platform has no snapshots. Leave it out.");
  return snapshots;
}

/** Only a snapshot that reads back as ours counts, whatever the platform has answered. */
export async function takeSnapshot({ vms, reporter }: Context, vm: ObservedVm, step: SnapshotStep): Promise<void> {
  const [snapshots, name] = [snapshotsOf(vms), snapshotName(step.number)];
  reporter.progress(`taking the snapshot ${name}`);
  const failure = await snapshots.take(vm, { name, description: `Before: ${step.before}` }, reporter).then(
    () => new SteadyError("refused", "The hypervisor doesn't list it as ours."),
    (error: unknown) => error,
  );
  if (ownSnapshots(vm, await snapshots.list(vm)).some((each) => each.name === name && !each.partial)) return;
  if (!(failure instanceof SteadyError)) throw failure;
  throw new SteadyError(failure.kind, `The snapshot "${name}" failed, so the change was not made. ${failure.message}`);
}

/** By a fresh look, since a name may have gone to someone else's snapshot. */
export async function pruneSnapshots({ vms, reporter }: Context, vm: ObservedVm, names: string[]): Promise<void> {
  const snapshots = snapshotsOf(vms);
  const ours = ownSnapshots(vm, await snapshots.list(vm)).map(({ name }) => name);
  for (const name of names.filter((each) => ours.includes(each))) {
    reporter.progress(`deleting the snapshot ${name}`);
    await snapshots.delete(vm, name, reporter);
  }
}
