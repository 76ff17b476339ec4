import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { repoDir } from "./paths";

/** Runs a set-up command quietly in the repository. If it fails, the error has all that it printed. */
export async function command(program: string, args: string[], env: NodeJS.ProcessEnv = {}): Promise<string> {
  const options = { cwd: repoDir, env: { ...process.env, ...env }, maxBuffer: Infinity, timeout: 15 * 60_000 };
  try {
    return (await promisify(execFile)(program, args, options)).stdout;
  } catch (error) {
    const { message, stdout = "" } = error as Error & { stdout?: string };
    throw new Error(`${message}\n${stdout}`.trim());
  }
}
