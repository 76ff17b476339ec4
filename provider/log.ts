// The log that STEADYVM_LOG asks for: one line for each call to a hypervisor, each plan and each step.

import { AsyncLocalStorage } from "node:async_hooks";
import { appendFileSync } from "node:fs";
import { messageOf, SteadyError } from "./errors";

interface Log {
  file: string;
  /** Who the lines are about, as in `update VM "web"`. */
  subject: string;
  /** Takes the secrets out of a line. */
  redact: (text: string) => string;
}

/** Follows each piece of work, so that no call has to pass the log along. */
const current = new AsyncLocalStorage<Log>();

/** Runs `work`, and appends all that it logs to the file that the environment names, if it names one. */
export function withLog<T>(env: NodeJS.ProcessEnv, about: Omit<Log, "file">, work: () => Promise<T>): Promise<T> {
  const file = env.STEADYVM_LOG?.trim();
  if (!file) return work();
  try {
    append(file, "");
  } catch (error) {
    const remedy = "Nothing was changed. Name a file in a folder that exists and that you may write to.";
    throw new SteadyError("refused", `STEADYVM_LOG can't be written (${messageOf(error)}). ${remedy}`);
  }
  return current.run({ ...about, file }, work);
}

/** Written at once, so that the log of a killed run ends at its last action. */
function append(file: string, text: string): void {
  appendFileSync(file, text, { mode: 0o600 });
}

/** `text` is a function where it takes work to make, since most runs have no log. */
export function log(text: string | (() => string)): void {
  const { file, subject, redact } = current.getStore() ?? {};
  if (!file || !redact) return;
  const entry = redact(`${subject}: ${typeof text === "string" ? text : text()}`);
  try {
    append(file, `${new Date().toISOString()} [${process.pid}] ${entry.replaceAll("\n", "\n    ")}\n`);
  } catch {
    // A full disk must not end a restart halfway.
  }
}

/** Makes one call to a hypervisor, and logs what it was, how long it took and how it ended. */
export async function logCall<T>(
  what: string,
  call: () => Promise<T>,
  outcome: (result: T) => string = () => "ok",
): Promise<T> {
  const began = performance.now();
  const ended = (how: string): string => `call ${what}, ${Math.round(performance.now() - began)} ms: ${how}`;
  try {
    const result = await call();
    log(() => ended(outcome(result)));
    return result;
  } catch (error) {
    log(() => ended(`${error instanceof SteadyError ? error.kind : "failed"}: ${messageOf(error)}`));
    throw error;
  }
}

/** A failure as the user is to read it. One that we didn't foresee is our bug, and its stack goes to the log. */
export function explain(error: unknown): string {
  if (error instanceof SteadyError) return error.message;
  log(() => `unexpected error: ${error instanceof Error ? error.stack : String(error)}`);
  const report = "To report it, run the command again with STEADYVM_LOG=steadyvm.log set, and attach that file.";
  return `This is a bug in pulumi-steadyvm: ${messageOf(error).replace(/\.$/, "")}. ${report}`;
}
