import { existsSync, mkdirSync, symlinkSync } from "node:fs";
import path from "node:path";
import { repoDir } from "./paths";

/**
 * Lets a Pulumi project load this checkout as `pulumi-steadyvm`, with the checkout's `@pulumi` packages.
 * The repository needs it too: Pulumi looks for the provider in node_modules, where a package can't find itself.
 */
export function linkPackage(projectDir: string = repoDir): void {
  const modules = path.join(projectDir, "node_modules");
  mkdirSync(modules, { recursive: true });
  const links = { "pulumi-steadyvm": repoDir, "@pulumi": path.join(repoDir, "node_modules/@pulumi") };
  for (const [name, target] of Object.entries(links)) {
    if (!existsSync(path.join(modules, name))) symlinkSync(target, path.join(modules, name));
  }
}
