import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import fc from "fast-check";
import type { Site } from "../sites/site";
import { type Baseline, type Case, FAULTS, type Outcome, recordBaseline, runCase } from "./case";
import { OPERATIONS } from "./operations";

export type Tally = Record<Outcome, number> & { failures: string[] };

/** Real milliseconds. A run that never ends breaks the promise too. */
const STUCK_AFTER = 240_000;

export async function withSite<T>(open: () => Promise<Site>, use: (site: Site) => Promise<T>): Promise<T> {
  const site = await open();
  const timer = new AbortController();
  const stuck = setTimeout(STUCK_AFTER, undefined, timer).then(() =>
    assert.fail(`stuck after ${site.calls().at(-1)?.label}`),
  );
  return Promise.race([use(site), stuck]).finally(() => (timer.abort(), site.close()));
}

/** Every call, with every fault that can strike it, and then with the change kept and with it reverted. */
function casesOf(operation: string, { calls }: Baseline, platform: Site["platform"]): Case[] {
  const { revertible, expect } = OPERATIONS[operation];
  const hasVm = expect !== null || operation === "delete";
  return calls.flatMap(({ label, nth, writes }) =>
    FAULTS.filter((fault) =>
      fault === "fail task" ? writes && platform !== "libvirt" : hasVm || !fault.startsWith("someone"),
    )
      // Dying after a read is the same as dying before the next call.
      .filter((fault) => writes || fault !== "die after")
      .flatMap((fault) =>
        (revertible ? (["kept", "reverted"] as const) : (["kept"] as const)).map((afterwards) => ({
          operation,
          label,
          nth,
          fault,
          afterwards,
        })),
      ),
  );
}

export interface Selection {
  /** At most this many cases, drawn by `seed`. */
  limit?: number;
  seed?: number;
  /** A case runs if its description matches. */
  only?: RegExp;
  /** This worker's number, and how many there are. */
  shard?: [number, number];
}

export const describeCase = ({ operation, label, nth, fault, afterwards }: Case) =>
  `${operation} | ${label} #${nth} | ${fault} | ${afterwards}`;

export async function sweep(
  open: () => Promise<Site>,
  { limit = Infinity, seed = 1, only, shard = [0, 1] }: Selection,
  onFailure?: (failure: string) => void,
): Promise<Tally> {
  const { platform, args } = await withSite(open, async (site) => site);
  const baselines = new Map<string, Baseline>();
  for (const [name, { needsTokens, needsHeadroom }] of Object.entries(OPERATIONS)) {
    if ((needsTokens && !args.token) || (needsHeadroom && platform === "hypercore")) continue;
    baselines.set(name, await withSite(open, (site) => recordBaseline(site, name)));
  }
  const all = [...baselines]
    .flatMap(([name, baseline]) => casesOf(name, baseline, platform))
    .filter((each) => only?.test(describeCase(each)) ?? true);
  const size = Math.min(limit, all.length);
  const [chosen] = fc.sample(fc.shuffledSubarray(all, { minLength: size, maxLength: size }), { seed, numRuns: 1 });

  const tally: Tally = { held: 0, "not reached": 0, unheard: 0, failures: [] };
  for (const each of chosen.filter((_, index) => index % shard[1] === shard[0])) {
    await withSite(open, (site) => runCase(site, each, baselines.get(each.operation)!)).then(
      (outcome) => tally[outcome]++,
      (error: Error) => {
        tally.failures.push(`${describeCase(each)}\n    ${error.message.replaceAll("\n", "\n    ")}`);
        onFailure?.(tally.failures.at(-1)!);
      },
    );
  }
  return tally;
}
