import { accessSync, constants } from "node:fs";
import { homedir } from "node:os";
import path from "node:path";

export const repoDir = path.resolve(__dirname, "..");

/** Downloads and guest images live outside the repository, so every checkout shares them. */
export const cacheDir = path.join(process.env.XDG_CACHE_HOME || path.join(homedir(), ".cache"), "pulumi-steadyvm");

/** Where a program is on PATH, or in the folders where Debian keeps daemons such as sshd. */
export function findProgram(name: string): string | undefined {
  const folders = [...(process.env.PATH ?? "").split(path.delimiter), "/usr/sbin", "/sbin"];
  return folders.map((folder) => path.join(folder, name)).find(isExecutable);
}

export function isExecutable(file: string): boolean {
  try {
    accessSync(file, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}
