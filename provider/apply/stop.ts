import type { Stop, VmDriver } from "../drivers/contract";
import type { ObservedVm } from "../drivers/model";
import { failedAs, SteadyError } from "../errors";
import { DEFAULT_SHUTDOWN } from "../schema/lifecycle";
import { formatDuration, MINUTE, NotYet, SECOND, waitUntil } from "../time";
import { capped, type Job } from "./job";
import type { Tracker } from "./tracker";

/** A guest that is still booting misses the request, and says nothing. */
const ASK_AGAIN_AFTER = 3 * SECOND;
const FORCE_TIMEOUT = 2 * MINUTE;
/** How long a platform gets to start a VM whose restart it has taken over. */
const PLATFORM_START_TIMEOUT = 15 * SECOND;

/** The guest is still up, and there is no request left for it to obey. */
export class ShutdownRefused extends SteadyError {}

/** A stop takes proof that the VM will still be there, and can start again. */
export async function refuseUnsafeStop(vms: VmDriver, vm: ObservedVm, request: Stop): Promise<void> {
  const obstacle = await vms.validateStop?.(vm, request);
  if (obstacle) throw new SteadyError("refused", obstacle);
}

/** Takes the VM down: politely until the deadline, then by force if that is allowed. */
export async function stop(job: Job, tracker: Tracker): Promise<void> {
  const shutdown = new Shutdown(job, tracker);
  tracker.progress.asked = true;
  await tracker.safeguards.update(job);
  await shutdown.run();
}

class Shutdown {
  private readonly boot?: string;
  private readonly force: boolean;
  /** How long the guest gets. */
  private readonly allowed: number;
  private askedAt = -Infinity;
  private accepted: boolean;
  /** Whether any request may have reached the guest, such as one whose reply was lost. */
  private mayObey: boolean;
  private failure?: SteadyError;
  /** A lock that came while we waited. The platform may have accepted our requests, and then dropped them. */
  private lock?: string;

  constructor(
    private readonly job: Job,
    private readonly tracker: Tracker,
  ) {
    const { timeout, force } = job.desired.lifecycle.shutdown ?? DEFAULT_SHUTDOWN;
    this.boot = tracker.vm.boot;
    this.force = force;
    this.allowed = Math.max(capped(job, timeout), Math.min(timeout, 10 * SECOND));
    this.accepted = tracker.progress.handedOver;
    this.mayObey = tracker.progress.asked;
  }

  async run(): Promise<void> {
    const { job, tracker, allowed } = this;
    job.reporter.progress("shutting down");
    if (tracker.vm.power !== "crashed") await this.askAndWait();
    if (tracker.progress.handedOver) await this.letPlatformStart();
    if (this.hasGoneDown()) return;

    const crashed = tracker.vm.power === "crashed";
    if (!crashed && this.lock) throw new SteadyError("busy", `It was ${this.lock} while it was asked to shut down.`);
    const late = `did not shut down within ${formatDuration(allowed)}`;
    if (!crashed && !this.force) {
      const remedy = "Raise shutdown.timeout, or allow shutdown.force. The guest may still obey late";
      throw new ShutdownRefused("timeout", `It ${late}. ${remedy}.`);
    }
    job.reporter.warn(`forced off: the guest ${crashed ? "had crashed" : late}.`);
    await job.vms.forceOff(tracker.vm);
    await this.until(FORCE_TIMEOUT, () => this.hasGoneDown());
  }

  /** The guest's time runs from when a request was accepted. One that was never asked is not forced off. */
  private async askAndWait(): Promise<void> {
    const isOver = (): boolean => this.hasGoneDown() || this.tracker.vm.power === "crashed";
    const ask = (): Promise<void> => this.ask();
    await this.until(ASK_AGAIN_AFTER, () => this.accepted || isOver(), ask).catch((error: unknown) => {
      throw this.failure && failedAs(error, "timeout") ? this.failure : error;
    });
    if (!isOver()) await this.until(this.allowed, isOver, ask).catch(unlessTimedOut);
  }

  private async ask(): Promise<void> {
    const { job, tracker, failure } = this;
    const { vms, clock } = job;
    const { vm } = tracker;
    // The first refusal may only mean that the VM had just gone off, so it counts once a look has shown otherwise.
    if (failure && !this.mayObey) throw new ShutdownRefused(failure.kind, failure.message);
    if (this.accepted && job.cancelled()) await this.handOver();
    if (tracker.progress.handedOver || clock.now() - this.askedAt < ASK_AGAIN_AFTER) return;

    this.askedAt = clock.now();
    try {
      if (vm.power === "paused") await vms.resume(vm, job.reporter);
      await vms.requestShutdown(vm, this.force ? this.allowed : Infinity);
      this.accepted = this.mayObey = true;
    } catch (error) {
      if (!(error instanceof SteadyError)) throw error;
      this.failure = error;
      this.accepted ||= vm.power === "stopping";
      this.mayObey ||= this.accepted || !failedAs(error, "refused", "denied");
    }
  }

  /** A kill may follow a signal at any moment, and may take the guardian too. The platform outlives both. */
  private async handOver(): Promise<void> {
    const { job, tracker } = this;
    if (!job.vms.handOverRestart || !tracker.owesPower || tracker.progress.handedOver) return;
    // Told first: a further request to shut down could reach the guest after its start.
    tracker.progress.handedOver = true;
    await tracker.safeguards.brief(job);
    const taken = await job.vms.handOverRestart(tracker.vm, this.allowed).catch(() => false);
    tracker.progress.handedOver = taken;
  }

  private async letPlatformStart(): Promise<void> {
    const { tracker } = this;
    const hasStarted = (): boolean => tracker.vm.power !== "stopped";
    if (!hasStarted()) await this.until(PLATFORM_START_TIMEOUT, hasStarted).catch(unlessTimedOut);
    tracker.progress.handedOver = false;
  }

  /** It may have been started again between two looks. */
  private hasGoneDown(): boolean {
    const { power, boot } = this.tracker.vm;
    return power === "stopped" || (boot !== undefined && this.boot !== undefined && boot !== this.boot);
  }

  private async until(timeout: number, holds: () => boolean, beforeLook?: () => Promise<void>): Promise<void> {
    const { tracker } = this;
    const { vms, clock, reporter } = this.job;
    const wake = vms.nextEvent && ((signal: AbortSignal): Promise<void> => vms.nextEvent!(tracker.vm, signal));
    const wait = { clock, what: "the VM to stop", timeout, progress: reporter.progress, maxPause: 150, wake };
    await waitUntil(wait, async () => {
      await beforeLook?.();
      const { power, busy } = await tracker.look();
      this.lock ??= busy;
      return holds() || new NotYet(`it is ${power}`);
    });
  }
}

function unlessTimedOut(error: unknown): void {
  if (!failedAs(error, "timeout")) throw error;
}
