// Usage: npm run histories [-- --site NAME... --from N --count N --shard I/N --jobs N --resume FILE --shrink --keep-going]
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { availableParallelism } from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { parseArgs } from "node:util";
import { installPackages, prepareLab } from "../../tools/lab/install";
import { repoDir } from "../../tools/paths";
import { describeFailure, type Result } from "./play";
import { WORLDS } from "./worlds";

const { values } = parseArgs({
  options: {
    site: { type: "string", multiple: true, default: Object.keys(WORLDS) },
    from: { type: "string", default: "1" },
    count: { type: "string", default: "20" },
    shard: { type: "string", default: "1/1" },
    // A worker spends much of its time waiting for its clock.
    jobs: { type: "string", default: String(2 * availableParallelism()) },
    resume: { type: "string" },
    shrink: { type: "boolean" },
    "keep-going": { type: "boolean" },
  },
});

async function work(site: string, seeds: number[], onResult: (result: Result) => void) {
  const worker = ["test/histories/worker.ts", site, JSON.stringify(values), ...seeds.map(String)];
  const node = [process.execPath, "--max-semi-space-size=64", "--import", "tsx", ...worker];
  const [program, ...args] = site === "libvirt" ? [path.join(repoDir, "tools/lab/run"), ...node] : node;
  const child = spawn(program, args, { cwd: repoDir, stdio: ["ignore", "pipe", "inherit"] });
  const closed = once(child, "close");
  for await (const line of createInterface(child.stdout)) onResult(JSON.parse(line));
  await closed;
}

async function main() {
  const [from, count, jobs, shard, shards] = [values.from, values.count, values.jobs, ...values.shard.split("/")].map(
    Number,
  );
  assert.ok(from >= 0 && count > 0 && jobs > 0, "--from, --count and --jobs take whole numbers.");
  assert.ok(shard >= 1 && shard <= shards, "--shard takes a part and the number of parts, as in 1/4.");
  for (const site of values.site) assert.ok(site in WORLDS, `--site is one of ${Object.keys(WORLDS).join(", ")}.`);
  if (values.site.includes("libvirt")) await installPackages().then(prepareLab);

  const seeds = Array.from({ length: count }, (_, index) => from + index).filter((seed) => seed % shards === shard - 1);
  const lines = values.resume && existsSync(values.resume) ? readFileSync(values.resume, "utf8").split("\n") : [];
  const earlier: Result[] = lines.filter(Boolean).map((line) => JSON.parse(line));

  for (const site of values.site) {
    // What held is not run again. What failed is.
    const held = new Set(earlier.flatMap((each) => (each.site === site && !each.failure ? [each.seed] : [])));
    const failures = new Map<string, number[]>();
    const record = (result: Result) => {
      if (values.resume) appendFileSync(values.resume, `${JSON.stringify(result)}\n`);
      if (!result.failure) return void held.add(result.seed);
      console.error(describeFailure(result));
      failures.set(result.failure.symptom, [...(failures.get(result.failure.symptom) ?? []), result.seed]);
    };
    const due = seeds.filter((seed) => !held.has(seed));
    const shares = Array.from({ length: Math.min(jobs, due.length) }, (_, job) =>
      due.filter((_, at) => at % jobs === job),
    );
    await Promise.all(shares.map((share) => work(site, share, record)));

    const good = seeds.filter((seed) => held.has(seed)).length;
    console.log(`${site}: ${good} of ${seeds.length} histories held`);
    for (const [symptom, which] of failures) console.log(`  ${symptom}: ${which.join(" ")}`);
    if (good < seeds.length) process.exitCode = 1;
  }
}

void main();
