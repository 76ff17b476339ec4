import { type Clock, NO_LONGER_NEEDED } from "../../time";

/** Aborts its signal once `timeout` has passed with no `restart`. */
export class IdleTimeout {
  private readonly expired = new AbortController();
  private readonly stopped = new AbortController();
  private startedAt: number;
  readonly signal: AbortSignal = this.expired.signal;

  constructor(
    private readonly clock: Clock,
    timeout: number,
  ) {
    this.startedAt = clock.now();
    this.run(timeout).catch(() => {});
  }

  restart(): void {
    this.startedAt = this.clock.now();
  }

  stop(): void {
    this.stopped.abort(NO_LONGER_NEEDED);
  }

  private async run(timeout: number): Promise<void> {
    for (let left = timeout; left > 0; left = this.startedAt + timeout - this.clock.now()) {
      await this.clock.sleep(left, this.stopped.signal);
    }
    this.expired.abort();
  }
}
