import { realpathSync } from "node:fs";
import path from "node:path";
import { cacheDir, findProgram, isExecutable } from "../paths";

export const officialDir = path.join(cacheDir, "pulumi-official");
export const condaBin = path.join(cacheDir, "pulumi-core/bin");

/** The folder of a Pulumi CLI that can run Node programs, if this machine has one. */
export function findPulumi(): string | undefined {
  const onPath = findProgram("pulumi");
  const folders = [...(onPath ? [path.dirname(realpathSync(onPath))] : []), condaBin, path.join(officialDir, "bin")];
  return folders.find((folder) => isExecutable(path.join(folder, "pulumi-language-nodejs")));
}
