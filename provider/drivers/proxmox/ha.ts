import type { NotYet } from "../../time";
import type { VmRef } from "../model";
import type { Cluster, Place } from "./cluster";
import { refusal } from "./failures";
import { observe, type ProxmoxVm } from "./observe";
import { succeeded, type TaskRow, type Waiting } from "./tasks";

// Under HA a call only files a request, and its task ends before anything has happened.

/** Files the request. The result gives the failure of the task that the HA manager then ran, if there is one to see. */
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
  judge: (seen: ProxmoxVm) => true | NotYet | Promise<true | NotYet>,
): Promise<void> {
  await cluster.tasks.until(waiting, timeout, async () => {
    const seen = await observe(cluster, vm);
    if (!seen) throw refusal("Someone deleted it meanwhile.");
    return judge(seen);
  });
}
