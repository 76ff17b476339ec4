import type { NotYet } from "../../time";
import type { VmRef } from "../model";
import type { Cluster, Place } from "./cluster";
import { refusal } from "./failures";
import { observe, type ProxmoxVm } from "./observe";
import type { TaskRow } from "./replies";
import { succeeded, type Waiting } from "./tasks";

// Under HA a call only files a request, and its task ends before anything has happened.

/** Sends the request. The function that it returns gives the error of the HA manager's task, once that has failed. */
export async function askHa(
  { tasks }: Cluster,
  { node, vmId }: Place,
  type: string,
  request: () => Promise<void>,
): Promise<() => Promise<Error | undefined>> {
  const newest = async (): Promise<TaskRow | undefined> =>
    (await tasks.list(node, { vmid: vmId, typefilter: type, limit: 1 }))[0];
  const before = await newest();
  await request();
  return async () => {
    const { upid, status = "OK" } = (await newest()) ?? {};
    return upid && upid !== before?.upid && !succeeded(status) ? tasks.failureOf(upid, status) : undefined;
  };
}

export async function untilSeen(
  cluster: Cluster,
  vm: VmRef,
  waiting: Waiting,
  timeout: number,
  check: (seen: ProxmoxVm) => true | NotYet | Promise<true | NotYet>,
): Promise<void> {
  await cluster.tasks.until(waiting, timeout, async () => {
    const seen = await observe(cluster, vm);
    if (!seen) throw refusal("Someone deleted it meanwhile.");
    return check(seen);
  });
}
