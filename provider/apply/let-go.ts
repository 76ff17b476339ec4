import { SteadyError } from "../errors";
import type { Job } from "./job";
import { recover } from "./recover";
import { Tracker } from "./tracker";

/** Removes the record from a VM that stays. First it pays the power that a killed run still owes. */
export async function letGo(job: Job): Promise<void> {
  const tracker = new Tracker(job);
  if (tracker.owesPower && !job.record.pendingUpdate?.inService) {
    const outcome = await recover(job, tracker, "An earlier run was killed during its restart.");
    if ((await tracker.look()).power !== "running") throw new SteadyError("refused", outcome);
    job.reporter.warn("started again, since an earlier run was killed during its restart.");
  }
  // Only the record knows where the old boot disk is.
  const swap = tracker.record.pendingUpdate?.swaps.find(({ part, done }) => part === "boot" && !done);
  if (swap && !tracker.vm.stored.disks.some(({ volume }) => volume === swap.previous)) {
    const remedy = "Put it back in the program, and run `pulumi up` once";
    throw new SteadyError(
      "refused",
      `An earlier run was killed during its reimage. The VM is ${tracker.vm.power}. ${remedy}.`,
    );
  }
  await job.vms.writeRecord(tracker.vm, undefined);
  const detached = (tracker.record.cutLoose ?? []).flatMap((each) => ("disk" in each && each.disk.volume) || []);
  if (detached.length > 0) {
    const remedy = "Attach them by hand if you need their data";
    job.reporter.warn(
      `disks that a restore had detached stay, and no adoption finds them: ${detached.join(", ")}. ${remedy}.`,
    );
  }
}
