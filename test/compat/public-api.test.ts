// UPDATE=1 adds to the snapshot. Nothing takes a line out of the snapshot.
import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import manifest from "../../package.json";
import { repoDir } from "../../tools/paths";
import { type Export, exportsOf } from "../../tools/generate/public-api";
import { argumentTypes } from "../../tools/generate/argument-types";
import { reference } from "../../tools/generate/reference";
import { steadyvm } from "../cli/command";

const [library, testing, host] = exportsOf("provider/index.ts", "provider/testing/index.ts", "provider/host/index.ts");

/** The compiler prints a union in the order in which it first met each member, anywhere in the source. */
const withUnionsSorted = (line: string) =>
  line.replace(/"[^"]*"( \| "[^"]*")+/g, (union) => union.split(" | ").sort().join(" | "));

const linesOf = (entry: string, exports: Export[]) =>
  exports.flatMap(({ name, kind, signature, members }) => [
    `${entry}: ${kind} ${name} ${signature ?? ""}`.trim(),
    ...members.map((member) => `${entry}: ${name}.${member.name}${member.optional ? "?" : ""}: ${member.type}`),
  ]);

async function flagsOf(command: string) {
  const { stdout } = await steadyvm([command, "--help"]);
  return [...new Set(stdout.match(/(?<= )--[a-z-]+/g))].map((flag) => `steadyvm ${command} ${flag}`);
}

test("the public types and the command line's flags are those of the snapshot", async () => {
  const file = path.join(__dirname, "public-api.txt");
  const offered = [
    ...Object.keys(manifest.exports).map((entry) => `entry point ${entry}`),
    ...linesOf("main", library),
    ...linesOf("testing", testing),
    ...host.map(({ name }) => `host: ${name}`),
    ...(await Promise.all(["report", "doctor", "snapshots", "restore", "simulate"].map(flagsOf))).flat(),
  ]
    .map(withUnionsSorted)
    .sort();
  const promised = readFileSync(file, "utf8").split("\n").filter(Boolean).map(withUnionsSorted).sort();
  const broken = promised.filter((line) => !offered.includes(line));
  assert.deepEqual(broken, [], "programs rely on these. If one was only widened, correct its line by hand");
  if (process.env.UPDATE) writeFileSync(file, `${offered.join("\n")}\n`);
  else assert.deepEqual(offered, promised, "add what is new with UPDATE=1");
});

test("a hover explains every export, argument and output", () => {
  const silent = library.flatMap(({ name, doc, members }) => [
    ...(doc ? [] : [name]),
    ...members.filter((member) => !member.doc).map((member) => `${name}.${member.name}`),
  ]);
  assert.deepEqual(silent, []);
});

test("the generated types and the reference are up to date", async () => {
  const generated = { ...(await argumentTypes()), "docs/reference.md": await reference(library) };
  for (const [file, text] of Object.entries(generated))
    assert.equal(readFileSync(path.join(repoDir, file), "utf8"), text, `${file} is stale: run \`npm run generate\``);
});
