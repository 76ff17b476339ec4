import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import type { Site } from "../sites/site";
import { histories, liveThrough } from "./history";
import { sweep, withSite } from "./plan";

/** CI's share of `npm run sweep`. */
export function sweepShare(
  title: string,
  open: () => Promise<Site>,
  counts: { cases: number; histories: number },
  options = {},
) {
  void test(`the promise holds under a seeded share of faults, on ${title}`, options, async () => {
    const { failures, held } = await sweep(open, { limit: counts.cases });
    assert.deepEqual(failures, []);
    assert.ok(held >= counts.cases / 2);
  });

  void test(
    `it holds through random histories of edits, faults and outside changes, on ${title}`,
    options,
    async () => {
      const property = fc.asyncProperty(histories, (history) => withSite(open, (site) => liveThrough(site, history)));
      await fc.assert(property, {
        seed: Number(process.env.SEED ?? 7),
        numRuns: Number(process.env.HISTORIES ?? counts.histories),
      });
    },
  );
}
