import { failedAs } from "../../errors";
import { type Clock, MINUTE, NotYet, type Wait, waitUntil } from "../../time";
import { quotable } from "./replies";
import type { Task } from "./wire";

/** How long the cluster may be silent before we stop waiting for a task that may still be running. */
const MAX_SILENCE = MINUTE;

/** These can run for hours, and are never the outcome of a write of ours. */
const BACKGROUND = /^(export|replicat)/i;

export interface TaskWait {
  timeout: number;
  progress?: (text: string) => void;
}

function isRunning(task: Task | undefined): boolean {
  return task?.state === "QUEUED" || task?.state === "RUNNING";
}

/** Whether a write would clash with it. */
export function isInTheWay(task: Task | undefined): task is Task {
  return isRunning(task) && !BACKGROUND.test(task?.formattedDescription ?? "");
}

function fill(format = "", parameters: string[] = []): string {
  const remaining = [...parameters];
  return format.replaceAll("%@", () => remaining.shift() ?? "");
}

export function describeTask(task: Task): string {
  return quotable(fill(task.formattedDescription, task.descriptionParameters)) || `task ${task.taskTag}`;
}

export function failureOf(task: Task, secrets?: string[]): string {
  return quotable(fill(task.formattedMessage, task.messageParameters), secrets) || `task ${task.taskTag} failed`;
}

/** Follows the cluster's tasks. */
export class Tasks {
  constructor(
    private readonly source: { list(): Promise<Task[]>; get(tag: string): Promise<Task | undefined> },
    private readonly clock: Clock,
  ) {}

  /** The task once it has ended, or `undefined` if the cluster doesn't know the tag, as when it has expired. */
  async outcome(tag: string, what: string, wait: TaskWait): Promise<Task | undefined> {
    // Every other write waits for this one, and so may a VM that is off. Only one task is followed at a time.
    return this.poll(what, { ...wait, lateness: 1 / 40 }, async () => {
      const task = await this.source.get(tag);
      if (task && isRunning(task)) return new NotYet(`task ${tag} is at ${task.progressPercent ?? 0}%`);
      return task?.state === "COMPLETE" || task?.state === "ERROR" ? task : undefined;
    });
  }

  /**
   * Waits for the tasks that are running now, but not for later ones, so a busy cluster can't hold us for ever.
   * Returns the newest tag, by which a caller can tell whether anybody else is writing.
   */
  async waitForRunning(wait: TaskWait): Promise<number> {
    let awaited: Set<string> | undefined;
    return this.poll("the cluster's running tasks", wait, async () => {
      const tasks = await this.source.list();
      const running = tasks.filter(isInTheWay);
      awaited ??= new Set(running.map((task) => task.taskTag));
      const unfinished = running.find((task) => awaited?.has(task.taskTag));
      if (unfinished) return new NotYet(describeTask(unfinished));
      return tasks.reduce((newest, task) => Math.max(newest, Number(task.taskTag) || 0), 0);
    });
  }

  /** Work goes on while a node doesn't answer, so a wait outlasts a short silence. */
  async poll<T>(what: string, wait: TaskWait & Pick<Wait, "lateness">, probe: () => Promise<T | NotYet>): Promise<T> {
    const { clock } = this;
    let silentSince: number | undefined;
    return waitUntil({ ...wait, clock, what }, async () => {
      try {
        const result = await probe();
        silentSince = undefined;
        return result;
      } catch (error) {
        silentSince ??= clock.now();
        if (!failedAs(error, "unreachable", "busy") || clock.now() - silentSince >= MAX_SILENCE) throw error;
        return new NotYet("the cluster does not answer");
      }
    });
  }
}
