import { formatDuration, MINUTE, SECOND } from "../time";
import type { Context } from "./job";

/** For an update that has no `customTimeouts`. */
const DEFAULT_PATIENCE = 30 * MINUTE;
/** Power is restored even after the deadline. */
const LEAST_TO_RESTORE = 5 * MINUTE;
const LONGEST_PAUSE = 30 * SECOND;
const PROGRESS_EVERY = 5 * SECOND;

/** How long a job goes on trying while it owes a VM power. The time runs from the first of a row of failures. */
export class Patience {
  private failingSince?: number;

  constructor(private readonly context: Pick<Context, "clock" | "deadline" | "reporter">) {}

  /** Milliseconds that are left to make the change. */
  get toChange(): number {
    const { clock, deadline } = this.context;
    return Math.max(0, (deadline ?? this.since + DEFAULT_PATIENCE) - clock.now());
  }

  /** Milliseconds that are left to get the VM running, on any settings. */
  get toRestore(): number {
    return Math.max(this.toChange, this.since + LEAST_TO_RESTORE - this.context.clock.now());
  }

  noteFailure(): void {
    this.failingSince = this.since;
  }

  noteProgress(): void {
    this.failingSince = undefined;
  }

  /** Says what the VM is waiting for, and pauses before the next try. */
  async pause(cause: string): Promise<void> {
    const { clock, reporter } = this.context;
    this.noteFailure();
    const end = clock.now() + Math.min(Math.max((clock.now() - this.since) / 2, SECOND / 4), LONGEST_PAUSE);
    while (clock.now() < end) {
      reporter.progress(`trying for ${formatDuration(this.toRestore)} more to bring the VM back: ${cause}`);
      await clock.sleep(Math.min(end - clock.now(), PROGRESS_EVERY));
    }
  }

  private get since(): number {
    return this.failingSince ?? this.context.clock.now();
  }
}
