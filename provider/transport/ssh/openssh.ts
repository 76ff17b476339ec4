import { execFile } from "node:child_process";
import { SteadyError } from "../../errors";
import { type Clock, formatDuration, SECOND, withDeadline } from "../../time";

const TIMEOUT = 30 * SECOND;

interface ToolOutput {
  ok: boolean;
  stdout: string;
  stderr: string;
}

/** Runs one of OpenSSH's programs on this machine. Undefined means that it isn't installed. */
export function runOpenSsh(program: string, args: string[], clock: Clock): Promise<ToolOutput | undefined> {
  const late = (): Error =>
    new SteadyError("unreachable", `\`${program} ${args.join(" ")}\` did not end within ${formatDuration(TIMEOUT)}.`);
  return withDeadline(
    clock,
    TIMEOUT,
    late,
    (signal) =>
      new Promise((resolve) => {
        execFile(program, args, { signal }, (error, stdout, stderr) => {
          resolve(error?.code === "ENOENT" ? undefined : { ok: !error, stdout, stderr });
        });
      }),
  );
}
