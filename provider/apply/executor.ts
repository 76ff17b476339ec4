import { pathOf } from "../drivers/model";
import { failedAs, messageOf, SteadyError } from "../errors";
import { log } from "../log";
import { keyOf, type Plan, type Planner, type Step } from "../plan/steps";
import { backOff, mayPass } from "../retry";
import { refuseIfAny } from "../schema/problem";
import { Abandoned, type Job, LostControl, outOfTime } from "./job";
import { perform } from "./perform";
import { waitsForGuest } from "./readiness/wait";
import { ShutdownRefused } from "./stop";
import type { Tracker } from "./tracker";

/** How a run reacts to failures. */
export interface Persistence {
  /** How often a step is tried that fails for a lasting reason. */
  triesWhenRefused: number;
  /** Whether to go on without a record that can't be written. */
  recordIsOptional: boolean;
  /** Whether a signal, the engine's death or `customTimeouts` ends it. None does while the VM is owed power. */
  interruptible: boolean;
  /** Whether a failure that may pass is tried again until the deadline, while the VM is owed power. */
  patient: boolean;
}

/** How often one step is tried, whether it fails or has no effect. */
const MAX_TRIES = 6;
const MAX_STARTS = 3;
const MAX_OPTIONAL_TRIES = 2;

/** Looks, plans, takes the first step, and looks again. It decides nothing but when to try again. */
export class Executor {
  lastPlan?: Plan;
  private firstPlan?: Plan;
  private lastStep?: Step["do"];
  private readonly tries = new Map<string, number>();
  private refusal?: { step: string; error: SteadyError };

  constructor(
    private readonly job: Job,
    private readonly tracker: Tracker,
    private readonly planner: Planner,
    private readonly persistence: Persistence,
  ) {}

  /** Resolves to the last plan, which has no step left. */
  async run(): Promise<Plan> {
    const { job, tracker } = this;
    for (;;) {
      await tracker.safeguards.update(job);
      await tracker.waitWhileBusy();
      const plan = this.replan();
      refuseIfAny(plan.problems);
      const step = plan.steps.find((each) => !this.hasGivenUpOn(each));
      if (step) await this.stopIfInterrupted(step);

      const planned = { vm: tracker.vm, record: tracker.record };
      tracker.record = plan.record;
      if (!step) return plan;
      const { failedLooks } = tracker;
      const succeeded = await this.attempt(step);
      if (!succeeded || needsLookAfter(job, step)) await tracker.look();
      // A step that was refused while looks failed too met an outage, and says nothing about the change.
      if (tracker.failedLooks > failedLooks) this.refusal = undefined;
      if (step.do === "writeRecord" && !plan.record.pendingUpdate) tracker.reopenIfDisksChanged(planned);
    }
  }

  private replan(): Plan {
    const { job, tracker, firstPlan } = this;
    const { vm, record } = tracker;
    const progress = {
      ...tracker.progress,
      now: job.clock.now(),
      run: job.run,
      borrowed: job.borrowed,
      firstPlan,
    };
    const plan = this.planner({ desired: job.desired, record, vm, rules: job.vms }, progress);
    log(() => `plan for a VM that is ${vm.power}: ${plan.steps.map(describeStep).join("; ") || "nothing to do"}`);
    this.firstPlan ??= plan;
    this.lastPlan = plan;
    return plan;
  }

  private hasGivenUpOn(step: Step): boolean {
    return this.isOptional(step) && (this.tries.get(keyOf(step)) ?? 0) >= MAX_OPTIONAL_TRIES;
  }

  private isOptional(step: Step): boolean {
    // A login that may only switch a VM on and off can leave no note on it.
    return step.do === "writeRecord" && (this.persistence.recordIsOptional || Boolean(this.job.borrowed));
  }

  private async stopIfInterrupted(step: Step): Promise<void> {
    const { job } = this;
    // The next run has to know that the restart is over.
    const endsRestart = step.do === "writeRecord" && this.lastStep !== undefined && POWER_STEPS.includes(this.lastStep);
    if (!this.persistence.interruptible || this.tracker.owesPower || endsRestart) return;
    if (await job.abandoned()) throw new Abandoned();
    if (job.clock.now() >= (job.deadline ?? Infinity)) throw outOfTime();
  }

  /** Resolves to false after a failure that a fresh look and a new plan may get past. */
  private async attempt(step: Step): Promise<boolean> {
    const { job, tracker } = this;
    const key = keyOf(step);
    // A refusal can mean that someone else just did the job. If the same step is still needed, it stands.
    if (this.refusal?.step === key) throw this.refusal.error;
    // The record is written many times, so only its tries in a row count.
    if (step.do !== "writeRecord") this.tries.delete("writeRecord");
    const tries = (this.tries.get(key) ?? 0) + 1;
    this.tries.set(key, tries);
    const keepsGoingOff = step.do === "start" && tracker.progress.done.has(key);
    if (tries > (keepsGoingOff ? MAX_STARTS : MAX_TRIES)) throw noEffect(step);

    try {
      log(() => `step ${describeStep(step)}, try ${tries}`);
      this.lastStep = step.do;
      await perform(job, tracker, step);
      tracker.progress.done.add(key);
      if (this.persistence.patient) tracker.patience.noteProgress();
      this.refusal = undefined;
      return true;
    } catch (error) {
      log(() => `step ${describeStep(step)} failed: ${messageOf(error)}`);
      await this.prepareNextTry(step, tries, error);
      return false;
    }
  }

  private async prepareNextTry(step: Step, tries: number, error: unknown): Promise<void> {
    if (!(error instanceof SteadyError)) throw error;
    if (this.isOptional(step)) return;
    if (error instanceof LostControl || error instanceof ShutdownRefused || WAITS.includes(step.do)) throw error;

    const { owesPower, patience } = this.tracker;
    if (this.persistence.patient && owesPower && mayPass(error) && patience.toChange > 0) {
      this.tries.set(keyOf(step), tries - 1);
      return patience.pause(error.message);
    }

    const insists = tries < this.persistence.triesWhenRefused;
    if (failedAs(error, "refused", "denied") && !insists) this.refusal = { step: keyOf(step), error };
    else await backOff(this.job.clock, { tries: MAX_TRIES, when: () => insists || mayPass(error) }, tries, error);
  }
}

/** These have tried for as long as they may. */
const WAITS: Step["do"][] = ["awaitTurn", "awaitReady"];
const POWER_STEPS: Step["do"][] = ["stop", "start"];

function needsLookAfter(job: Job, step: Step): boolean {
  if (step.do === "checkStop") return job.vms.validateStop !== undefined || job.vms.holdSlowWork !== undefined;
  return step.do === "awaitReady" ? waitsForGuest(job) : step.do !== "destroy" && step.do !== "bringOnline";
}

/** By paths alone, since a value may be a secret. */
function describeStep(step: Step): string {
  return step.do === "apply" ? `apply ${step.changes.map(pathOf).join(", ")} (${step.when})` : step.do;
}

function noEffect(step: Step): SteadyError {
  const subject = step.do === "apply" ? step.changes.map(pathOf).join(", ") : "its record";
  const message = ["apply", "writeRecord"].includes(step.do)
    ? `The hypervisor accepts the change to ${subject}, but it doesn't read back. Is something else changing this VM?`
    : "It doesn't stay in the power state that it is put in. Check the guest's console, and the hypervisor's log.";
  return new SteadyError("refused", message);
}
