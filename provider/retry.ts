import { failedAs } from "./errors";
import { type Clock, SECOND } from "./time";

export interface RetryPolicy {
  /** How many tries there are in all. */
  tries: number;
  /** The pause after the first failure. Each further one is twice as long. Default: a quarter of a second. */
  firstPause?: number;
  /** Default: 15 seconds. */
  longestPause?: number;
  /** Draws each pause at random, up to its length, so that rivals for one thing don't try again together. */
  jitter?: boolean;
  /** Which failures are worth another try. Default: {@link mayPass}. */
  when?: (error: unknown) => boolean;
}

/** Whether the hypervisor was busy or silent, so that the same request may work later. */
export function mayPass(error: unknown): boolean {
  return failedAs(error, "busy", "unreachable");
}

/** Waits before the next try if `error` deserves one, and otherwise throws it. */
export async function backOff(clock: Clock, policy: RetryPolicy, failures: number, error: unknown): Promise<void> {
  const { tries, firstPause = SECOND / 4, longestPause = 15 * SECOND, jitter, when = mayPass } = policy;
  if (failures >= tries || !when(error)) throw error;
  const pause = Math.min(firstPause * 2 ** (failures - 1), longestPause);
  await clock.sleep(jitter ? pause * Math.random() : pause);
}

/** Calls `attempt` until it succeeds. It is told whether an earlier try has failed, and so may have left something. */
export async function retry<T>(clock: Clock, policy: RetryPolicy, attempt: (again: boolean) => Promise<T>): Promise<T> {
  for (let failures = 0; ;) {
    try {
      return await attempt(failures > 0);
    } catch (error) {
      await backOff(clock, policy, ++failures, error);
    }
  }
}
