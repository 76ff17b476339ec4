import { fail } from "../errors";
import { rootOnly, type Call, type Route } from "../router";
import { oneOf, required, TEXT, VMID } from "../schema";
import type { Task } from "../tasks";

/** Holds the VM's `backup` lock for as long as a backup takes, in any mode. It writes no archive. */
function backUp(call: Call): Task {
  const { cluster, caller, node, vmid, params } = call;
  const { storage = "local" } = params;
  rootOnly(call, "script");
  caller.need(`/storage/${storage}`, "Datastore.AllocateSpace");
  cluster.store(node, storage);
  return call.fork("vzdump", vmid, async (task) => {
    caller.need(`/vms/${vmid}`, "VM.Backup");
    const vm = cluster.vm(node, vmid);
    await cluster.lockVm(task, vmid, () => (vm.config.lock ? fail("job errors") : vm.write("lock", "backup")));
    await task.sleep(cluster.timings.backup).finally(() => vm.write("lock", undefined));
  });
}

export const backupRoutes: Route[] = [
  {
    on: "POST /nodes/{node}/vzdump",
    params: { vmid: required(VMID), storage: TEXT, mode: oneOf("snapshot suspend stop"), script: TEXT },
    handle: backUp,
  },
];
