// Holds the source to what docs/architecture.md says about imports.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { repoDir } from "../../tools/paths";

const root = path.join(repoDir, "provider");
const sources = readdirSync(root, { recursive: true, encoding: "utf8" }).filter((file) => file.endsWith(".ts"));
const read = (file: string) => readFileSync(path.join(root, file), "utf8");

/** A file's part, as the page names it. Files at the top, such as errors.ts, have none. */
function partOf(file: string) {
  const [first, second, third] = file.split(path.sep);
  if (second === undefined) return undefined;
  return first !== "drivers"
    ? first
    : third
      ? "platform folders"
      : second === "index.ts"
        ? "platform list"
        : "contract";
}

function importsOf(file: string) {
  return [...read(file).matchAll(/(?:from |import\()"(\.[^"]+)"/g)].map(([, target]) => {
    const base = path.join(path.dirname(file), target.replace(/\.js$/, ""));
    return existsSync(path.join(root, `${base}.ts`)) ? `${base}.ts` : path.join(base, "index.ts");
  });
}

function arrowsInSource() {
  const arrows: Record<string, string[]> = {};
  for (const file of sources.filter(partOf)) {
    const part = partOf(file)!;
    const targets = importsOf(file).flatMap((target) => partOf(target) ?? []);
    arrows[part] = [...new Set([...(arrows[part] ?? []), ...targets])].filter((each) => each !== part).sort();
  }
  return arrows;
}

test("the import arrows on the architecture page are exactly those of the source, and all point down", () => {
  const page = readFileSync(path.join(repoDir, "docs/architecture.md"), "utf8");
  const lines = [...page.matchAll(/^([a-z -]+?) +→ (.+)$/gm)];
  const arrows = lines.map(
    ([, part, targets]) => [part, targets === "nothing" ? [] : targets.split(", ").sort()] as const,
  );
  assert.deepEqual(arrowsInSource(), Object.fromEntries(arrows));

  const order = arrows.map(([part]) => part);
  const upwards = arrows.flatMap(([part, targets], index) =>
    targets.filter((target) => order.indexOf(target) < index).map((target) => `${part} → ${target}`),
  );
  assert.deepEqual(upwards, []);
});

test("no platform imports another", () => {
  const folderOf = (file: string) => (partOf(file) === "platform folders" ? file.split(path.sep)[1] : undefined);
  const crossing = sources.filter(
    (file) =>
      folderOf(file) && importsOf(file).some((target) => (folderOf(target) ?? folderOf(file)) !== folderOf(file)),
  );
  assert.deepEqual(crossing, []);
});

test("the host, the planner and doctor name no platform, and only the host and the program's side know Pulumi's SDK", () => {
  const matching = (folders: RegExp, pattern: RegExp) => {
    const files = sources.filter((file) => folders.test(file));
    assert.ok(files.length > 0);
    return files.filter((file) => pattern.test(read(file)));
  };
  assert.deepEqual(matching(/^(host|operations|plan|apply|record|cli.doctor)\b/, /proxmox|libvirt|hypercore/i), []);
  assert.deepEqual(matching(/^(?!host|resources)/, /"@pulumi/), []);
});
