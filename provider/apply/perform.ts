import { type Change, isSwap, pathOf } from "../drivers/model";
import { isAmong } from "../plan/erasure";
import { withPending, withSwapDone } from "../plan/pending-update";
import { withSnapshotTaken } from "../plan/snapshots";
import type { Step } from "../plan/steps";
import { eraseUnneeded } from "./erase";
import { bringOnline } from "./hot-plug";
import type { Job } from "./job";
import { awaitReady, drain } from "./readiness/wait";
import { pruneSnapshots, takeSnapshot } from "./snapshots";
import { refuseUnsafeStop, ShutdownRefused, stop } from "./stop";
import type { Tracker } from "./tracker";

/** Takes one step, and tells the tracker what came of it that no look would show. */
export async function perform(job: Job, tracker: Tracker, step: Step): Promise<void> {
  const { vms, reporter } = job;
  const { vm } = tracker;
  switch (step.do) {
    case "awaitTurn":
      return job.group?.awaitTurn();
    case "writeRecord":
      return tracker.save();
    case "resume":
      return vms.resume(vm, reporter);
    case "prepare":
      return vms.prepare?.(vm, step.change, reporter);
    case "apply":
      return apply(job, tracker, step.changes, step.when);
    case "bringOnline":
      return bringOnline(job, vm);
    case "checkStop":
      if (step.restarts) await tracker.safeguards.holdSlowWork(job);
      return refuseUnsafeStop(vms, vm, step);
    case "drain":
      return drain(job, vm);
    case "stop":
      return stop(job, tracker).catch((error: unknown) => {
        if (error instanceof ShutdownRefused) tracker.progress.asked = false;
        throw error;
      });
    case "forceOff":
      return vms.forceOff(vm);
    case "start":
      reporter.progress("starting");
      tracker.startedAt = job.clock.now();
      return vms.start(vm, reporter);
    case "awaitReady":
      if (await awaitReady(job, tracker)) tracker.record = withPending(tracker.record, { awaitsReady: undefined });
      return;
    case "snapshot":
      await takeSnapshot(job, vm, step);
      tracker.record = withSnapshotTaken(tracker.record, step.number);
      return;
    case "prune":
      return pruneSnapshots(job, vm, step.snapshots);
    case "erase": {
      const erased = await eraseUnneeded(job, vm, step.leftovers, job.desired.keepLeftovers);
      const trash = tracker.record.trash?.filter((leftover) => !isAmong(leftover, erased));
      tracker.record = { ...tracker.record, trash: trash?.length ? trash : undefined };
      return;
    }
    case "destroy":
      reporter.progress("deleting");
      if (step.leftovers.length > 0) await vms.erase(vm, step.leftovers, reporter);
      return vms.destroy(vm, step.disks, reporter, step.leftovers);
  }
}

async function apply(job: Job, tracker: Tracker, changes: Change[], when: "now" | "nextStart"): Promise<void> {
  const wasOff = tracker.vm.power === "stopped";
  job.reporter.progress(`changing ${changes.map(pathOf).join(", ")}`);
  await job.vms.apply(tracker.vm, changes, when, job.reporter);
  tracker.record = changes.reduce(withSwapDone, tracker.record);
  if (!wasOff) return;

  const { power, running } = await tracker.look();
  if (power === "running" && (!running || changes.some(isSwap))) tracker.progress.startedDuringChange = true;
}
