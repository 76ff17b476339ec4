import { ROOT } from "../access";
import { agentEnabled } from "../config-schema";
import { fail } from "../errors";
import { requestHaState } from "../ha";
import { powerOff, reset, setPaused, start, stop } from "../power";
import { onVm, QEMU, rootOnly, type Call, type Route } from "../router";
import { FLAG, integer, TEXT, type Schema } from "../schema";
import { fullStatus } from "../status";
import type { Task } from "../tasks";
import type { Vm } from "../vm";

const DEFAULT_GRACE = 60;

function action(name: string, params: Schema, handle: (call: Call, skipLock: boolean) => Task): Route {
  return {
    on: `POST ${QEMU}/status/${name}`,
    params,
    allow: onVm("VM.PowerMgmt"),
    handle(call) {
      rootOnly(call, "skiplock", "keepActive");
      return handle(call, call.params.skiplock === "1");
    },
  };
}

/** Under HA a power call is only a request, and its task ends before anything happens. */
function askHa({ cluster, vmid, fork }: Call, verb: "start" | "stop", stopTimeout?: number): Task | undefined {
  const vm = cluster.vms.get(vmid);
  if (!vm?.haManaged) return undefined;
  return fork(`ha${verb}`, vmid, (task) => {
    task.print(`Requesting HA ${verb} for VM ${vmid}`);
    if (vm.ha) vm.ha.stopTimeout = stopTimeout;
    requestHaState(cluster, vm, verb === "start" ? "started" : "stopped");
  });
}

function runningVm({ cluster, node, vmid }: Call): Vm {
  const vm = cluster.probeVm(node, vmid);
  return vm.process ? vm : fail(`VM ${vmid} not running`);
}

function onRunningVm(call: Call, type: string, work: (vm: Vm) => void): Task {
  const vm = runningVm(call);
  return call.fork(type, vm.vmid, (task) =>
    call.cluster.lockVm(task, vm.vmid, () => {
      if (call.params.skiplock !== "1" && vm.config.lock !== "backup") vm.checkUnlocked();
      work(vm);
    }),
  );
}

function startTask({ cluster, node, vmid, fork }: Call, skipLock: boolean): Task {
  return fork("qmstart", vmid, (task) => start(cluster, task, node, vmid, skipLock));
}

function stopVm(call: Call, skipLock: boolean): Task {
  const { cluster, node, vmid, params } = call;
  const overrule = params["overrule-shutdown"] === "1";
  if (overrule && cluster.vms.get(vmid)?.haManaged) fail("'overrule-shutdown' is not applicable for HA resources");
  const work = (task: Task): Promise<void> => {
    for (const other of overrule ? cluster.activeTasks : []) {
      if (other.identity.type === "qmshutdown" && other.identity.id === String(vmid)) other.interrupt();
    }
    return stop(cluster, task, node, vmid, { skipLock });
  };
  return askHa(call, "stop", 0) ?? call.fork("qmstop", vmid, work);
}

function shutDown(call: Call, skipLock: boolean): Task {
  const { cluster, node, vmid, params } = call;
  const force = params.forceStop === "1";
  const paused = cluster.vms.get(vmid)?.process?.paused;
  if (paused && !force) fail("VM is paused - cannot shutdown");
  const grace = paused ? undefined : Number(params.timeout ?? DEFAULT_GRACE);
  return (
    askHa(call, "stop", grace) ??
    call.fork("qmshutdown", vmid, (task) => stop(cluster, task, node, vmid, { grace, force, skipLock }))
  );
}

/** The task only shuts down. The start is another task, by root, whose failure the caller never hears of. */
function reboot(call: Call): Task {
  const { cluster, node, vmid, params } = call;
  if (runningVm(call).process?.paused) fail("VM is paused - cannot shutdown");
  return call.fork("qmreboot", vmid, async (task) => {
    await stop(cluster, task, node, vmid, { grace: Number(params.timeout ?? DEFAULT_GRACE) });
    cluster.background(async () => {
      await cluster.sleep(cluster.timings.restartGap);
      cluster.fork({ node, type: "qmstart", id: String(vmid), user: ROOT }, (starter) =>
        start(cluster, starter, node, vmid),
      );
    });
  });
}

function suspend(call: Call): Task {
  const { cluster, params } = call;
  if (params.todisk !== "1") return onRunningVm(call, "qmpause", (vm) => setPaused(cluster, vm, true));
  return onRunningVm(call, "qmsuspend", (vm) => {
    powerOff(cluster, vm, "hibernate");
    vm.write("lock", "suspended");
  });
}

function resume(call: Call, skipLock: boolean): Task {
  const { cluster, node, vmid } = call;
  if (cluster.probeVm(node, vmid).config.lock === "suspended") return startTask(call, skipLock);
  return onRunningVm(call, "qmresume", (vm) => setPaused(cluster, vm, false));
}

const SKIP = { skiplock: FLAG };
const TIMEOUT = { timeout: integer(0) };

export const powerRoutes: Route[] = [
  {
    on: `GET ${QEMU}/status/current`,
    allow: onVm("VM.Audit"),
    handle({ cluster, node, vmid }) {
      const vm = cluster.vm(node, vmid);
      const group = cluster.version === "8.4" ? (vm.ha?.settings.group ?? null) : undefined;
      const state = vm.ha?.state === "queued" ? null : vm.ha?.state;
      return {
        ...fullStatus(cluster, vm),
        agent: agentEnabled(vm.config) ? 1 : undefined,
        ha: vm.haManaged ? { managed: 1, state, group } : { managed: 0 },
      };
    },
  },
  action("start", { ...SKIP, ...TIMEOUT }, (call, skipLock) => askHa(call, "start") ?? startTask(call, skipLock)),
  action("stop", { ...SKIP, ...TIMEOUT, keepActive: FLAG, "overrule-shutdown": FLAG }, stopVm),
  action("shutdown", { ...SKIP, ...TIMEOUT, keepActive: FLAG, forceStop: FLAG }, shutDown),
  action("reboot", TIMEOUT, reboot),
  action("reset", SKIP, (call) => onRunningVm(call, "qmreset", (vm) => reset(call.cluster, vm))),
  action("suspend", { ...SKIP, todisk: FLAG, statestorage: TEXT }, suspend),
  action("resume", SKIP, resume),
];
