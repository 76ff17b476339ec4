import { pathOf } from "../drivers/model";
import { messageOf, SteadyError } from "../errors";
import { log } from "../log";
import { keyOf, type Plan, type Planner, type Step } from "../plan/steps";
import { backOff, mayPass } from "../retry";
import { refuseIfAny } from "../schema/problem";
import { type Job, LostControl, outOfTime } from "./job";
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
  /** Whether the engine's death or `customTimeouts` ends it. Neither does while the VM is owed power. */
  interruptible: boolean;
}

/** How often one step is tried, whether it fails or has no effect. */
const MAX_TRIES = 6;
const MAX_STARTS = 3;
const MAX_OPTIONAL_TRIES = 2;

/** Looks, plans, takes the first step, and looks again. It decides nothing but when to try again. */
export class Executor {
  lastPlan?: Plan;
  private firstPlan?: Plan;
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
      await tracker.waitWhileBusy();
      const plan = this.replan();
      refuseIfAny(plan.problems);
      const step = plan.steps.find((each) => !this.hasGivenUpOn(each));
      if (step) await this.stopIfInterrupted();

      const planned = { vm: tracker.vm, record: tracker.record };
      tracker.record = plan.record;
      if (!step) return plan;
      const succeeded = await this.attempt(step);
      if (!succeeded || needsLookAfter(job, step)) await tracker.look();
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
    return step.do === "writeRecord" && this.persistence.recordIsOptional;
  }

  private async stopIfInterrupted(): Promise<void> {
    const { job } = this;
    if (!this.persistence.interruptible || this.tracker.owesPower) return;
    if (await job.abandoned()) throw new LostControl("Pulumi has gone away.");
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
      await perform(job, tracker, step);
      tracker.progress.done.add(key);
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

    const insists = tries < this.persistence.triesWhenRefused;
    if (error.kind === "refused" && !insists) this.refusal = { step: keyOf(step), error };
    else await backOff(this.job.clock, { tries: MAX_TRIES, when: () => insists || mayPass(error) }, tries, error);
  }
}

/** These have tried for as long as they may. */
const WAITS: Step["do"][] = ["awaitTurn", "awaitReady"];

function needsLookAfter(job: Job, step: Step): boolean {
  return step.do === "awaitReady" ? waitsForGuest(job) : step.do !== "destroy";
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
