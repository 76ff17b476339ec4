// Usage: npm test [-- [--all] [--debian13] [--quick] [--test-name-pattern=REGEX] FILE_OR_FOLDER...]
// Sets up what the chosen test files need, then runs them two at a time.
import path from "node:path";
import { finished } from "node:stream/promises";
import { run } from "node:test";
import { spec } from "node:test/reporters";
import { parseArgs } from "node:util";
import { command } from "../tools/command";
import { installFromCondaForge } from "../tools/conda";
import { buildDebian13Root, buildGuest, installMissing, installPackages, prepareLab } from "../tools/lab/install";
import { linkPackage } from "../tools/link";
import { findProgram, repoDir } from "../tools/paths";
import { installPulumi } from "../tools/pulumi";
import { findTestFiles, type TestFile } from "./support/files";
import { isMet, PACKAGES } from "./support/needs";

const MINUTE_MS = 60_000;
/** With these, two slow cores take too long for CI. They run with --all, or when they are named. */
const LONG =
  /test\/(lab\/|cloud-init\/real|engine\/(rolling|libvirt-(cluster|debian13|users))|libvirt\/(guests|libvirt-11)|snapshots\/guest|sweep\/libvirt)/;
/** These need nothing set up, but --quick runs them only when they are named. The contract suite covers the drivers. */
const NOT_QUICK =
  /test\/((sweep|proxmox|hypercore|simulators|snapshots)\/|core\/(group|lived-in|owed-power|killed-creates))/;
const SET_UP_BY_US = ["libvirt", "pulumi", "debian13-root"];

interface Flags {
  all?: boolean;
  /** Runs the lab on Debian 13's libvirt and QEMU. */
  debian13?: boolean;
  /** Sets nothing up, and runs only what can do without. */
  quick?: boolean;
}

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

const anyNeeds = (files: TestFile[], need: string) => files.some(({ needs }) => needs.has(need));

async function setUpDebian(files: TestFile[], { debian13 }: Flags) {
  const labFiles = files.filter(({ needs }) => needs.has("libvirt"));
  const packages = Object.keys(PACKAGES).flatMap((need) =>
    anyNeeds(files, need) && !isMet(need) ? PACKAGES[need] : [],
  );
  const install = labFiles.length > 0 ? installPackages : installMissing;
  if (!(await attempt("Debian's packages", () => install(packages)))) return;

  const onDebian13 = ({ needs }: TestFile) => debian13 || needs.has("libvirt-11");
  const [ready] = await Promise.all([
    labFiles.length > 0 && attempt("the libvirt lab", prepareLab),
    (anyNeeds(files, "debian13-root") || labFiles.some(onDebian13)) &&
      attempt("the Debian 13 root", async () => (process.env.STEADYVM_DEBIAN13_ROOT = await buildDebian13Root())),
    ...(["cloud", "genericcloud"] as const).map(
      (guest) => anyNeeds(files, `${guest}-guest`) && attempt(`the ${guest} guest`, () => buildGuest(guest)),
    ),
  ]);
  // For tools/lab/enter.cjs. A file whose root could not be built gets no lab, and so skips.
  const roots = labFiles.map((file) => [file.path, onDebian13(file) ? process.env.STEADYVM_DEBIAN13_ROOT : ""]);
  if (ready) process.env.STEADYVM_LAB_FILES = JSON.stringify(Object.fromEntries(roots));
}

async function setUpPrograms(files: TestFile[]) {
  // One after the other, because micromamba locks its package cache.
  if (anyNeeds(files, "pulumi")) await attempt("Pulumi", installPulumi);
  if (anyNeeds(files, "actionlint") && !findProgram("actionlint") && findProgram("micromamba")) {
    await attempt("actionlint", async () => addToPath(await installFromCondaForge("actionlint")));
  }
}

async function setUp(files: TestFile[], flags: Flags) {
  console.log("Setting up. The first time, this takes a few minutes.");
  linkPackage();
  const build = files.some((file) => file.usesBuild || file.needs.has("pulumi"));
  await Promise.all([
    build && command("npm", ["run", "--silent", "build"]),
    setUpDebian(files, flags),
    setUpPrograms(files),
  ]);
}

function printTimes(times: Map<string, number>) {
  console.log("\nTime for each file:");
  for (const [file, ms] of [...times].sort(([, one], [, other]) => other - one))
    console.log(`${(ms / 1000).toFixed(1).padStart(7)} s  ${path.relative(repoDir, file)}`);
}

async function runFiles(files: TestFile[], testNamePatterns?: string[]) {
  const skipped = new Map<string, number>();
  const times = new Map<string, number>();
  const tests = run({
    files: files.map((file) => file.path),
    concurrency: 2,
    timeout: (files.some((file) => LONG.test(file.path)) ? 30 : 10) * MINUTE_MS,
    testNamePatterns,
  });
  tests.on("test:fail", ({ todo }) => {
    if (!todo) process.exitCode = 1;
  });
  tests.on("test:pass", ({ skip }) => {
    if (typeof skip === "string" && skip.startsWith("needs ")) skipped.set(skip, (skipped.get(skip) ?? 0) + 1);
  });
  tests.on("test:complete", ({ name, file, details }) => {
    // Node runs each file as a test that has the file's name.
    if (path.resolve(name) === file) times.set(file, details.duration_ms);
  });

  const report = tests.compose(new spec());
  report.pipe(process.stdout);
  await finished(report);
  printTimes(times);
  const reasons = [...skipped].map(([reason, count]) => `${count} skipped: ${reason}`);
  if (reasons.length > 0) banner("SOME TESTS DID NOT RUN", reasons);
}

function needsNoSetUp({ needs, usesBuild }: TestFile) {
  return !usesBuild && !SET_UP_BY_US.some((need) => needs.has(need));
}

async function main() {
  const { values: flags, positionals } = parseArgs({
    options: {
      all: { type: "boolean" },
      debian13: { type: "boolean" },
      quick: { type: "boolean" },
      "test-name-pattern": { type: "string", multiple: true },
    },
    allowPositionals: true,
  });
  const found = findTestFiles(positionals)
    .filter((file) => !flags.quick || needsNoSetUp(file))
    .filter((file) => !flags.debian13 || file.needs.has("libvirt"));
  const isLong = ({ path: file }: TestFile) => LONG.test(file) || (flags.quick && NOT_QUICK.test(file));
  const files = found.filter((file) => flags.all || positionals.length > 0 || !isLong(file));
  if (files.length === 0) throw new Error(`There are no such test files in ${positionals.join(", ")}.`);

  addToPath("/usr/sbin");
  if (!flags.quick) await setUp(files, flags);
  await runFiles(files, flags["test-name-pattern"]);
  if (files.length < found.length)
    console.log(`${found.length - files.length} long test files were left out. \`npm test -- --all\` runs them too.`);
}

main().catch((error: Error) => {
  console.error(error.message);
  process.exitCode = 1;
});
