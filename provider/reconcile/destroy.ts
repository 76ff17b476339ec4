import type { Disk, Leftover } from "../drivers/model";
import { failedAs, SteadyError } from "../errors";
import { explain } from "../log";
import { SECOND } from "../time";
import { findDisk } from "./changes/disks";
import type { Job } from "./job";
import { encodeRecord, newFlight, type OwnerRecord, recordOn } from "./record";
import { stop, stoppingUntil } from "./stop";
import { Tracker } from "./tracker";

const MAX_TRIES = 6;

/** The keyed disks, and those that came with a clone. A disk that someone else attached is never among them. */
function ownDisks({ vm, record }: Pick<Job, "vm" | "record">): Disk[] {
  const keyed = Object.keys(record.disks).flatMap((key) => findDisk(vm.stored, record, key) ?? []);
  const cloned = (disk: Disk): boolean => !record.adopted && (record.inherited?.includes(disk.id ?? "") ?? true);
  return vm.stored.disks.filter((disk) => keyed.includes(disk) || cloned(disk));
}

/** What unfinished changes have left detached. */
function leftoversOf({ flight, trash = [], disks }: OwnerRecord): Leftover[] {
  const loose = (flight?.loose ?? []).flatMap((key) =>
    disks[key] ? [{ disk: { ...disks[key], size: 0, settings: {} } }] : [],
  );
  return [...trash, ...loose, ...(flight?.swaps ?? []).map((swap) => ({ swap }))];
}

/** Whether a deletion that was cut short has already taken a disk. */
export function isHalfDeleted({ vm, record }: Pick<Job, "vm" | "record">): boolean {
  return Boolean(record.deleting) && Object.keys(record.disks).some((key) => !findDisk(vm.stored, record, key)?.size);
}

/** Removes a VM and its own disks. If that fails, a VM that was running is started again. */
export async function destroy(job: Job): Promise<void> {
  const { vms, reporter, clock } = job;
  const tracker = new Tracker(job);
  try {
    await tracker.waitWhileBusy();
  } catch (error) {
    // What kept it busy may have been the deletion that a killed run began.
    if (!(await vms.observe(job.vm))) return;
    throw error;
  }
  const obstacle = await vms.vetDestroy(tracker.vm, ownDisks(tracker));
  if (obstacle) throw new SteadyError("refused", `${obstacle} The VM is untouched, and ${tracker.vm.power}.`);

  for (let tries = 1; ; tries++) {
    try {
      await takeDown(job, tracker);
      const leftovers = leftoversOf(tracker.record);
      if (leftovers.length > 0) await vms.discard(tracker.vm, leftovers);
      reporter.progress("deleting");
      return await vms.destroy(tracker.vm, ownDisks(tracker), reporter);
    } catch (error) {
      await clock.sleep((SECOND / 8) * 2 ** tries);
      const vm = await vms.observe(tracker.vm).catch(() => tracker.vm);
      if (!vm) return;
      const startedMeanwhile = vm.power !== "stopped" && tracker.vm.power === "stopped";
      tracker.vm = vm;
      if ((failedAs(error, "busy", "unreachable") || startedMeanwhile) && tries < MAX_TRIES) continue;

      const restart =
        tracker.wasRunning && vm.power === "stopped" && vm.stored.disks.length === job.vm.stored.disks.length;
      const power = restart
        ? await vms.start(vm, reporter).then(
            () => "running again",
            () => vm.power,
          )
        : vm.power;
      // A guest that is up again must not be taken for one that is still going down.
      if (power.startsWith("running")) await vms.writeRecord(vm, encodeRecord(job.record)).catch(() => {});
      throw new SteadyError("refused", `${explain(error)} The VM is ${power}. Fix the cause, and try again.`);
    }
  }
}

/** A guest whose disks all go with it has nothing to save, so it is asked to shut down only if the program says how. */
async function takeDown(job: Job, tracker: Tracker): Promise<void> {
  await tracker.waitWhileBusy();
  const { vm } = tracker;
  // Some platforms take no write while a VM's memory is saved.
  if (vm.power === "saved") return;
  if (!recordOn(vm)?.deleting) {
    const going = vm.power !== "stopped" && { stoppingUntil: stoppingUntil(job), awaitsReady: true as const };
    tracker.record = { ...tracker.record, deleting: true };
    if (going) tracker.record.flight = { ...(tracker.record.flight ?? newFlight("running")), ...going };
    await tracker.save();
    await tracker.look();
  }
  if (tracker.vm.power === "stopped") return;
  const gently = job.lifecycle.shutdown ?? ownDisks(tracker).length < vm.stored.disks.length;
  await (gently ? stop(job, tracker.vm, () => tracker.look()) : job.vms.forceOff(tracker.vm));
  await tracker.look();
}
