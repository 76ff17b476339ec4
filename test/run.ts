// Usage: npm test [-- [--all] [--test-name-pattern=REGEX] FILE_OR_FOLDER...]
// Sets up what the chosen test files need, then runs them two at a time.
import path from "node:path";
import { finished } from "node:stream/promises";
import { run } from "node:test";
import { spec } from "node:test/reporters";
import { parseArgs } from "node:util";
import { command } from "../tools/command";
import { installFromCondaForge } from "../tools/conda";
import { buildDebian13Root, buildGuest, installPackages, prepareLab } from "../tools/lab/install";
import { linkPackage } from "../tools/link";
import { findProgram } from "../tools/paths";
import { installPulumi } from "../tools/pulumi";
import { findTestFiles, type TestFile } from "./support/files";

const FILE_TIMEOUT_MS = 10 * 60_000;
/** With these, two slow cores take over 20 minutes. They run with --all, or when they are named. */
const LONG = /test\/(lab\/|engine\/(rolling|libvirt-cluster)|libvirt\/guests|sweep\/libvirt)/;

function banner(title: string, lines: string[]) {
  const rule = "!".repeat(100);
  console.log(["", rule, title, ...lines.map((line) => `  ${line}`), rule, ""].join("\n"));
}

/** Runs a set-up step that the other tests can do without, and says whether it worked. */
async function attempt(what: string, step: () => Promise<unknown>): Promise<boolean> {
  try {
    await step();
    return true;
  } catch (error) {
    banner(`Could not set up ${what}.`, (error as Error).message.split("\n").slice(-20));
    return false;
  }
}

function addToPath(folder: string) {
  process.env.PATH += path.delimiter + folder;
}

async function setUpLab(files: TestFile[]) {
  const labFiles = files.filter((file) => file.usesLab).map((file) => file.path);
  if (!(await attempt("the libvirt lab's packages", installPackages))) return;
  const [ready] = await Promise.all([
    labFiles.length > 0 && attempt("the libvirt lab", prepareLab),
    files.some((file) => file.usesDebian13Root) &&
      attempt("the Debian 13 root", async () => (process.env.STEADYVM_DEBIAN13_ROOT = await buildDebian13Root())),
    files.some((file) => file.usesCloudGuest) && attempt("the cloud-init guest", () => buildGuest("cloud")),
  ]);
  if (ready) process.env.STEADYVM_LAB_FILES = JSON.stringify(labFiles); // for tools/lab/enter.cjs
}

async function setUpPrograms(files: TestFile[]) {
  // One after the other, because micromamba locks its package cache.
  if (files.some((file) => file.usesPulumi)) await attempt("Pulumi", installPulumi);
  if (files.some((file) => file.usesActionlint) && !findProgram("actionlint") && findProgram("micromamba")) {
    await attempt("actionlint", async () => addToPath(await installFromCondaForge("actionlint")));
  }
}

async function runFiles(files: TestFile[], testNamePatterns?: string[]) {
  const skipped = new Map<string, number>();
  const tests = run({
    files: files.map((file) => file.path),
    concurrency: 2,
    timeout: FILE_TIMEOUT_MS,
    testNamePatterns,
  });
  tests.on("test:fail", ({ todo }) => {
    if (!todo) process.exitCode = 1;
  });
  tests.on("test:pass", ({ skip }) => {
    if (typeof skip === "string" && skip.startsWith("needs ")) skipped.set(skip, (skipped.get(skip) ?? 0) + 1);
  });

  const report = tests.compose(new spec());
  report.pipe(process.stdout);
  await finished(report);
  const reasons = [...skipped].map(([reason, count]) => `${count} skipped: ${reason}`);
  if (reasons.length > 0) banner("SOME TESTS DID NOT RUN", reasons);
}

async function main() {
  const { values, positionals } = parseArgs({
    options: { all: { type: "boolean" }, "test-name-pattern": { type: "string", multiple: true } },
    allowPositionals: true,
  });
  const found = findTestFiles(positionals);
  const files = found.filter((file) => values.all || positionals.length > 0 || !LONG.test(file.path));
  if (files.length === 0) throw new Error(`There are no test files in ${positionals.join(", ")}.`);

  console.log("Setting up. The first time, this takes a few minutes.");
  addToPath("/usr/sbin");
  linkPackage();
  const build = positionals.length === 0 || files.some((file) => file.usesBuild);
  await Promise.all([build && command("npm", ["run", "--silent", "build"]), setUpLab(files), setUpPrograms(files)]);
  await runFiles(files, values["test-name-pattern"]);
  if (files.length < found.length)
    console.log(`${found.length - files.length} long test files were left out. \`npm test -- --all\` runs them too.`);
}

main().catch((error: Error) => {
  console.error(error.message);
  process.exitCode = 1;
});
