import { HOUR, NotYet, waitUntil } from "../time";
import { Abandoned, capped, type Job } from "./job";
import type { Tracker } from "./tracker";

/** What is in place while a job owes its VM power: a guard that outlives us, and a hold on our own slow work. */
export class Safeguards {
  private guarded?: Job;
  private endHold?: () => void;

  constructor(private readonly tracker: Tracker) {}

  /** Waits until no slow work of ours could keep a start waiting, and lets none begin. */
  async holdSlowWork(job: Job): Promise<void> {
    const { vms, clock, reporter } = job;
    if (!vms.holdSlowWork || this.endHold) return;
    const wait = { clock, what: "its turn to restart", timeout: capped(job, 48 * HOUR), progress: reporter.progress };
    this.endHold = await waitUntil(wait, async () => {
      if (await job.abandoned()) throw new Abandoned();
      return vms.holdSlowWork?.() ?? new NotYet("its start would have to wait for an image");
    });
  }

  /** Call it before each step. */
  async update(job: Job): Promise<void> {
    if (!this.tracker.owesPower) return this.guarded && this.end();
    if (this.guarded?.desired !== job.desired) await this.brief(job);
  }

  /** Tells the guard where the job stands. */
  async brief(job: Job): Promise<void> {
    const { vm, record, progress } = this.tracker;
    const { desired, borrowed, run } = (this.guarded = job);
    await job.guard?.owe({ job: { vm: job.vm, record: job.record, desired, borrowed, run }, vm, record, progress });
  }

  end(): void {
    this.guarded?.guard?.release();
    this.endHold?.();
    this.guarded = this.endHold = undefined;
  }
}
