import { readFileSync } from "node:fs";
import { descendantsOf } from "../test/support/process";
import type { Stack } from "../test/support/stack";

type Figures = Record<string, number>;

export class Bench {
  private readonly cleanUps: (() => unknown)[] = [];

  constructor(
    readonly runs: number,
    /** The fleets to preview. */
    readonly sizes: number[],
  ) {}

  after(cleanUp: () => unknown): void {
    this.cleanUps.push(cleanUp);
  }

  async cleanUp(): Promise<void> {
    for (const each of this.cleanUps.toReversed()) await each();
  }

  /** One round measures every contender once, so that a slow spell of the machine falls on them all. */
  async medians<T extends Figures>(round: (index: number) => Promise<T>): Promise<T> {
    const rounds: T[] = [];
    for (let index = 0; index < this.runs; index++) rounds.push(await round(index));
    const median = (key: string): number => rounds.map((each) => each[key]!).sort((a, b) => a - b)[this.runs >> 1]!;
    return Object.fromEntries(Object.keys(rounds[0]!).map((key) => [key, median(key)])) as T;
  }
}

/** In milliseconds. */
export async function time(work: () => Promise<unknown>): Promise<number> {
  const began = performance.now();
  await work();
  return performance.now() - began;
}

export function duration(ms: number): string {
  return ms < 1000 ? `${ms.toFixed(0)} ms` : `${(ms / 1000).toFixed(1)} s`;
}

export function print(work: string, result: string, target: string, met: boolean): void {
  console.log(`${met ? "met   " : "MISSED"}  ${work.padEnd(71)} ${result} (target: ${target})`);
}

export function printRatio(work: string, ours: number, baseline: number, atMost: number): void {
  const result = `${duration(ours)} against ${duration(baseline)}: ${(ours / baseline).toFixed(2)}x`;
  print(work, result, `${atMost}x at most`, ours <= atMost * baseline);
}

function highWaterMark(pid: number): number {
  try {
    return Number(/VmHWM:\s*(\d+)/.exec(readFileSync(`/proc/${pid}/status`, "utf8"))?.[1] ?? 0) * 1024;
  } catch {
    return 0; // It has just ended.
  }
}

/** The peak memory, in MB, of the provider's process and its children during a command. Watching costs time. */
export async function peakMemory(stack: Stack, args?: string[], env?: NodeJS.ProcessEnv): Promise<number> {
  const running = stack.spawn(args, { env });
  let peak = 0;
  const watch = setInterval(() => {
    const hosts = descendantsOf(running.pid).filter(({ command }) =>
      /resource-pulumi-nodejs|dynamic-prov/.test(command),
    );
    const all = hosts.flatMap((host) => [host, ...descendantsOf(host.pid)]);
    const together = all.reduce((sum, { pid }) => sum + highWaterMark(pid), 0);
    peak = Math.max(peak, together);
  }, 200);
  const { code, text } = await running.done.finally(() => clearInterval(watch));
  if (code !== 0 || peak === 0) throw new Error(`Could not measure the provider's memory:\n${text}`);
  return Math.round(peak / 1e6);
}
