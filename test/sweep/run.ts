// Usage: npm run sweep [-- --site NAME... --limit N --seed N --only REGEX --bugs]
import { execFile } from "node:child_process";
import { rmSync } from "node:fs";
import { availableParallelism } from "node:os";
import path from "node:path";
import { parseArgs, promisify } from "node:util";
import pLimit from "p-limit";
import { installPackages, prepareLab } from "../../tools/lab/install";
import { repoDir } from "../../tools/paths";
import { BUGS, plant } from "./bugs";
import type { Tally } from "./plan";

/** How many cases each site runs by default. A case takes seconds on real libvirt. `--limit Infinity` runs all. */
const SITES = {
  "proxmox-8.4": 1230,
  "proxmox-9.2": 1230,
  "hypercore-lenient": 1230,
  "hypercore-strict": 1230,
  libvirt: 160,
};
const SHARDS = 2;

const { values } = parseArgs({
  options: {
    site: { type: "string", multiple: true, default: Object.keys(SITES) },
    limit: { type: "string" },
    seed: { type: "string", default: "1" },
    only: { type: "string" },
    bugs: { type: "boolean" },
  },
});
// A worker spends much of its time waiting for its clock.
const workers = pLimit(2 * availableParallelism());

async function sweepSite(site: string, checkout: string): Promise<Tally> {
  const limit = Math.min(Number(values.limit ?? SITES[site as keyof typeof SITES]), Number.MAX_SAFE_INTEGER);
  const shards = Array.from({ length: SHARDS }, async (_, index): Promise<Tally> => {
    const selection = JSON.stringify({ limit, seed: Number(values.seed), only: values.only, shard: [index, SHARDS] });
    const node = [
      process.execPath,
      "--max-semi-space-size=64",
      "--import",
      "tsx",
      "test/sweep/worker.ts",
      site,
      selection,
    ];
    const [program, ...args] = site === "libvirt" ? [path.join(repoDir, "tools/lab/run"), ...node] : node;
    return workers(async () => {
      const running = promisify(execFile)(program, args, { cwd: checkout, maxBuffer: 2 ** 28 });
      if (!values.bugs) running.child.stderr!.pipe(process.stderr, { end: false });
      return JSON.parse((await running).stdout);
    });
  });
  const tallies = await Promise.all(shards);
  const sum = (key: Exclude<keyof Tally, "failures">) => tallies.reduce((total, tally) => total + tally[key], 0);
  return {
    held: sum("held"),
    unheard: sum("unheard"),
    "not reached": sum("not reached"),
    failures: tallies.flatMap(({ failures }) => failures),
  };
}

const casesIn = ({ held, unheard, failures }: Tally) => held + unheard + failures.length;

async function main() {
  if (values.site.includes("libvirt")) await installPackages().then(prepareLab);
  const sites = values.site.toReversed();
  if (values.bugs) {
    for (const name of Object.keys(BUGS)) {
      const copy = plant(name);
      const tallies = await Promise.all(sites.map((site) => sweepSite(site, copy))).finally(() =>
        rmSync(copy, { recursive: true }),
      );
      const caught = tallies.flatMap(({ failures }) => failures).length;
      console.log(
        `${name}: caught by ${caught} of ${tallies.reduce((total, tally) => total + casesIn(tally), 0)} cases`,
      );
      if (caught === 0) process.exitCode = 1;
    }
    return;
  }
  const report = async (site: string) => {
    const tally = await sweepSite(site, repoDir);
    const { held, unheard, failures } = tally;
    console.log(
      `${site}: ${casesIn(tally)} cases; ${held} held, ${unheard} died after the last write, ${failures.length} failed`,
    );
    if (failures.length > 0) process.exitCode = 1;
    return casesIn(tally);
  };
  console.log(`${(await Promise.all(sites.map(report))).reduce((a, b) => a + b)} cases in all`);
}

void main();
