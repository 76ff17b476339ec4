/** Writes take turns, so a VM that is off must not have an upload ahead of its start. Each waits for the other. */
export class SlowWork {
  private underWay = 0;
  private readonly holds = new Set<Promise<void>>();

  /** Runs `work` once no VM is being restarted. */
  async run<T>(work: () => Promise<T>): Promise<T> {
    while (this.holds.size > 0) await Promise.all(this.holds);
    this.underWay++;
    return work().finally(() => this.underWay--);
  }

  /** Keeps slow work from beginning until the result is called. It gives nothing while some is under way. */
  hold(): (() => void) | undefined {
    if (this.underWay > 0) return undefined;
    let end = (): void => {};
    const held = new Promise<void>((resolve) => (end = resolve));
    this.holds.add(held);
    return () => {
      this.holds.delete(held);
      end();
    };
  }
}
