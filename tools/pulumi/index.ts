// A real Pulumi engine that needs no account and no network, for the tests, the demo and the benchmark.
import { randomUUID } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readdirSync, renameSync } from "node:fs";
import path from "node:path";
import { installFromCondaForge } from "../conda";
import { findProgram } from "../paths";
import { condaBin, findPulumi, officialDir } from "./locate";

/** Makes sure of a Pulumi CLI: the one on PATH, or else conda-forge's engine, or else the official download. */
export async function installPulumi(): Promise<void> {
  if (!findPulumi() && findProgram("micromamba")) {
    await installFromCondaForge("pulumi-core").catch((error: Error) => console.warn(error.message));
  }
  if (existsSync(condaBin)) addStandIns();
  if (findPulumi()) return;
  const { PulumiCommand } = await import("@pulumi/pulumi/automation/index.js");
  await PulumiCommand.install({ root: officialDir });
}

/** conda-forge ships the engine without its Node plugins. Anywhere but beside it, the engine warns about ours. */
function addStandIns(): void {
  const standIns = path.join(__dirname, "stand-ins");
  for (const name of readdirSync(standIns)) {
    const partial = path.join(condaBin, `partial-${randomUUID()}`);
    copyFileSync(path.join(standIns, name), partial);
    renameSync(partial, path.join(condaBin, name));
  }
}

/** The environment in which `pulumi` keeps its state and its home under `dir`, and ignores the user's own. */
export function pulumiEnv(dir: string): NodeJS.ProcessEnv {
  const folder = findPulumi();
  if (!folder) throw new Error("There is no Pulumi CLI. Install one: https://www.pulumi.com/docs/install/");
  mkdirSync(dir, { recursive: true });
  const inherited = Object.entries(process.env).filter(([name]) => !name.startsWith("PULUMI_"));
  return {
    ...Object.fromEntries(inherited),
    PATH: [folder, process.env.PATH].join(path.delimiter),
    PULUMI_BACKEND_URL: `file://${dir}`,
    PULUMI_HOME: path.join(dir, "home"),
    PULUMI_CONFIG_PASSPHRASE: "throwaway",
    PULUMI_SKIP_UPDATE_CHECK: "true",
    PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION: "true",
    PULUMI_NODEJS_TRANSPILE_ONLY: "true",
  };
}
