// Takes a VM back to a snapshot of ours. The record notes how far it has got, so a second try goes on from there.
import type { ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { explain } from "../log";
import { onlyPower } from "../plan/desired";
import { isAmong } from "../plan/erasure";
import { withoutForgottenPast } from "../plan/gone-back";
import { announcingRestore, disksMadeSince, restoredRecord } from "../plan/restore";
import { newRecord, type OwnerRecord } from "../record/record";
import { encodeRecord } from "../record/record-format";
import type { OwnSnapshot } from "../record/snapshot-record";
import { retry, type RetryPolicy } from "../retry";
import { SECOND } from "../time";
import { eraseUnneeded } from "./erase";
import { type Context, type Job, LostControl } from "./job";
import { snapshotsOf } from "./snapshots";
import { ShutdownRefused, stop } from "./stop";
import { Tracker } from "./tracker";

/** The guest is about to lose what it writes, and may be the very one that doesn't boot. */
const SHUTDOWN = { timeout: 30 * SECOND, force: true };
/** Every step may be repeated, so even a refusal gets a second chance. */
const RETRIES: RetryPolicy = {
  tries: 6,
  when: (error) => error instanceof SteadyError && !(error instanceof LostControl) && error.kind !== "denied",
};

/** Resolves to the VM and its record. A failure says what state the VM is in. */
export async function restore(
  context: Context,
  found: { vm: ObservedVm; record: OwnerRecord },
  snapshot: OwnSnapshot,
): Promise<{ vm: ObservedVm; record: OwnerRecord }> {
  const work = new Restore(context, found, snapshot);
  try {
    await work.goBack();
  } catch (error) {
    throw new SteadyError("refused", await work.giveUp(explain(error)));
  }
  return work.finish();
}

class Restore {
  private readonly job: Job;
  private readonly tracker: Tracker;
  private record: OwnerRecord;
  private stage: "untouched" | "begun" | "restored" = "untouched";

  constructor(
    context: Context,
    private readonly found: { vm: ObservedVm; record: OwnerRecord },
    private readonly snapshot: OwnSnapshot,
  ) {
    // The tracker only looks and waits here, so it has no need of the real record.
    const desired = onlyPower("stopped", { shutdown: SHUTDOWN });
    this.job = { ...context, vm: found.vm, desired, record: newRecord(found.record.owner), borrowed: true };
    this.tracker = new Tracker(this.job);
    this.record = announcingRestore(found.record, found.vm, snapshot.name);
  }

  async goBack(): Promise<void> {
    const { job, tracker, snapshot } = this;
    const { vms, reporter } = job;
    if (this.record.restoring?.done) return;
    await this.write(this.record);
    await this.step(async (vm) => {
      if (vm.power !== "stopped") await this.shutDown(vm);
      reporter.progress(`restoring ${snapshot.name}`);
      if (this.stage === "untouched") this.stage = "begun";
      await snapshotsOf(vms).restore(tracker.vm, snapshot.name, reporter);
      this.stage = "restored";
    });
    for (const [key, { volume }] of disksMadeSince(this.record, snapshot)) {
      await this.step(async (vm) => {
        const from = vm.stored.disks.find((disk) => disk.volume === volume);
        if (from) await vms.apply(vm, [{ kind: "disk", key, from }], "nextStart", reporter);
      });
    }
    await this.write(restoredRecord(this.record, snapshot, await tracker.look()));
  }

  /** What the restore has displaced is erased only once the VM has started without it. */
  async finish(): Promise<{ vm: ObservedVm; record: OwnerRecord }> {
    await this.restorePower().catch((error: unknown) => {
      const state = "THE VM IS STOPPED. It is restored, but did not start.";
      throw new SteadyError("refused", `${state} ${explain(error)} Fix the cause, and run the same command again.`);
    });
    try {
      const { trash = [], restoring: _restoring, ...rest } = this.record;
      // What was waiting before is for an `up` to erase, after a preview that names it.
      const displaced = trash.filter((each) => "swap" in each && each.swap.generation === rest.generation);
      const erased = await this.step((vm) => eraseUnneeded(this.job, vm, displaced));
      const left = trash.filter((each) => !isAmong(each, erased));
      const before = this.record;
      await this.write(withoutForgottenPast({ ...rest, trash: left.length > 0 ? left : undefined }));
      return { vm: await this.tracker.look(), record: before };
    } catch (error) {
      const state = `The VM is restored, and was ${this.tracker.vm.power} when it was last seen.`;
      throw new SteadyError("refused", `${explain(error)} ${state} Run the same command again to finish.`);
    }
  }

  /** Puts back what it can, and gives the message. */
  async giveUp(cause: string): Promise<string> {
    const { job, tracker, found } = this;
    const isFirstTry = !found.record.restoring;
    const mayCallOff = this.stage === "untouched" || (this.stage === "begun" && snapshotsOf(job.vms).restoresAtOnce);
    try {
      if (isFirstTry && mayCallOff) {
        await this.restorePower();
        await this.write(found.record);
        return `${cause} The VM is ${(await tracker.look()).power}, and was not restored.`;
      }
    } catch {
      // The record still announces the restore, which is what the message below goes by.
    }
    const state = `THE VM IS ${tracker.vm.power.toUpperCase()}, and may be partly restored.`;
    return `${state} ${cause} Fix the cause, and run the same command again.`;
  }

  private async shutDown(vm: ObservedVm): Promise<void> {
    const { job, tracker } = this;
    await stop(job, tracker).catch(async (error: unknown) => {
      if (!(error instanceof ShutdownRefused)) throw error;
      await job.vms.forceOff(vm);
      await tracker.look();
    });
  }

  private async restorePower(): Promise<void> {
    const { vms, reporter } = this.job;
    if (this.record.restoring?.power !== "running") return;
    await this.step(async (vm) => {
      if (vm.power === "running" || vm.power === "paused") return;
      reporter.progress("starting");
      await vms.start(vm, reporter);
      if ((await this.tracker.look()).power !== "running") throw new SteadyError("busy", "It doesn't stay running.");
    });
  }

  private async write(record: OwnerRecord): Promise<void> {
    const text = encodeRecord({ ...record, run: this.job.run });
    await this.step((vm) => this.job.vms.writeRecord(vm, text));
    this.record = record;
  }

  /** Each try follows a fresh look at a VM that is free. */
  private step<T>(work: (vm: ObservedVm) => Promise<T>): Promise<T> {
    const { job, tracker } = this;
    return retry(job.clock, RETRIES, async () => {
      await tracker.look();
      await tracker.waitWhileBusy();
      return work(tracker.vm);
    });
  }
}
