import { fail } from "./errors";

export type Sleep = (ms: number, signal?: AbortSignal) => Promise<void>;

/** True if the event came within the time. No timer outlives the wait. */
export async function within(sleep: Sleep, ms: number, event: Promise<unknown>): Promise<boolean> {
  const over = new AbortController();
  try {
    return await Promise.race([event.then(() => true), sleep(ms, over.signal).then(() => false)]);
  } finally {
    over.abort();
  }
}

export interface LockRequest {
  sleep: Sleep;
  timeout: number;
  shared?: boolean;
}

interface Holder {
  shared: boolean;
}

/** The locks that the API does not show: each VM's lock file, and each storage's. */
export class Locks {
  private readonly holders = new Map<string, Set<Holder>>();
  private readonly waiting = new Map<string, Map<Holder, () => void>>();

  /** Takes the lock whoever has it, as something outside the API would. Returns the release. */
  seize(name: string): () => void {
    const holder = { shared: false };
    this.admit(name, holder);
    return () => this.release(name, holder);
  }

  async hold<T>(name: string, complaint: string, request: LockRequest, work: () => T | Promise<T>): Promise<T> {
    const holder = { shared: request.shared ?? false };
    try {
      if (this.isFree(name, holder)) this.admit(name, holder);
      else if (!(await within(request.sleep, request.timeout, this.queue(name, holder)))) fail(complaint);
      return await work();
    } finally {
      this.release(name, holder);
    }
  }

  private isFree(name: string, { shared }: Holder): boolean {
    return [...(this.holders.get(name) ?? [])].every((other) => shared && other.shared);
  }

  private admit(name: string, holder: Holder): void {
    this.holders.set(name, (this.holders.get(name) ?? new Set<Holder>()).add(holder));
  }

  private queue(name: string, holder: Holder): Promise<void> {
    const line = this.waiting.get(name) ?? new Map<Holder, () => void>();
    this.waiting.set(name, line);
    return new Promise((resolve) => line.set(holder, resolve));
  }

  private release(name: string, holder: Holder): void {
    const line = this.waiting.get(name);
    line?.delete(holder);
    this.holders.get(name)?.delete(holder);
    for (const [next, wake] of line ?? []) {
      if (!this.isFree(name, next)) break;
      line?.delete(next);
      this.admit(name, next);
      wake();
    }
  }
}
