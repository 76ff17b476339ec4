import type { ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { explain } from "../log";
import { withPending } from "../plan/pending-update";
import { hasGoneDown, NOT_STOPPING } from "../plan/power";
import type { Plan } from "../plan/steps";
import { planUpdate } from "../plan/update";
import type { OwnerRecord } from "../record/record";
import { powerNoteOn, recordOn } from "../record/record-format";
import { Executor, type Persistence } from "./executor";
import { Abandoned, type Context, type Debt, type Job, LostControl } from "./job";
import { waitsForGuest } from "./readiness/wait";
import { recover } from "./recover";
import { Tracker } from "./tracker";

export interface Outcome {
  vm: ObservedVm;
  record: OwnerRecord;
}

export interface Converged extends Outcome {
  plan: Plan;
  /** When it was last started, if this job started it. */
  startedAt?: number;
  /** It has only just been started, so asking it for its addresses would be a wait for nothing. */
  booting: boolean;
  /** Whether it has erased anything, which may have been the last user of an image. */
  erased: boolean;
}

/** A failure whose message says what state the VM is in now. */
export class Unconverged extends SteadyError {
  constructor(
    message: string,
    readonly outcome: Outcome,
    readonly lostControl: boolean,
  ) {
    super("refused", message);
  }
}

const FORWARD: Persistence = { triesWhenRefused: 1, recordIsOptional: false, interruptible: true, patient: true };

/** Brings a VM to what is desired. If that fails on a VM that was running, it puts the old settings back and starts it. */
export async function converge(job: Job, tracker = new Tracker(job)): Promise<Converged> {
  try {
    // An earlier run may have left it to the platform to start a VM that is now meant to be off.
    if (job.desired.power === "stopped" && tracker.progress.asked)
      await job.vms.callOffRestart?.(job.vm).catch(() => {});
    const plan = await new Executor(job, tracker, planUpdate, FORWARD).run();
    job.group?.leave("ready");
    const { done } = tracker.progress;
    return {
      erased: done.has("erase") || done.has("prune"),
      vm: tracker.vm,
      record: tracker.record,
      plan,
      startedAt: tracker.startedAt,
      booting: done.has("start") && !waitsForGuest(job),
    };
  } catch (error) {
    const lostControl = error instanceof LostControl;
    const state =
      error instanceof Abandoned ? ` The VM is ${tracker.vm.power}. The next \`pulumi up\` goes on from here.` : "";
    const message = lostControl ? error.message + state : await recover(job, tracker, explain(error));
    job.group?.leave("failed");
    throw new Unconverged(message, { vm: tracker.vm, record: tracker.record }, lostControl);
  } finally {
    tracker.safeguards.end();
  }
}

/**
 * Goes on with the restart of a process that was killed, until the VM runs or a newer run has it. It rejects with
 * `Unconverged` whenever it leaves anything for the next `up`.
 */
export async function takeOverDebt(context: Context, debt: Debt): Promise<void> {
  const job = { ...context, ...debt.job };
  const tracker = new Tracker(job);
  Object.assign(tracker, { vm: debt.vm, record: debt.record, progress: debt.progress });
  const vm = await tracker.look();

  // The killed process went on after it had told us of the debt, and the VM shows how far.
  const stored = job.borrowed ? undefined : recordOn(vm);
  if (stored?.run === job.run) tracker.record = stored;
  const note = job.borrowed ? powerNoteOn(vm) : undefined;
  if (note?.run === job.run && !note.stoppingUntil) tracker.record = withPending(tracker.record, NOT_STOPPING);
  tracker.progress.wasDown ||= !tracker.record.pendingUpdate?.stoppingUntil;
  if (hasGoneDown(vm, tracker.record)) tracker.record = withPending(tracker.record, NOT_STOPPING);

  if (tracker.owesPower) await converge(job, tracker);
}
