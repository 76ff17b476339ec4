// The real cloud-init, of Debian 12 and of Debian 13.
import { execFileSync } from "node:child_process";
import { mkdirSync, writeFileSync } from "node:fs";
import path from "node:path";
import type { TestContext } from "node:test";
import { repoDir } from "../../tools/paths";
import { tempDir } from "../images/fixtures";

export const ROOTS = {
  "Debian 12": () => execFileSync(path.join(repoDir, "tools/lab/debian12-cloud-init"), { encoding: "utf8" }).trim(),
  "Debian 13": () => process.env.STEADYVM_DEBIAN13_ROOT!,
};

const ENTER = `
  mount -t overlay overlay -o "lowerdir=$1,upperdir=upper,workdir=work" merged
  mount -t proc proc merged/proc
  mount -t tmpfs tmpfs merged/dev
  mknod -m 666 merged/dev/null c 1 3
  exec chroot merged sh -ec "$2"`;

/** Runs a script in a throwaway layer over `root` that holds `files`, with no network. Gives what it prints. */
export function runIn(t: TestContext, root: string, files: Record<string, string>, script: string): string {
  const cwd = tempDir(t);
  for (const folder of ["upper/proc", "work", "merged"]) mkdirSync(path.join(cwd, folder), { recursive: true });
  for (const [name, text] of Object.entries(files)) {
    const file = path.join(cwd, "upper", name);
    mkdirSync(path.dirname(file), { recursive: true });
    writeFileSync(file, text);
  }
  const namespaces = ["--net", "--mount", "--uts", "--ipc", "--pid", "--fork"];
  const env = { PATH: "/usr/sbin:/usr/bin:/sbin:/bin" };
  const args = [...namespaces, "sh", "-ec", ENTER, "sh", root, script];
  return execFileSync("unshare", args, { cwd, env, encoding: "utf8", stdio: "pipe" });
}
