import { existsSync, mkdirSync, mkdtempSync, renameSync, rmSync } from "node:fs";
import path from "node:path";
import { command } from "./command";
import { cacheDir } from "./paths";

/** Installs a conda-forge package of self-contained programs into the cache, once, and returns their folder. */
export async function installFromCondaForge(name: string): Promise<string> {
  const bin = path.join(cacheDir, name, "bin");
  if (existsSync(bin)) return bin;

  // Installed aside and then renamed, so that an interrupted or concurrent run never finds half of it.
  mkdirSync(cacheDir, { recursive: true });
  const scratch = mkdtempSync(path.join(cacheDir, "partial-"));
  try {
    const prefix = path.join(scratch, name);
    await command("micromamba", ["create", "-y", "-p", prefix, "--override-channels", "-c", "conda-forge", name]);
    if (!existsSync(bin)) renameSync(prefix, path.dirname(bin));
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
  return bin;
}
