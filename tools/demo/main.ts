// Usage: npm start [-- --libvirt]
// Runs the root Pulumi.yaml on the real engine: it makes VMs, changes a CPU count, and cleans up.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { parseArgs } from "node:util";
import { command } from "../command";
import { installPackages, prepareLab } from "../lab/install";
import { linkPackage } from "../link";
import { repoDir } from "../paths";
import { installPulumi, pulumiEnv } from "../pulumi";
import { labStage, simulatorStage, type Stage } from "./stages";

async function run(program: string, args: string[], env = process.env, quiet = false): Promise<void> {
  const [code] = await once(
    spawn(program, args, { cwd: repoDir, env, stdio: ["ignore", quiet ? "ignore" : "inherit", "inherit"] }),
    "exit",
  );
  if (code !== 0) throw new Error(`${path.basename(program)} ${args[0]} failed.`);
}

function heading(text: string): void {
  console.log(`\n=== ${text}\n`);
}

async function perform(stage: Stage, scratch: string): Promise<void> {
  const env = { ...pulumiEnv(scratch), ...stage.env };
  const stack = path.basename(scratch);
  const pulumi = (args: string[], quiet = false): Promise<void> =>
    run("pulumi", [...args, "--stack", stack, "--non-interactive"], env, quiet);
  const configure = (values: object): Promise<void> =>
    pulumi([
      "config",
      "set-all",
      ...Object.entries(values).flatMap(([key, value]) => ["--plaintext", `${key}=${value}`]),
    ]);

  heading(stage.introduction);
  await pulumi(["stack", "select", "--create"], true);
  try {
    await configure({ ...stage.config, cores: 1 });
    await pulumi(["up", "--yes", "--skip-preview"]);
    heading(`Before: ${await stage.describe("web")}. Now cores becomes 2, and this is the preview.`);
    await configure({ cores: 2 });
    await pulumi(["preview"]);
    heading("One `pulumi up`.");
    await pulumi(["up", "--yes", "--skip-preview"]);
    heading(`After: ${await stage.describe("web")}. Cleaning up.`);
    await pulumi(["destroy", "--yes", "--skip-preview"], true);
  } finally {
    rmSync(path.join(repoDir, `Pulumi.${stack}.yaml`), { force: true });
  }
}

async function main(): Promise<void> {
  const { values } = parseArgs({ options: { libvirt: { type: "boolean" }, "no-set-up": { type: "boolean" } } });
  const { libvirt } = values;
  if (!values["no-set-up"]) {
    console.log("Setting up. The first time, this can take a few minutes.");
    linkPackage();
    await Promise.all([
      command("npm", ["run", "--silent", "build"]),
      installPulumi(),
      libvirt && installPackages().then(prepareLab),
    ]);
    if (libvirt)
      return run(path.join(repoDir, "tools/lab/run"), [
        process.execPath,
        ...process.execArgv,
        ...process.argv.slice(1),
        "--no-set-up",
      ]);
  }

  const scratch = mkdtempSync(path.join(tmpdir(), "demo-"));
  const stage = libvirt ? labStage() : await simulatorStage(scratch);
  try {
    await perform(stage, scratch);
  } finally {
    await stage.close?.();
    rmSync(scratch, { recursive: true, force: true });
  }
}

main().catch((error: Error) => {
  console.error(error.message);
  process.exitCode = 1;
});
