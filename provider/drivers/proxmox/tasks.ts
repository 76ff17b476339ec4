import { failedAs, SteadyError } from "../../errors";
import { type Clock, HOUR, MINUTE, NotYet, waitUntil } from "../../time";
import type { Reporter } from "../contract";
import { type Api, type Method, type Params, route } from "./api";
import { failure, ignoring } from "./failures";
import { TASK_LOG, TASK_STATUS, type TaskRow, TASKS, UPID } from "./replies";

export interface Waiting {
  /** Completes "waiting for …". */
  what: string;
  reporter?: Reporter;
}

/** Copying a large disk takes hours. `customTimeouts` is the way to allow less. */
export const LONGEST_TASK = 24 * HOUR;
/** A task runs on while its node is out of reach. */
const LONGEST_SILENCE = 2 * MINUTE;
/** The default is 50. */
const ALL_ROWS = 10_000;
/** For these outcomes, the cause is only in the task's log. */
const OPAQUE = /QEMU exited with code|^migration (aborted|problems)|failed: exit code/;
/** The tasks that change a VM. An open console is a task too, and must not be waited for. */
const HOLDS_LOCK = /^(qm|resize)/;

export function succeeded(outcome: string): boolean {
  return outcome === "OK" || outcome.startsWith("WARNINGS:");
}

function pathOf(upid: string): string {
  return route`/nodes/${upid.split(":")[1] ?? ""}/tasks/${upid}`;
}

/** Proxmox accepts a long call at once, and carries it out in a task. */
export class Tasks {
  /** The tasks that this process is waiting for. */
  readonly watched = new Set<string>();

  constructor(
    private readonly api: Api,
    private readonly clock: Clock,
  ) {}

  async run(method: Method, path: string, params: Params, waiting: Waiting): Promise<void> {
    await this.finish(await this.api.call(method, path, UPID, params), waiting);
  }

  async finish(upid: string, waiting: Waiting): Promise<void> {
    this.watched.add(upid);
    // If reading its status fails, the task may still be running. Keep waiting, so that no rollback starts beside it.
    const poll = (): Promise<string | undefined> =>
      this.outcomeOf(upid).catch((error: unknown) => {
        throw failedAs(error, "refused") ? new SteadyError("busy", error.message) : error;
      });
    const outcome = await this.until(
      waiting,
      LONGEST_TASK,
      async () => (await poll()) ?? new NotYet("its task is running"),
    ).finally(() => this.watched.delete(upid));
    if (!succeeded(outcome)) throw await this.failureOf(upid, outcome);
  }

  /** Ends a VM's running tasks of one type, as far as this login may. */
  async abort({ node, vmId }: { node: string; vmId: string }, type: string): Promise<void> {
    for (const { upid } of await this.list(node, { source: "active", vmid: vmId, typefilter: type })) {
      await this.api.write("DELETE", pathOf(upid)).catch(ignoring(/Permission check failed/));
    }
  }

  /** `undefined` while it runs. */
  async outcomeOf(upid: string): Promise<string | undefined> {
    const { status, exitstatus } = await this.api.get(`${pathOf(upid)}/status`, TASK_STATUS);
    return status === "stopped" ? (exitstatus ?? "its task ended with no status") : undefined;
  }

  async failureOf(upid: string, outcome: string): Promise<Error> {
    const log = OPAQUE.test(outcome)
      ? await this.api.get(`${pathOf(upid)}/log`, TASK_LOG, { limit: ALL_ROWS }).catch(() => [])
      : [];
    const lines = log.map(({ t }) => t).filter((line) => line.trim() && !line.startsWith("TASK "));
    const errors = lines.filter((line) => line.includes("ERROR"));
    const cause = (errors.length > 0 ? errors : lines).slice(-3).join("; ");
    return failure("its task", await this.api.caller(), cause ? `${outcome} (${cause})` : outcome);
  }

  /** Other people's tasks show only to a login with Sys.Audit on the node. */
  list(node: string, filter: Params): Promise<TaskRow[]> {
    return this.api.get(route`/nodes/${node}/tasks`, TASKS, { limit: ALL_ROWS, ...filter });
  }

  /** Waits for the tasks that are changing a VM, such as a write whose reply was lost. */
  async idle({ node, vmId }: { node: string; vmId: string }, reporter?: Reporter, types = HOLDS_LOCK): Promise<void> {
    await this.until({ what: "the VM to be free", reporter }, LONGEST_TASK, async () => {
      const task = (await this.list(node, { source: "active", vmid: vmId })).find(({ type }) => types.test(type));
      return task ? new NotYet(`a ${task.type} task is running`) : true;
    });
  }

  /** Polls something that goes on by itself, so one failed request is no reason to stop. */
  until<T>({ what, reporter }: Waiting, timeout: number, probe: () => Promise<T | NotYet>): Promise<T> {
    const { clock } = this;
    let lastAnswer = clock.now();
    return waitUntil({ clock, what, timeout, progress: reporter?.progress }, async () => {
      try {
        const result = await probe();
        lastAnswer = clock.now();
        return result;
      } catch (error) {
        if (!failedAs(error, "unreachable", "busy") || clock.now() - lastAnswer > LONGEST_SILENCE) throw error;
        return new NotYet(error.message.replace(/\.$/, ""));
      }
    });
  }
}
