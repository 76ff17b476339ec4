import { realpathSync } from "node:fs";
import path from "node:path";
import { cacheDir, findProgram, isExecutable } from "../paths";

export const officialDir = path.join(cacheDir, "pulumi-official");
export const condaDir = path.join(cacheDir, "pulumi-core");

/** The folders to put first on PATH for a Pulumi CLI that can run Node programs, if this machine has one. */
export function pulumiFolders(): string[] | undefined {
  const onPath = findProgram("pulumi");
  const candidates = [...(onPath ? [path.dirname(realpathSync(onPath))] : []), path.join(officialDir, "bin")];
  const complete = candidates.find((folder) => isExecutable(path.join(folder, "pulumi-language-nodejs")));
  if (complete) return [complete];

  // conda-forge ships the engine alone, so two small programs stand in for its Node plugins.
  const engine = path.join(condaDir, "bin");
  return isExecutable(path.join(engine, "pulumi")) ? [engine, path.join(__dirname, "stand-ins")] : undefined;
}
