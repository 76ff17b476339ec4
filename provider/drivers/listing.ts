import { type Clock, MINUTE } from "../time";

const KEEPS = MINUTE;

/** An answer that many resources of a run need at once, and can share. */
export class Listing<T> {
  private last?: { asked: number; answer: Promise<T> };
  private next?: Promise<T>;

  constructor(
    private readonly clock: Clock,
    private readonly ask: () => Promise<T>,
  ) {}

  recent(): Promise<T> {
    return this.last && this.clock.now() - this.last.asked < KEEPS ? this.last.answer : this.fresh();
  }

  /** From a request sent after this call. All who come while one is under way share the next. */
  fresh(): Promise<T> {
    const send = (): Promise<T> => {
      this.next = undefined;
      const sent = (this.last = { asked: this.clock.now(), answer: this.ask() });
      sent.answer.catch(() => (sent.asked = -Infinity));
      return sent.answer;
    };
    return (this.next ??= Promise.resolve(this.last?.answer).then(send, send));
  }

  get(fresh: boolean): Promise<T> {
    return fresh ? this.fresh() : this.recent();
  }

  forget(): void {
    if (this.last) this.last.asked = -Infinity;
  }
}

/** One listing for each key, made on first use. */
export function listings<T>(
  clock: Clock,
  ask: (key: string) => Promise<T>,
  made = new Map<string, Listing<T>>(),
): (key: string) => Listing<T> {
  return (key) => {
    const listing = made.get(key) ?? new Listing(clock, () => ask(key));
    made.set(key, listing);
    return listing;
  };
}

/** Asks on first use, and never again. */
export function lazily<T>(ask: () => Promise<T>): () => Promise<T> {
  let answer: Promise<T> | undefined;
  return () => (answer ??= ask());
}
