import { execFileSync, spawn } from "node:child_process";
import { existsSync, readdirSync, readFileSync, readlinkSync } from "node:fs";

export interface Result {
  /** Null if a signal ended it. */
  code: number | null;
  stdout: string;
  /** Both streams, as a terminal would show them. */
  text: string;
}

export interface ProcessInfo {
  pid: number;
  parent: number;
  command: string;
}

function liveProcesses(): ProcessInfo[] {
  const table = execFileSync("ps", ["-Aww", "-o", "pid=,ppid=,stat=,args="], { encoding: "utf8" });
  const rows = table.matchAll(/^ *(\d+) +(\d+) +[^Z ]\S* +(.*)$/gm);
  return [...rows].map(([, pid, parent, command]) => ({ pid: Number(pid), parent: Number(parent), command }));
}

export function descendantsOf(pid: number, all = liveProcesses()): ProcessInfo[] {
  return all.filter(({ parent }) => parent === pid).flatMap((child) => [child, ...descendantsOf(child.pid, all)]);
}

/** The guardians of one project, which are nobody's children. */
export function guardiansIn(dir: string) {
  return (existsSync("/proc") ? readdirSync("/proc") : []).flatMap((pid) => {
    try {
      const isGuardian = readFileSync(`/proc/${pid}/cmdline`, "utf8").includes("guardian/main");
      return isGuardian && readlinkSync(`/proc/${pid}/cwd`) === dir ? [Number(pid)] : [];
    } catch {
      return [];
    }
  });
}

export function signalIfAlive(pid: number, signal: NodeJS.Signals) {
  try {
    process.kill(pid, signal);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ESRCH") throw error;
  }
}

export type Running = ReturnType<typeof start>;

/** Starts a program in a process group of its own, as a shell does. */
export function start(program: string, args: string[], options: { cwd: string; env: NodeJS.ProcessEnv }) {
  const child = spawn(program, args, { ...options, detached: true, stdio: ["ignore", "pipe", "pipe"] });
  let stdout = "";
  let text = "";
  let closed = false;
  child.stdout.setEncoding("utf8").on("data", (chunk: string) => (stdout += chunk));
  const streams = [child.stdout, child.stderr.setEncoding("utf8")];
  for (const stream of streams) stream.on("data", (chunk: string) => (text += chunk));

  const done = new Promise<Result>((resolve, reject) => {
    child.on("error", reject);
    child.on("close", (code) => {
      closed = true;
      resolve({ code, stdout, text });
    });
  });

  // Pulumi gives its plugins groups of their own, so note them before a signal makes orphans of them.
  const seen: ProcessInfo[] = [];
  function signal(name: NodeJS.Signals) {
    if (closed || child.pid === undefined) return;
    seen.push(...descendantsOf(child.pid));
    signalIfAlive(-child.pid, name);
  }

  /** The processes that it had started when it was signalled, and that are still alive. */
  function survivors(): ProcessInfo[] {
    if (seen.length === 0) return [];
    return liveProcesses().filter((live) => seen.some((old) => old.pid === live.pid && old.command === live.command));
  }

  /** Resolves once the output matches, and rejects if the program ends first. */
  function waitFor(pattern: RegExp): Promise<void> {
    return new Promise((resolve, reject) => {
      const check = () => pattern.test(text) && resolve();
      for (const stream of streams) stream.on("data", check);
      check();
      done.then(() => reject(new Error(`${program} ended without printing ${pattern}:\n${text}`)), reject);
    });
  }

  return {
    pid: child.pid!,
    done,
    waitFor,
    survivors,
    text: () => text,
    /** Ctrl-C. */
    interrupt: () => signal("SIGINT"),
    /** `kill -9`, which leaves its plugins running. */
    kill: () => signal("SIGKILL"),
    /** Ends it and everything that it started. */
    killTree() {
      signal("SIGKILL");
      for (const { pid } of survivors()) signalIfAlive(pid, "SIGKILL");
    },
  };
}
