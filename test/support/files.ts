import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import path from "node:path";
import { repoDir } from "../../tools/paths";
import { PACKAGES } from "./needs";

const testDir = path.join(repoDir, "test");

export interface TestFile {
  path: string;
  /** What it passes to `needs`, and what the helpers that it imports imply. */
  needs: Set<string>;
  usesBuild: boolean;
  /** A guess at how long it runs, only good for ordering. */
  weight: number;
}

/** The text of a test file and of the test helpers that it imports, by path. */
function sourcesOf(file: string, sources = new Map<string, string>()): Map<string, string> {
  const text = readFileSync(file, "utf8");
  sources.set(file, text);
  for (const [, relative] of text.matchAll(/from "(\.[^"]*?)(?:\.[jt]s)?"/g)) {
    const base = path.resolve(path.dirname(file), relative);
    const helper = [`${base}.ts`, path.join(base, "index.ts")].find(existsSync);
    if (helper?.startsWith(testDir) && !sources.has(helper)) sourcesOf(helper, sources);
  }
  return sources;
}

const LAB_NEEDS = ["cloud-guest", "genericcloud-guest", "libvirt-11"];

function needsIn(text: string): string[] {
  const lists = [...text.matchAll(/\bneeds\(([^)]*)\)/g)].map(([, list]) => list);
  const written = lists.flatMap((list) => [...list.matchAll(/"([^"]+)"/g)].map(([, need]) => need));
  // A variable, as in `needs(tool)`, may hold any program that the file names.
  const hasVariable = lists.some((list) => /(^|,)\s*[\w.]/.test(list));
  return hasVariable ? [...written, ...Object.keys(PACKAGES).filter((need) => text.includes(`"${need}"`))] : written;
}

function inspect(file: string): TestFile {
  const sources = sourcesOf(file);
  sources.delete(path.join(testDir, "support/needs.ts")); // it names every need
  const text = [...sources.values()].join("\n");

  const needs = new Set(needsIn(text));
  if (LAB_NEEDS.some((need) => needs.has(need)) || sources.has(path.join(testDir, "lab/libvirt.ts")))
    needs.add("libvirt");
  if (sources.has(path.join(testDir, "support/stack.ts"))) needs.add("pulumi");
  const slowness = Object.entries({ "genericcloud-guest": 100, "cloud-guest": 100, libvirt: 10, pulumi: 10 })
    .filter(([need]) => needs.has(need))
    .reduce((product, [, factor]) => product * factor, 1);
  return {
    path: file,
    needs,
    usesBuild: /\bdist\b|"pulumi-steadyvm/.test(text),
    weight: slowness * statSync(file).size,
  };
}

function filesIn(place: string): string[] {
  if (!statSync(place).isDirectory()) return [place];
  const names = readdirSync(place, { recursive: true, encoding: "utf8" });
  return names.filter((name) => name.endsWith(".test.ts")).map((name) => path.join(place, name));
}

/** The test files among the given files and folders, or all of them, longest first. */
export function findTestFiles(places: string[]): TestFile[] {
  const files = (places.length > 0 ? places : [testDir]).flatMap((place) => filesIn(path.resolve(place)));
  return [...new Set(files)].map(inspect).sort((a, b) => b.weight - a.weight);
}
