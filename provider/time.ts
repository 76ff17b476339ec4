import { setTimeout as sleep } from "node:timers/promises";
import { SteadyError } from "./errors";

/** Every wait and deadline goes through a clock, so that tests can run hours of timeouts in milliseconds. */
export interface Clock {
  /** Milliseconds since the epoch. */
  now(): number;
  /** Rejects if `signal` aborts first. */
  sleep(ms: number, signal?: AbortSignal): Promise<void>;
}

export const systemClock: Clock = {
  now: () => Date.now(),
  sleep: (ms, signal) => sleep(ms, undefined, { signal }),
};

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;

export function formatDuration(ms: number): string {
  if (ms < SECOND) return `${Math.round(ms)}ms`;
  const total = Math.round(ms / SECOND);
  const parts = { h: Math.floor(total / 3600), m: Math.floor(total / 60) % 60, s: total % 60 };
  return Object.entries(parts)
    .map(([unit, count]) => (count > 0 ? `${count}${unit}` : ""))
    .join("");
}

/** Without a reason, each abort would build an error and its stack. */
export const NO_LONGER_NEEDED = new Error("no longer needed");

/** Runs `work`, and rejects with `late()` if it takes longer than `ms`. The signal then tells `work` to let go. */
export async function withDeadline<T>(
  clock: Clock,
  ms: number,
  late: () => Error,
  work: (signal: AbortSignal) => Promise<T>,
): Promise<T> {
  const timer = new AbortController();
  const overdue = new AbortController();
  try {
    return await new Promise<T>((resolve, reject) => {
      const expire = (): void => {
        reject(late());
        overdue.abort();
      };
      clock.sleep(ms, timer.signal).then(expire, () => {});
      work(overdue.signal).then(resolve, reject);
    });
  } finally {
    timer.abort(NO_LONGER_NEEDED);
  }
}

/** What a probe returns while the condition doesn't hold yet. */
export class NotYet {
  /** `hint` is a sentence for the timeout's message. A wait that ends well never shows it. */
  constructor(
    readonly lastSeen: string,
    readonly hint?: string,
  ) {}
}

export interface Wait {
  clock: Clock;
  /** Completes "waiting for …". */
  what: string;
  timeout: number;
  progress?: (text: string) => void;
  /** How late we may notice, as a share of the time spent so far. Default: a fifth. */
  lateness?: number;
  /** The longest pause between two probes. */
  maxPause?: number;
  /** Resolves when an event makes the next probe worth making early. It is called before each probe. */
  wake?: (signal: AbortSignal) => Promise<void>;
}

const FIRST_PAUSE = 40;

/** Probes until there is a result. The pauses start short, and grow with the time spent. */
export async function waitUntil<T>(wait: Wait, probe: () => Promise<T | NotYet>): Promise<T> {
  const { clock, what, timeout, lateness = 1 / 5, maxPause = SECOND } = wait;
  const began = clock.now();
  for (;;) {
    const round = new AbortController();
    try {
      const woken = wait.wake?.(round.signal).catch(() => new Promise<void>(() => {}));
      const result = await probe();
      if (!(result instanceof NotYet)) return result;

      const spent = clock.now() - began;
      if (spent >= timeout) {
        const message = `Gave up waiting for ${what} after ${formatDuration(timeout)}: ${result.lastSeen}.`;
        throw new SteadyError("timeout", result.hint ? `${message} ${result.hint}` : message);
      }
      if (spent >= SECOND) wait.progress?.(`waiting for ${what} (${formatDuration(spent)}): ${result.lastSeen}`);
      const pause = Math.min(Math.max(spent * lateness, FIRST_PAUSE), maxPause, timeout - spent);
      await Promise.race([clock.sleep(pause, round.signal), ...(woken ? [woken] : [])]);
    } finally {
      round.abort(NO_LONGER_NEEDED);
    }
  }
}
