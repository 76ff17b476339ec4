import { ApiError } from "./errors";
import type { Sleep } from "./locks";

const hex = (value: number): string => value.toString(16).toUpperCase().padStart(8, "0");

export interface TaskIdentity {
  node: string;
  type: string;
  id: string;
  user: string;
}

/** A worker process on a node. */
export class Task {
  readonly upid: string;
  readonly pstart: number;
  readonly log: string[] = [];
  endtime?: number;
  exitstatus?: string;
  /** Resolves when the task has ended, however it ended. */
  readonly ended: Promise<void>;
  private resolveEnded = (): void => {};
  private warnings = 0;
  private interrupted = false;
  private readonly naps = new Set<AbortController>();

  constructor(
    readonly identity: TaskIdentity,
    readonly pid: number,
    readonly starttime: number,
    private readonly clusterSleep: Sleep,
  ) {
    const { node, type, id, user } = identity;
    this.pstart = pid * 7;
    this.upid = `UPID:${node}:${hex(pid)}:${hex(this.pstart)}:${hex(starttime)}:${type}:${id}:${user}:`;
    this.ended = new Promise((resolve) => (this.resolveEnded = resolve));
  }

  get running(): boolean {
    return this.exitstatus === undefined;
  }

  get failed(): boolean {
    return !/^(OK|WARNINGS: \d+)$/.test(this.exitstatus ?? "OK");
  }

  print(line: string): void {
    this.log.push(line);
  }

  warn(line: string): void {
    this.warnings++;
    this.print(`WARN: ${line}`);
  }

  /** A sleep that fails the task when somebody stops it. */
  readonly sleep: Sleep = async (ms, signal) => {
    const nap = new AbortController();
    signal?.addEventListener("abort", () => nap.abort(), { once: true });
    this.naps.add(nap);
    try {
      if (!this.interrupted) await this.clusterSleep(ms, nap.signal);
    } catch (error) {
      if (!this.interrupted) throw error;
    } finally {
      this.naps.delete(nap);
    }
    if (this.interrupted) throw new ApiError(500, "received interrupt");
  };

  interrupt(): void {
    this.interrupted = true;
    for (const nap of this.naps) nap.abort();
  }

  finish(endtime: number, error?: string): void {
    this.endtime = endtime;
    this.exitstatus = error ?? (this.warnings > 0 ? `WARNINGS: ${this.warnings}` : "OK");
    this.print(error === undefined ? `TASK ${this.exitstatus}` : `TASK ERROR: ${error}`);
    this.resolveEnded();
  }

  /** The fields that every description of a task has. */
  describe(): Record<string, string | number> {
    const [user = "", tokenid] = this.identity.user.split("!");
    const { upid, pid, pstart, starttime } = this;
    return { ...this.identity, user, ...(tokenid ? { tokenid } : {}), upid, pid, pstart, starttime };
  }
}

/** What shared code needs from whoever runs it: a task, or a synchronous call. */
export type Worker = Pick<Task, "sleep" | "print" | "warn">;
