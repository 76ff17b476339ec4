// Usage: npm run generate
import { writeFileSync } from "node:fs";
import path from "node:path";
import { repoDir } from "../paths";
import { argumentTypes } from "./argument-types";
import { exportsOf } from "./public-api";
import { reference } from "./reference";

async function main(): Promise<void> {
  for (const [file, text] of Object.entries(await argumentTypes())) writeFileSync(path.join(repoDir, file), text);
  // The reference is read from the types that were just written, so it says what an editor's hover says.
  writeFileSync(path.join(repoDir, "docs/reference.md"), await reference(exportsOf("provider/index.ts")[0]!));
}

void main();
