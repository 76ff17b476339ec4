import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import {
  appendFileSync,
  cpSync,
  existsSync,
  mkdirSync,
  readFileSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import path from "node:path";
import { repoDir } from "../../tools/paths";

const manifest = JSON.parse(readFileSync(path.join(repoDir, "package.json"), "utf8"));

/** What `npm pack` makes of the current build. It packs a copy, since building again would pull dist/ from under other tests. */
export function pack(scratch: string, { version = manifest.version, inHost = "" } = {}): string {
  const copy = path.join(scratch, version);
  for (const part of ["dist", "README.md", "LICENSE"])
    cpSync(path.join(repoDir, part), path.join(copy, part), { recursive: true });
  appendFileSync(path.join(copy, "dist/host/index.js"), inHost);
  writeFileSync(path.join(copy, "package.json"), JSON.stringify({ ...manifest, version, scripts: undefined }));
  return path.join(copy, execFileSync("npm", ["pack", "--silent"], { cwd: copy, encoding: "utf8" }).trim());
}

/** A later release, and a check that its provider is the one that a command runs. */
export function packNext(scratch: string) {
  const trace = path.join(scratch, "next-release-ran");
  return {
    tarball: pack(scratch, { version: "99.0.0", inHost: `require("fs").writeFileSync(${JSON.stringify(trace)}, "");` }),
    async runs(command: () => Promise<unknown>) {
      rmSync(trace, { force: true });
      await command();
      assert.ok(existsSync(trace), "the old code ran");
    },
  };
}

/** Unpacks the tarball into a project with no registry. It can reach only the packages that it declares, and `others`. */
export function install(tarball: string, project: string, others: string[] = []) {
  const target = path.join(project, "node_modules/pulumi-steadyvm");
  mkdirSync(target, { recursive: true });
  execFileSync("tar", ["-xzf", tarball, "--strip-components=1", "-C", target]);
  if (existsSync(path.join(project, "node_modules/@pulumi"))) return; // an upgrade
  for (const name of [...Object.keys(manifest.dependencies), "@pulumi/pulumi", ...others]) {
    const link = path.join(project, "node_modules", name);
    mkdirSync(path.dirname(link), { recursive: true });
    symlinkSync(path.join(repoDir, "node_modules", name), link);
  }
}
