import type { ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { explain } from "../log";
import { planDestroy } from "../plan/destroy";
import { erasedWithVm } from "../plan/erasure";
import { withWhatIsAttached } from "../plan/gone-back";
import { encodeRecord } from "../record/record-format";
import { Executor, type Persistence } from "./executor";
import { type Job, VmGone } from "./job";
import { Tracker } from "./tracker";

const PERSISTENCE: Persistence = { triesWhenRefused: 1, recordIsOptional: false, interruptible: false, patient: false };

/** Removes a VM and its own disks. If that fails, a VM that was running is started again. */
export async function destroy(job: Job): Promise<void> {
  const tracker = new Tracker(job);
  try {
    await tracker.waitWhileBusy();
  } catch (error) {
    // What kept it busy may have been the deletion that a killed run began.
    if (error instanceof VmGone) return;
    throw error;
  }
  tracker.record = withWhatIsAttached(tracker.record, tracker.vm);
  const { disks, leftovers } = erasedWithVm({ desired: job.desired, vm: tracker.vm, record: tracker.record });
  const obstacle = await job.vms.validateDestroy(tracker.vm, disks, leftovers);
  if (obstacle) throw new SteadyError("refused", `${obstacle} The VM is untouched, and ${tracker.vm.power}.`);

  try {
    // Notes that are full must not keep a VM from ever being deleted.
    const recordIsOptional = job.vms.hasRoomForRecord?.(tracker.vm) === false;
    await new Executor(job, tracker, planDestroy, { ...PERSISTENCE, recordIsOptional }).run();
  } catch (error) {
    const vm = error instanceof VmGone ? undefined : await job.vms.observe(tracker.vm).catch(() => tracker.vm);
    if (!vm) return;
    const power = await bringBack(job, vm, tracker.wasRunning);
    throw new SteadyError("refused", `${explain(error)} The VM is ${power}. Fix the cause, and try again.`);
  }
}

/** Starts a VM that was running and still has all its disks. It gives the power state in words. */
async function bringBack(job: Job, vm: ObservedVm, wasRunning: boolean): Promise<string> {
  const { vms, reporter } = job;
  const isWhole = vm.stored.disks.length === job.vm.stored.disks.length;
  const starting = wasRunning && isWhole && vm.power === "stopped" ? vms.start(vm, reporter) : undefined;
  const power = (await starting?.then(() => "running again").catch(() => undefined)) ?? vm.power;
  // A guest that is up again must not be taken for one that is still going down.
  if (power.startsWith("running")) await vms.writeRecord(vm, encodeRecord(job.record)).catch(() => {});
  return power;
}
