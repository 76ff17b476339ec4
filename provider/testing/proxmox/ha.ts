import { ROOT } from "./access";
import type { Cluster } from "./cluster";
import { fail } from "./errors";
import { betterNode } from "./ha-placement";
import { migrate } from "./migration";
import { start, stop } from "./power";
import type { Task } from "./tasks";
import type { HaResource, Vm } from "./vm";

/** Records the wish, and leaves the HA manager to act on it in its own time. */
export function requestHaState(cluster: Cluster, vm: Vm, state: string): void {
  const ha = (vm.ha ??= { requested: state, state: "queued", settings: {} });
  if (ha.state === "error" && state !== "disabled" && state !== "ignored") {
    fail(`service 'vm:${vm.vmid}' in error state, must be disabled and fixed first`);
  }
  ha.requested = state === "enabled" ? "started" : state;
  ha.settings.state = ha.requested;
  wakeHa(cluster, vm);
}

export function wakeAllHa(cluster: Cluster): void {
  for (const vm of cluster.vms.values()) wakeHa(cluster, vm);
}

/** Runs rounds until the VM is as requested. Call it whenever that may have stopped being so. */
export function wakeHa(cluster: Cluster, vm: Vm): void {
  const { ha } = vm;
  if (!ha) return;
  ha.placed = false;
  if (ha.busy) return;
  ha.busy = true;
  const stillManaged = (): boolean => vm.ha === ha && vm.haManaged && cluster.vms.get(vm.vmid) === vm;
  cluster.background(async () => {
    try {
      do await cluster.sleep(cluster.timings.haRound);
      while (stillManaged() && (await playRound(cluster, vm, ha)));
    } finally {
      ha.busy = false;
    }
  });
}

/** True if another round is needed. */
async function playRound(cluster: Cluster, vm: Vm, ha: HaResource): Promise<boolean> {
  const { node, vmid } = vm;
  const succeeds = async (type: string, work: (task: Task) => Promise<void>): Promise<boolean> => {
    const task = cluster.fork({ node, type, id: String(vmid), user: ROOT }, work);
    await task.ended;
    return !task.failed;
  };

  if (ha.state === "error" && ha.requested !== "disabled") return false;
  if (ha.requested === "started" && !ha.placed && !ha.migrateTo) {
    // A real manager tries a failed move again and again. Here it is tried once, so that the rounds come to an end.
    ha.placed = true;
    ha.migrateTo = betterNode(cluster, vm);
  }
  if (ha.migrateTo) {
    const target = ha.migrateTo;
    ha.migrateTo = undefined;
    ha.state = "migrate";
    await succeeds("qmigrate", (task) => migrate(cluster, task, vm, { target, withLocalDisks: true }));
    return true;
  }
  if (ha.requested === "started") {
    ha.state = "started";
    if (vm.process) return false;
    for (let retries = Number(ha.settings.max_restart ?? 1); retries >= 0; retries--) {
      if (await succeeds("qmstart", (task) => start(cluster, task, node, vmid))) return true;
    }
    ha.state = "error";
    return false;
  }
  if (!vm.process || ha.state === "error") {
    ha.state = ha.requested;
    return false;
  }
  if (ha.state === "request_stop") {
    const grace = (ha.stopTimeout ?? 60) || undefined;
    const type = grace ? "qmshutdown" : "qmstop";
    ha.stopTimeout = undefined;
    if (!(await succeeds(type, (task) => stop(cluster, task, node, vmid, { grace, force: true })))) ha.state = "error";
  } else ha.state = "request_stop";
  return true;
}
