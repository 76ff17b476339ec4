/**
 * The cluster's future, without timers. Whoever is about to look at the cluster calls `catchUp` first, and whatever
 * fell due since then happens in order, each thing seeing its own due time as the present.
 */
export class Timeline {
  private readonly due: { at: number; happen: () => void }[] = [];
  now: number;

  constructor(private readonly clock: { now(): number }) {
    this.now = clock.now();
  }

  after(ms: number, happen: () => void): void {
    const at = this.now + ms;
    this.due.splice(this.due.findLastIndex((earlier) => earlier.at <= at) + 1, 0, { at, happen });
  }

  catchUp(): void {
    const present = this.clock.now();
    for (let next = this.due[0]; next && next.at <= present; next = this.due[0]) {
      this.due.shift();
      this.now = next.at;
      next.happen();
    }
    this.now = present;
  }
}

export function seconds(ms: number): number {
  return Math.floor(ms / 1000);
}
