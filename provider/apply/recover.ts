import { failedAs } from "../errors";
import { explain } from "../log";
import type { Desired } from "../plan/desired";
import { withPending } from "../plan/pending-update";
import { isOff, NOT_STOPPING } from "../plan/power";
import { notUndone, previousTarget, takenBack, withDevicesLeftAlone, withStagedSettingsUndone } from "../plan/rollback";
import type { Plan } from "../plan/steps";
import { planUpdate } from "../plan/update";
import { Executor, type Persistence } from "./executor";
import { type Job, LostControl } from "./job";
import type { Tracker } from "./tracker";

/** A rollback asks only for what worked before, and has nothing to fall back on. So it insists, and nothing ends it. */
const BACK: Persistence = { triesWhenRefused: 3, recordIsOptional: true, interruptible: false, patient: false };

/** Rolls back a VM that is meant to run, and says what state it is in then. */
export async function recover(job: Job, tracker: Tracker, cause: string): Promise<string> {
  const meantToRun = tracker.wasRunning && job.desired.power !== "stopped";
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

/** Gives the words that follow "The VM is running", and further notes for the user. */
async function rollBack(failed: Job, tracker: Tracker): Promise<{ settings: string; notes: string[] }> {
  failed.reporter.progress("putting the old settings back");
  const found = { ...failed, rules: failed.vms };
  // The record notes a request before it is made, and this one never was.
  if (!tracker.progress.asked) tracker.record = withPending(tracker.record, NOT_STOPPING);
  const wentDown = tracker.progress.wasDown || isOff(failed.vm);
  const wasDrained = failed.desired.lifecycle.restartGroup?.drain !== undefined;
  const wasDisturbed =
    wentDown || wasDrained || failed.record.pendingUpdate || tracker.record.pendingUpdate?.stoppingUntil;
  if (!wasDisturbed) tracker.record = withPending(tracker.record, { awaitsReady: undefined });

  const job = { ...failed, deadline: undefined, desired: previousTarget(found, tracker.record, wentDown) };
  const { last, problem } = await goBack(job, tracker);
  const notes = problem ? [`Going back met a problem too: ${problem}`] : [];
  const kept = notUndone(found, tracker, job.desired, last);
  if (kept.length > 0) notes.push(`This could not be undone: ${kept.join(", ")}.`);
  const keepsSwaps = Boolean(job.desired.keepSwaps?.length);
  if (keepsSwaps)
    notes.push("An earlier run made that change, and the guest may have used it. Revert the program to go back.");
  const isOnOlderDisk = takenBack(found, tracker.record).some(({ swap }) => swap.part === "boot");
  if (isOnOlderDisk)
    notes.push(
      "It is on the boot disk from before a killed reimage. The newer disk stays, but the next `pulumi up` that succeeds erases it.",
    );
  const isAsFound = !keepsSwaps && !isOnOlderDisk && last?.differences.length === 0;
  return { settings: isAsFound ? " on its old settings" : "", notes };
}

/** The old settings worked a moment ago, so any failure may pass. It is tried again for as long as power is owed. */
async function goBack(job: Job, tracker: Tracker): Promise<{ last?: Plan; problem?: string }> {
  for (let refusedAlone = 0, persistence = BACK; ; persistence = { ...BACK, triesWhenRefused: 1 }) {
    // It keeps the turn that it had, and is not drained a second time.
    tracker.progress.done = new Set(["awaitTurn", "drain"]);
    const executor = new Executor(job, tracker, planUpdate, persistence);
    const problem = await tracker
      .look()
      .then(() => executor.run())
      .then(() => undefined, unlessControlIsLost);
    if (problem === undefined) return { last: executor.lastPlan };

    // A VM that starts and goes off again has no outage to wait for.
    const isLastTry = !tracker.owesPower || tracker.patience.toRestore === 0 || tracker.progress.done.has("start");
    // While the hypervisor takes no write at all, a part of the old settings would fare no better than all of them.
    refusedAlone = isLastTry || (await takesWrites(tracker)) ? refusedAlone + 1 : 0;
    if (isLastTry || refusedAlone > 1) await restorePower(job, tracker, persistence);
    if (isLastTry || !tracker.owesPower) return { last: executor.lastPlan, problem };
    await tracker.patience.pause(problem);
  }
}

async function takesWrites(tracker: Tracker): Promise<boolean> {
  const problem = await tracker
    .look()
    .then(() => tracker.save())
    .catch(unlessControlIsLost);
  return problem === undefined;
}

/** A device that can't be put back must not keep the settings from going back. Failing that, running is better than off. */
async function restorePower(job: Job, tracker: Tracker, persistence: Persistence): Promise<void> {
  const { vms, reporter } = job;
  const planFor = (desired: Desired): Promise<Plan> =>
    new Executor({ ...job, desired }, tracker, planUpdate, persistence).run();
  let isRefused = false;
  // The last look tells the user how it ended.
  const ifOff = async (attempt: () => Promise<unknown>): Promise<void> => {
    try {
      if ((await tracker.look()).power === "stopped") await attempt().then(() => tracker.look());
    } catch (error) {
      unlessControlIsLost(error);
      isRefused = failedAs(error, "refused");
    }
  };
  const settingsOnly = withDevicesLeftAlone(job.desired);
  await ifOff(() => planFor(settingsOnly));
  await ifOff(() => vms.start(tracker.vm, reporter));
  if (!isRefused || tracker.record.pendingUpdate?.swaps.length) return;

  // What someone else has changed for its next start may be the cause.
  await ifOff(async () => {
    if (await vms.startAsItRan?.(tracker.vm))
      return reporter.warn(
        "started as it last ran, since it doesn't start from its stored definition. Correct what was changed there by hand.",
      );
    const target = withStagedSettingsUndone(settingsOnly, job.vm);
    if (!target) return undefined;
    const staged = Object.keys(target.settings).filter((key) => !(key in settingsOnly.settings));
    reporter.warn(`it doesn't start, so what someone else had staged for it is undone too: ${staged.join(", ")}.`);
    return planFor(target);
  });
}

/** For `catch`: gives a failure in words. */
function unlessControlIsLost(error: unknown): string {
  if (error instanceof LostControl) throw error;
  return explain(error);
}
