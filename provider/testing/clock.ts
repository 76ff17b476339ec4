import { setTimeout } from "node:timers/promises";

/** Every delay in a simulator goes through this, so that a test can run it on fast or virtual time. */
export interface SimulatorClock {
  /** Milliseconds since the epoch. */
  now(): number;
  /** Ends early, by resolving or rejecting, when the signal aborts. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
}

export const wallClock: SimulatorClock = {
  now: () => Date.now(),
  sleep: (ms, signal) => setTimeout(ms, undefined, { signal }),
};

/** Sleeps, and always rejects once the signal has aborted. A zero delay never reaches the clock. */
export async function pause(clock: SimulatorClock, ms: number, signal: AbortSignal): Promise<void> {
  if (ms > 0 && !signal.aborted) await clock.sleep(ms, signal);
  signal.throwIfAborted();
}
