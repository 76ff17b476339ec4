import { performance } from "node:perf_hooks";
import { setTimeout as realSleep } from "node:timers/promises";

/** Longer timers are deadlines, which must not pass just because a disk or another process is slow. */
const SHORT = 5000;

/**
 * Jumps to the next timer whenever this process has nothing else to do, so that minutes of waiting take milliseconds.
 * Give the same one to a simulator and to the code under test. Tests that share a process must not overlap on it.
 */
export class VirtualClock {
  private time = Date.now();
  private readonly timers = new Set<{ at: number; fire: () => void }>();
  private pumping = false;

  /** `patience` is about how many milliseconds of silence it takes for a deadline to pass. */
  constructor(public patience = 150) {}

  now = () => this.time;

  /** Lets time pass at once. */
  skip(ms: number) {
    this.time += ms;
  }

  sleep = (ms: number, signal?: AbortSignal) =>
    new Promise<void>((resolve, reject) => {
      if (signal?.aborted) return reject(signal.reason);
      const abort = () => {
        this.timers.delete(timer);
        reject(signal!.reason);
      };
      const fire = () => {
        signal?.removeEventListener("abort", abort);
        resolve();
      };
      const timer = { at: this.time + ms, fire };
      signal?.addEventListener("abort", abort, { once: true });
      this.timers.add(timer);
      void this.pump();
    });

  private async pump() {
    if (this.pumping) return;
    this.pumping = true;
    // Silence is counted in rounds, not by the wall clock, which also runs while this process is kept off the CPU.
    for (let quiet = 0; this.timers.size > 0; quiet++) {
      const before = performance.eventLoopUtilization();
      // Beside a real daemon, most of the time is spent waiting for it. Waking each millisecond then costs much CPU.
      const rounds = quiet > 0 && this.patience > SHORT ? 8 : 1;
      await realSleep(rounds);
      quiet += rounds - 1;
      const { idle, active } = performance.eventLoopUtilization(before);
      if (active > idle) {
        quiet = 0;
        continue;
      }
      const at = Math.min(...[...this.timers].map((timer) => timer.at));
      if (at === Infinity || (at - this.time > SHORT && quiet < this.patience)) continue;
      this.time = Math.max(this.time, at);
      for (const timer of this.timers) if (timer.at <= this.time && this.timers.delete(timer)) timer.fire();
      quiet = 0;
    }
    this.pumping = false;
  }
}
