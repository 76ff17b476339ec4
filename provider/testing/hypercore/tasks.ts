import type { TaskFault } from "../server";
import type { HypercoreBehaviour, HypercoreTimings } from "./behaviour";
import { internalError, Refusal } from "./failures";
import { seconds, type Timeline } from "./timeline";

/** The reply to every write. Either field may be empty. */
export interface Result {
  taskTag: string;
  createdUUID: string;
}

export const NO_TASK: Result = { taskTag: "", createdUUID: "" };

export interface Work {
  /** The text, then a parameter for each `%@` in it. */
  description: [string, ...string[]];
  /** What it keeps busy. The first is the task's `objectUUID`. */
  objects: string[];
  duration?: number;
  createdUUID?: string;
  /** Happens at once, unless the write clashes. */
  begin?: () => void;
  /** Happens when the task ends. Throwing a `Refusal` makes it end in ERROR. */
  finish?: () => void;
  /** Happens if it ends in ERROR. */
  abandon?: () => void;
}

interface Task {
  tag: string;
  work: Work;
  beganAt: number;
  duration: number;
  endedAt?: number;
  error?: Refusal;
}

export class Tasks {
  private readonly all = new Map<string, Task>();
  private readonly running = new Set<Task>();
  private readonly latest = new Map<string, Task>();
  private lastTag = 1000;
  /** How many writes failed because they overlapped a task. */
  clashes = 0;
  /** Strikes the task that the request being handled starts. */
  fault?: TaskFault;

  constructor(
    private readonly timeline: Timeline,
    private readonly behaviour: HypercoreBehaviour,
    private readonly timings: HypercoreTimings,
  ) {}

  checkForClash(objects: string[]): void {
    const scope = this.behaviour.writesClash;
    if (scope === "never") return;
    const inTheWay = (task: Task): boolean =>
      scope === "per-cluster" || task.work.objects.some((uuid) => objects.includes(uuid));
    if (![...this.running].some(inTheWay)) return;
    this.clashes++;
    throw internalError();
  }

  run(work: Work): Result {
    this.checkForClash(work.objects);
    work.begin?.();
    const duration = work.duration ?? this.timings.task;
    const task: Task = { tag: String(++this.lastTag), work, beganAt: this.timeline.now, duration };
    this.all.set(task.tag, task);
    this.running.add(task);
    for (const uuid of work.objects) this.latest.set(uuid, task);

    const { fault } = this;
    this.timeline.after(duration, () => this.end(task, fault));
    return { taskTag: task.tag, createdUUID: work.createdUUID ?? "" };
  }

  forgetFinished(): void {
    for (const task of this.all.values()) if (!this.running.has(task)) this.all.delete(task.tag);
  }

  list(): object[] {
    return [...this.all.values()].filter((task) => this.isKept(task)).map((task) => this.show(task));
  }

  read(tag: string): object[] {
    const task = this.all.get(tag);
    if (task && this.isKept(task)) return [this.show(task)];
    return this.behaviour.unknownTask === "empty-list" ? [] : [ABSENT];
  }

  latestOn(uuid: string): object {
    const task = this.latest.get(uuid);
    return task && this.isKept(task) ? this.show(task) : ABSENT;
  }

  private end(task: Task, fault?: TaskFault): void {
    this.running.delete(task);
    task.endedAt = this.timeline.now;
    try {
      if (fault && !fault.afterEffect) throw new Refusal(fault.message);
      task.work.finish?.();
      if (fault) task.error = new Refusal(fault.message);
    } catch (error) {
      if (!(error instanceof Refusal)) throw error;
      task.error = error;
      task.work.abandon?.();
    }
  }

  private isKept({ tag, endedAt }: Task): boolean {
    return this.all.has(tag) && (endedAt === undefined || this.timeline.now < endedAt + this.behaviour.taskRetention);
  }

  private progress(task: Task): { state: string; progressPercent: number } {
    if (task.error) return { state: "ERROR", progressPercent: 0 };
    if (task.endedAt !== undefined) return { state: "COMPLETE", progressPercent: 100 };
    const progressPercent = Math.floor((100 * (this.timeline.now - task.beganAt)) / task.duration) || 0;
    return { state: progressPercent === 0 ? "QUEUED" : "RUNNING", progressPercent };
  }

  private show(task: Task): object {
    const [formattedDescription, ...descriptionParameters] = task.work.description;
    return {
      ...ABSENT,
      ...this.progress(task),
      taskTag: task.tag,
      formattedDescription,
      descriptionParameters,
      formattedMessage: task.error?.text ?? "",
      messageParameters: task.error?.parameters ?? [],
      objectUUID: task.work.objects[0] ?? "",
      created: seconds(task.beganAt),
      modified: seconds(task.endedAt ?? task.beganAt),
      completed: seconds(task.endedAt ?? 0),
    };
  }
}

const ABSENT = {
  taskTag: "",
  progressPercent: 0,
  state: "UNINITIALIZED",
  formattedDescription: "",
  descriptionParameters: [],
  formattedMessage: "",
  messageParameters: [],
  objectUUID: "",
  created: 0,
  modified: 0,
  completed: 0,
  sessionID: "",
  nodeUUIDs: [],
};
