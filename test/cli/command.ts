import { execFile } from "node:child_process";
import path from "node:path";
import { repoDir } from "../../tools/paths";

export const COMMAND = path.join(repoDir, "dist/cli/main.js");

/** Runs the built command, with no credentials but those in `env`. */
export function steadyvm(args: string[], { input = "", env = {} }: { input?: string | Buffer; env?: object } = {}) {
  return new Promise<{ code: number | null; stdout: string; stderr: string }>((resolve) => {
    const options = { env: { PATH: process.env.PATH, ...env }, maxBuffer: 2 ** 26 };
    const child = execFile(process.execPath, [COMMAND, ...args], options, (_, stdout, stderr) =>
      resolve({ code: child.exitCode, stdout, stderr }),
    );
    child.stdin!.on("error", () => {}).end(input);
  });
}
