import { isDeepStrictEqual } from "node:util";
import { type ObservedVm, pathOf } from "../drivers/model";
import { failedAs, SteadyError } from "../errors";
import { refuseIfAny } from "../schema/problem";
import { SECOND } from "../time";
import type { Desired } from "./desired";
import { HandsOff, type Job, outOfTime } from "./job";
import { withFlight, withSwapMade } from "./journal";
import { needsRestart, type Plan, plan, type Step } from "./plan";
import { awaitReady, drain, waitsForGuest } from "./ready";
import { encodeRecord, isNew, type OwnerRecord } from "./record";
import { StaysUp, stop, stoppingUntil } from "./stop";
import type { Tracker } from "./tracker";

/** How often one step is tried, whether it fails or has no effect. */
const MAX_TRIES = 6;
const MAX_STARTS = 3;
const MAX_ROLLBACK_TRIES = 3;

type Action = Step | { do: "saveRecord" };

/** Observes, plans, takes one step, and looks again. A killed run's successor takes the very same path. */
export class Loop {
  /** Whether the guest has been down, or was asked to go down. */
  interrupted = false;
  started = false;
  /** The last one made while the flight was open: once that closes, the old settings are forgotten. */
  lastPlan?: Plan;
  private readonly tries = new Map<string, number>();
  private readonly prepared = new Set<string>();
  private mayStop?: boolean;
  private refusal?: { action: string; error: SteadyError };

  constructor(
    private readonly job: Job,
    private readonly tracker: Tracker,
    private desired: Desired,
  ) {}

  async run(): Promise<Plan> {
    for (;;) {
      await this.tracker.waitWhileBusy();
      const next = this.replan();
      const step = next.steps.find((each) => each.do !== "prepare" || !this.prepared.has(keyOf(each)));
      await this.checkCourse(next);
      if (await this.awaitTurn(next)) continue;

      const { vm, record } = this.tracker;
      this.tracker.record = next.record;
      if (step?.do === "stop") this.announceStop();
      const action: Action | undefined =
        this.needsSaving() && !this.goesAheadOfRecord(step) ? { do: "saveRecord" } : step;
      if (!action) return next;
      await this.attempt(action);
      if (action.do !== "awaitReady" || waitsForGuest(this.job)) await this.tracker.look();
      if (action.do === "saveRecord" && !next.record.flight) this.reopenIfDisksChanged(vm, record);
    }
  }

  /** No look shows a disk that a killed run is still allocating. It lands as our write waits for the VM's lock. */
  private reopenIfDisksChanged(plannedOn: ObservedVm, open: OwnerRecord): void {
    if (!isDeepStrictEqual(plannedOn.stored.disks, this.tracker.vm.stored.disks)) this.tracker.record = open;
  }

  private replan(): Plan {
    const { tracker, job } = this;
    if (tracker.vm.power === "stopped") {
      tracker.record = withFlight(tracker.record, { stoppingUntil: undefined });
      this.desired = { ...this.desired, restartBecause: undefined };
      this.interrupted = true;
    }
    const situation = { desired: this.desired, record: tracker.record, vm: tracker.vm, rules: job.vms };
    const next = plan(situation, job.clock.now());
    if (tracker.record.flight ?? next.record.flight) this.lastPlan = next;
    return next;
  }

  private async checkCourse(next: Plan): Promise<void> {
    const { job, tracker } = this;
    refuseIfAny(next.problems);
    if (next.steps.length === 0 && tracker.isSaved) return;
    if (!tracker.owesPower && !this.desired.rollback) {
      if (await job.abandoned()) throw new HandsOff("Pulumi has gone away.");
      if (job.clock.now() >= (job.deadline ?? Infinity)) throw outOfTime();
    }

    const stops = next.steps.some((step) => step.do === "stop");
    this.mayStop ??= stops || tracker.vm.power !== "running";
    const forcing = next.differences.filter(needsRestart).map(({ change }) => pathOf(change));
    if (stops && forcing.length > 0 && (!this.mayStop || this.started)) {
      const what = `${forcing.join(", ")} did not reach the running guest`;
      throw new SteadyError(
        "refused",
        `${what}, and no further restart was foretold. The next preview shows what it takes.`,
      );
    }
  }

  /** A turn is taken before anything is written, so that a member that is held back stays untouched. */
  private async awaitTurn({ steps, ends }: Plan): Promise<boolean> {
    const { group } = this.job;
    if (!group || this.tries.has("turn") || this.desired.rollback || !this.isRestart(steps, ends)) return false;
    this.tries.set("turn", 1);
    await group.awaitTurn();
    await this.tracker.look();
    return true;
  }

  private isRestart(steps: Step[], ends: Plan["ends"]): boolean {
    const { vm, record } = this.tracker;
    const up = vm.power === "running" && !record.flight?.stoppingUntil;
    return up && !isNew(record) && ends === "running" && steps.some((step) => step.do === "stop");
  }

  /** Written before the request, so that a successor knows that the guest may be on its way down. */
  private announceStop(): void {
    const { tracker, job } = this;
    if (this.mustDrain() || (tracker.record.flight?.stoppingUntil ?? 0) > job.clock.now()) return;
    tracker.record = withFlight(tracker.record, { stoppingUntil: stoppingUntil(job) });
  }

  private mustDrain(): boolean {
    const { steps = [], ends = "stopped" } = this.lastPlan ?? {};
    const hasCommand = this.job.lifecycle.restartGroup?.drain !== undefined;
    return hasCommand && !this.desired.rollback && !this.tries.has("drain") && this.isRestart(steps, ends);
  }

  /** A record that can't be written must not keep a rollback from restoring power. */
  private needsSaving(): boolean {
    const { tracker } = this;
    const givenUp = this.desired.rollback && (this.tries.get("saveRecord") ?? 0) >= 2;
    const unstamped = tracker.record.flight && tracker.record.run !== this.job.run;
    return !givenUp && (!tracker.isSaved || Boolean(unstamped));
  }

  private goesAheadOfRecord(step?: Step): boolean {
    // Some platforms take no write while a VM's memory is saved.
    if (step?.do === "resume") return this.tracker.vm.power === "saved";
    // That the guest has gone down is plain to see while it is off, so the news can travel with a change.
    return step?.do === "apply" && this.tracker.lacksOnlyTheStop;
  }

  private async attempt(action: Action): Promise<void> {
    const key = keyOf(action);
    // A refusal can mean that someone else just did the job. If the same step is still needed, it stands.
    if (this.refusal?.action === key) throw this.refusal.error;
    const tries = (this.tries.get(key) ?? 0) + 1;
    if (action.do !== "saveRecord") this.tries.delete("saveRecord");
    this.tries.set(key, tries);
    if (tries > (action.do === "start" && this.started ? MAX_STARTS : MAX_TRIES)) throw noEffect(action);

    try {
      await this.perform(action);
      this.refusal = undefined;
    } catch (error) {
      if (action.do === "saveRecord" && this.desired.rollback && error instanceof SteadyError) return;
      if (error instanceof StaysUp) this.tracker.record = withFlight(this.tracker.record, { stoppingUntil: undefined });
      if (error instanceof HandsOff || error instanceof StaysUp || action.do === "awaitReady") throw error;
      // A rollback asks only for what worked before, and has nothing to fall back on, so it doesn't take the first no.
      if (this.desired.rollback && error instanceof SteadyError && tries < MAX_ROLLBACK_TRIES) await this.pause(tries);
      else if (failedAs(error, "refused")) this.refusal = { action: key, error };
      else if (!failedAs(error, "busy", "unreachable") || tries >= MAX_TRIES) throw error;
      else await this.pause(tries);
    }
  }

  private pause(tries: number): Promise<void> {
    return this.job.clock.sleep((SECOND / 4) * 2 ** (tries - 1));
  }

  private async perform(action: Action): Promise<void> {
    const { job, tracker } = this;
    const { vms, reporter } = job;
    const { vm } = tracker;
    switch (action.do) {
      case "saveRecord":
        return tracker.save();
      case "resume":
        return vms.resume(vm, reporter);
      case "prepare":
        await vms.prepare?.(vm, action.change, reporter);
        this.prepared.add(keyOf(action));
        return;
      case "apply":
        return this.apply(action);
      case "stop":
        if (this.mustDrain()) {
          await drain(job, vm);
          this.tries.set("drain", 1);
          return;
        }
        return stop(job, vm, () => tracker.look());
      case "start":
        reporter.progress("starting");
        await vms.start(vm, reporter);
        this.started = true;
        return;
      case "awaitReady":
        if (await awaitReady(job, tracker)) tracker.record = withFlight(tracker.record, { awaitsReady: undefined });
        return;
      case "discard":
        await vms.discard(vm, action.leftovers);
        tracker.record = { ...tracker.record, trash: undefined };
    }
  }

  private async apply({ changes, when }: Extract<Step, { do: "apply" }>): Promise<void> {
    const { job, tracker } = this;
    const wasOff = tracker.vm.power === "stopped";
    job.reporter.progress(`changing ${changes.map(pathOf).join(", ")}`);
    const record = tracker.lacksOnlyTheStop ? encodeRecord(tracker.record) : undefined;
    await job.vms.apply(tracker.vm, changes, when, job.reporter, record);
    tracker.record = changes.reduce(withSwapMade, tracker.record);

    // If someone started it during the write, and the platform can't say what the guest got, only a restart can tell.
    const swapped = changes.some((change) => "swap" in change);
    if (wasOff && (await tracker.look()).power === "running" && (swapped || !tracker.vm.running)) {
      this.desired = { ...this.desired, restart: "allow", restartBecause: "it was started during the change" };
    }
  }
}

function keyOf(action: Action): string {
  if (action.do === "prepare") return `prepare ${action.change.swap.generation}`;
  return action.do === "apply" ? action.changes.map((change) => `${change.kind} ${pathOf(change)}`).join() : action.do;
}

function noEffect(action: Action): SteadyError {
  const subject = action.do === "apply" ? action.changes.map(pathOf).join(", ") : "its record";
  const message = ["apply", "saveRecord"].includes(action.do)
    ? `The hypervisor accepts the change to ${subject}, but it doesn't read back. Is something else changing this VM?`
    : "It doesn't stay in the power state that it is put in. Check the guest's console, and the hypervisor's log.";
  return new SteadyError("refused", message);
}
