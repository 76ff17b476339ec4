import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import path from "node:path";
import { repoDir } from "../../tools/paths";

const testDir = path.join(repoDir, "test");

export interface TestFile {
  path: string;
  usesLab: boolean;
  usesCloudGuest: boolean;
  usesDebian13Root: boolean;
  usesPulumi: boolean;
  usesActionlint: boolean;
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

function inspect(file: string): TestFile {
  const sources = sourcesOf(file);
  sources.delete(path.join(testDir, "support/needs.ts")); // it names every need
  const text = [...sources.values()].join("\n");
  const needs = (need: string) => new RegExp(`needs\\([^)]*"${need}"`).test(text);

  const usesCloudGuest = needs("cloud-guest");
  const usesLab = usesCloudGuest || needs("libvirt") || sources.has(path.join(testDir, "lab/libvirt.ts"));
  const usesPulumi = needs("pulumi") || sources.has(path.join(testDir, "support/stack.ts"));
  const slowness = (usesCloudGuest ? 100 : 1) * (usesLab ? 10 : 1) * (usesPulumi ? 10 : 1);
  return {
    path: file,
    usesLab,
    usesCloudGuest,
    usesDebian13Root: needs("debian13-root"),
    usesPulumi,
    usesActionlint: needs("actionlint"),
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
