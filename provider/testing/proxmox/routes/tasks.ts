import { badParameters } from "../errors";
import type { Call, Route } from "../router";
import { FLAG, integer, oneOf, splitList, TEXT, VMID } from "../schema";
import type { Task } from "../tasks";

const TASK = "/nodes/{node}/tasks/{upid}";
const PAGE = { start: integer(0), limit: integer(0) };

/** A user owns the tasks of their tokens, but not the other way round. */
function owns({ caller }: Call, { identity: { user } }: Task): boolean {
  return user === caller.id || user.startsWith(`${caller.id}!`);
}

function visible(call: Call): Task[] {
  const tasks = [...call.cluster.tasks.values()].reverse();
  return tasks.filter((task) => owns(call, task) || call.caller.may(`/nodes/${task.identity.node}`, "Sys.Audit"));
}

function taskIn(call: Call, privilege = "Sys.Audit"): Task {
  const {
    cluster,
    caller,
    node,
    params: { upid = "" },
  } = call;
  if (!/^UPID:[^:]+(:[\dA-F]{8,9}){3}:[^:]+:[^:]*:[^:]+:$/i.test(upid))
    badParameters({ upid: "unable to parse worker upid" });
  const task = cluster.tasks.get(upid);
  if (task?.identity.node !== node) badParameters({ upid: "no such task" });
  if (!owns(call, task)) caller.need(`/nodes/${node}`, privilege);
  return task;
}

function row(task: Task): unknown {
  const outcome = task.running ? { status: "RUNNING", saved: "0" } : { status: task.exitstatus, endtime: task.endtime };
  return { ...task.describe(), ...outcome };
}

function page<T>({ params, envelope }: Call, rows: T[]): T[] {
  const start = Number(params.start ?? 0);
  if (rows.length > 0) envelope.total = rows.length;
  return rows.slice(start, start + (Number(params.limit ?? 50) || Infinity));
}

function isWanted({ node, params }: Call, task: Task): boolean {
  const { source = "archive", vmid, typefilter, userfilter = "", errors, statusfilter, since, until } = params;
  const { identity, running, failed, starttime, exitstatus } = task;
  const outcome = failed ? "error" : exitstatus === "OK" ? "ok" : "warning";
  return [
    identity.node === node,
    source === "all" || running === (source === "active"),
    !vmid || identity.id === vmid,
    !typefilter || identity.type === typefilter,
    identity.user.toLowerCase().includes(userfilter.toLowerCase()),
    errors !== "1" || outcome !== "ok",
    !statusfilter || splitList(statusfilter.toLowerCase()).includes(outcome),
    starttime >= Number(since ?? 0) && starttime <= Number(until ?? Infinity),
  ].every(Boolean);
}

export const taskRoutes: Route[] = [
  { on: "GET /cluster/tasks", handle: (call) => visible(call).map(row) },
  {
    on: "GET /nodes/{node}/tasks",
    params: {
      ...PAGE,
      source: oneOf("archive active all"),
      vmid: VMID,
      errors: FLAG,
      since: integer(),
      until: integer(),
      statusfilter: TEXT,
      typefilter: TEXT,
      userfilter: TEXT,
    },
    handle: (call) =>
      page(
        call,
        visible(call).filter((task) => isWanted(call, task)),
      ).map(row),
  },
  {
    on: `GET ${TASK}/status`,
    handle(call) {
      const task = taskIn(call);
      return { ...task.describe(), status: task.running ? "running" : "stopped", exitstatus: task.exitstatus };
    },
  },
  {
    on: `GET ${TASK}/log`,
    params: PAGE,
    handle(call) {
      const { log } = taskIn(call);
      return page(
        call,
        (log.length > 0 ? log : ["no content"]).map((t, index) => ({ n: index + 1, t })),
      );
    },
  },
  {
    on: `DELETE ${TASK}`,
    handle(call) {
      const task = taskIn(call, "Sys.Modify");
      task.interrupt();
      return task.ended;
    },
  },
];
