import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import path from "node:path";
import { test } from "node:test";
import { repoDir } from "../../tools/paths";

const read = (file: string) => readFileSync(path.join(repoDir, file), "utf8");
const filesIn = (folder: string, ending: string) =>
  readdirSync(path.join(repoDir, folder), { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith(ending))
    .map((file) => path.join(folder, file));

test("Troubleshooting quotes only what the product says", () => {
  const source = filesIn("provider", ".ts").map(read).join("\n");
  const quoted = [...read("docs/troubleshooting.md").matchAll(/^\| `(.*?)`/gm)].map(([, words]) => words);
  assert.ok(quoted.length > 20);
  assert.deepEqual(
    quoted.filter((words) => !source.includes(words)),
    [],
  );
});

test("every link in the manual leads to a file, and to a heading in it", () => {
  const anchorsOf = (file: string) =>
    [...read(file).matchAll(/^#+ (.*)/gm)].map(([, title]) =>
      title
        .toLowerCase()
        .replace(/[^\w -]/g, "")
        .replaceAll(" ", "-"),
    );
  const broken = ["README.md", "CONTRIBUTING.md", ...filesIn("docs", ".md")].flatMap((page) =>
    [...read(page).matchAll(/\]\((?!https?:)([^)#]*)#?([^)]*)\)/g)].flatMap(([link, target, anchor]) => {
      const file = target ? path.join(path.dirname(page), target) : page;
      const works = existsSync(path.join(repoDir, file)) && (!anchor || anchorsOf(file).includes(anchor));
      return works ? [] : `${page}: ${link}`;
    }),
  );
  assert.deepEqual(broken, []);
});
