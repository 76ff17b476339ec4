// Usage, as root on Debian 12: npm run bench [-- --runs N --sizes 100,1000 PART...]
// Runs ours and each baseline in turn, and prints medians and ratios. docs/speed.md has the method.
import { spawnSync } from "node:child_process";
import { cpus } from "node:os";
import path from "node:path";
import { parseArgs } from "node:util";
import { command } from "../tools/command";
import { installPackages, prepareLab } from "../tools/lab/install";
import { repoDir } from "../tools/paths";
import { installPulumi } from "../tools/pulumi";
import { creates } from "./creates";
import { distance } from "./distance";
import { guests } from "./guests";
import { imports } from "./imports";
import { largest } from "./largest";
import { Bench } from "./measure";
import { outages } from "./outages";
import { previews } from "./previews";
import { resizes } from "./resizes";

const PARTS: Record<string, (bench: Bench) => Promise<void>> = {
  outages,
  resizes,
  guests,
  previews,
  distance,
  largest,
  creates,
  imports,
};

async function enterLab(): Promise<void> {
  await installPackages(["ansible", "python3-libvirt", "python3-lxml"]);
  await Promise.all([prepareLab(), installPulumi(), command("npm", ["run", "--silent", "build"])]);
  const again = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  process.exitCode = spawnSync(path.join(repoDir, "tools/lab/run"), again, { stdio: "inherit" }).status ?? 1;
}

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    options: { runs: { type: "string", default: "3" }, sizes: { type: "string", default: "100,1000" } },
    allowPositionals: true,
  });
  if (positionals.some((name) => !(name in PARTS))) throw new Error(`The parts are ${Object.keys(PARTS).join(", ")}.`);
  if (!process.env.STEADYVM_LAB) return enterLab();

  console.log(
    `Medians of ${values.runs} runs, on ${cpus().length} cores of ${cpus()[0]?.model}, Node ${process.version}`,
  );
  for (const name of positionals.length > 0 ? positionals : Object.keys(PARTS)) {
    const bench = new Bench(Number(values.runs), values.sizes.split(",").map(Number));
    await PARTS[name]!(bench).finally(() => bench.cleanUp());
  }
}

main().catch((error: Error) => {
  console.error(error.message);
  process.exitCode = 1;
});
