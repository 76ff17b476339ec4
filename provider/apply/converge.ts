import type { ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { explain } from "../log";
import { withPending } from "../plan/pending-update";
import { isOff } from "../plan/power";
import { notUndone, previousTarget, withDevicesLeftAlone } from "../plan/rollback";
import type { Plan } from "../plan/steps";
import { planUpdate } from "../plan/update";
import { isNew, type OwnerRecord } from "../record/record";
import { Executor, type Persistence } from "./executor";
import { type Job, LostControl } from "./job";
import { waitsForGuest } from "./readiness/wait";
import { Tracker } from "./tracker";

export interface Outcome {
  vm: ObservedVm;
  record: OwnerRecord;
}

export interface Converged extends Outcome {
  plan: Plan;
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

const FORWARD: Persistence = { triesWhenRefused: 1, recordIsOptional: false, interruptible: true };
/** A rollback asks only for what worked before, and has nothing to fall back on. So it insists, and nothing ends it. */
const BACK: Persistence = { triesWhenRefused: 3, recordIsOptional: true, interruptible: false };

/** Brings a VM to what is desired. If that fails on a VM that was running, it puts the old settings back and starts it. */
export async function converge(job: Job): Promise<Converged> {
  const tracker = new Tracker(job);
  try {
    const plan = await new Executor(job, tracker, planUpdate, FORWARD).run();
    job.group?.leave("ready");
    return {
      erased: tracker.progress.done.has("erase"),
      vm: tracker.vm,
      record: tracker.record,
      plan,
      booting: tracker.progress.done.has("start") && !waitsForGuest(job),
    };
  } catch (error) {
    const lostControl = error instanceof LostControl;
    const message = lostControl ? error.message : await recover(job, tracker, explain(error));
    job.group?.leave("failed");
    throw new Unconverged(message, { vm: tracker.vm, record: tracker.record }, lostControl);
  }
}

/** Gives the words that follow "The VM is running", and further notes for the user. */
async function rollBack(failed: Job, tracker: Tracker): Promise<{ settings: string; notes: string[] }> {
  failed.reporter.progress("putting the old settings back");
  const found = { ...failed, rules: failed.vms };
  const wentDown = tracker.progress.wasDown || isOff(failed.vm);
  const wasDrained = failed.desired.lifecycle.restartGroup?.drain !== undefined;
  const wasDisturbed =
    wentDown || wasDrained || failed.record.pendingUpdate || tracker.record.pendingUpdate?.stoppingUntil;
  if (!wasDisturbed) tracker.record = withPending(tracker.record, { awaitsReady: undefined });

  const job = { ...failed, deadline: undefined, desired: previousTarget(found, tracker.record, wentDown) };
  // It keeps the turn that it had, and is not drained a second time.
  tracker.progress.done = new Set(["awaitTurn", "drain"]);
  const notes: string[] = [];
  const executor = new Executor(job, tracker, planUpdate, BACK);
  try {
    await tracker.look();
    await executor.run();
  } catch (error) {
    if (error instanceof LostControl) throw error;
    notes.push(`Going back met a problem too: ${explain(error)}`);
    await restorePower(job, tracker);
  }

  const last = executor.lastPlan;
  const kept = notUndone(found, tracker, job.desired, last);
  if (kept.length > 0) notes.push(`This could not be undone: ${kept.join(", ")}.`);
  const keepsSwaps = Boolean(job.desired.keepSwaps?.length);
  if (keepsSwaps)
    notes.push("An earlier run made that change, and the guest may have used it. Revert the program to go back.");
  return { settings: !keepsSwaps && last?.differences.length === 0 ? " on its old settings" : "", notes };
}

/** Rolls back a VM that is meant to run, and says what state it is in then. */
async function recover(job: Job, tracker: Tracker, cause: string): Promise<string> {
  const meantToRun = tracker.wasRunning && job.desired.power !== "stopped" && !isNew(tracker.record);
  let undone = { settings: "", notes: [] as string[] };
  try {
    if (meantToRun && tracker.record.pendingUpdate) undone = await rollBack(job, tracker);
  } catch (error) {
    return `${cause} ${explain(error)}`;
  }

  const { settings, notes } = undone;
  const seen = await job.vms.observe(tracker.vm).catch(() => undefined);
  const remedy = "Fix the cause, and run `pulumi up` again.";
  if (seen?.power === "running") return [cause, `The VM is running${settings}.`, ...notes, remedy].join(" ");
  if (seen && !meantToRun) return [cause, `The VM is ${seen.power}.`, remedy].join(" ");
  const state = seen
    ? `THE VM IS ${seen.power.toUpperCase()}, and could not be brought back.`
    : tracker.owesPower
      ? "THE VM MAY BE OFF: the hypervisor stopped answering during its restart."
      : `The VM was ${tracker.vm.power} when it was last seen.`;
  return [state, cause, ...notes, remedy].join(" ");
}

/** A device that can't be put back must not keep the settings from going back. Failing that, running is better than off. */
async function restorePower(job: Job, tracker: Tracker): Promise<void> {
  const settingsOnly = new Executor({ ...job, desired: withDevicesLeftAlone(job.desired) }, tracker, planUpdate, BACK);
  for (const attempt of [() => settingsOnly.run(), () => job.vms.start(tracker.vm, job.reporter)]) {
    try {
      if ((await tracker.look()).power === "stopped") await attempt();
    } catch {
      // The look that follows tells the user how it ended.
    }
  }
}
