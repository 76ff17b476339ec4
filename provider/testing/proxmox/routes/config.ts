import { readValue, VM_CONFIG } from "../config-schema";
import { readChange, writableVm, writeConfig, type ConfigChange } from "../config-write";
import { fail } from "../errors";
import { within } from "../locks";
import { CONFIG_PRIVILEGES } from "../permissions";
import { onVm, QEMU, type Call, type Route } from "../router";
import { FLAG, integer, LIST, required, TEXT, type Values } from "../schema";
import { snapshotOf } from "../snapshots";
import type { Task } from "../tasks";
import type { Vm } from "../vm";

const WRITE = {
  ...VM_CONFIG,
  delete: LIST,
  revert: LIST,
  digest: { maxLength: 40 },
  skiplock: FLAG,
  force: { ...FLAG, requires: "delete" },
};

export function readConfig(config: Values): Record<string, string | number> {
  return Object.fromEntries(Object.entries(config).map(([key, value]) => [key, readValue(key, value)]));
}

export function readSnapshot(vm: Vm, name: string): Record<string, unknown> {
  const { config, description, snaptime } = snapshotOf(vm, name);
  return { ...readConfig(config), description, snaptime };
}

/** 9.2 looks at the VM before it queues for the lock file; 8.4 only afterwards. */
function accept(call: Call): ConfigChange {
  const change = readChange(call);
  if (call.cluster.version === "9.2") writableVm(call, change);
  return change;
}

async function writeNow(call: Call): Promise<void> {
  const { cluster, vmid } = call;
  const change = accept(call);
  await cluster.lockVm(cluster.inline, vmid, () => writeConfig(call, cluster.inline, writableVm(call, change), change));
}

/** The task inherits the lock file from the request, so nothing comes between the digest check and the write. */
async function writeInTask(call: Call): Promise<Task | undefined> {
  const { cluster, vmid, params } = call;
  const change = accept(call);
  const task = await new Promise<Task>((resolve, reject) => {
    const forkAndHold = (): Promise<void> => {
      const vm = writableVm(call, change);
      const forked = call.fork("qmconfig", vmid, (worker) => writeConfig(call, worker, vm, change));
      resolve(forked);
      return forked.ended;
    };
    cluster.lockVm(cluster.inline, vmid, forkAndHold).catch(reject);
  });
  const delay = Number(params.background_delay ?? 0) * 1000;
  if (!delay || !(await within(cluster.sleep, delay, task.ended))) return task;
  return task.failed ? fail(`failed to update VM ${vmid}: ${task.exitstatus}`) : undefined;
}

export const configRoutes: Route[] = [
  {
    on: `GET ${QEMU}/config`,
    params: { current: FLAG, snapshot: TEXT },
    allow: onVm("VM.Audit"),
    handle({ cluster, node, vmid, params: { current, snapshot } }) {
      const vm = cluster.vm(node, vmid);
      const config = snapshot ? readSnapshot(vm, snapshot) : readConfig(current === "1" ? vm.config : vm.staged);
      return { ...config, digest: vm.digest };
    },
  },
  {
    on: `GET ${QEMU}/pending`,
    allow: onVm("VM.Audit"),
    handle({ cluster, node, vmid }) {
      const vm = cluster.vm(node, vmid);
      const [values, pending] = [readConfig({ ...vm.config, digest: vm.digest }), readConfig(vm.pending)];
      return Object.keys({ ...values, ...pending }).map((key) => {
        const erase = vm.pendingDelete.get(key);
        return {
          key,
          value: values[key],
          pending: pending[key],
          delete: erase === undefined ? undefined : 1 + Number(erase),
        };
      });
    },
  },
  { on: `PUT ${QEMU}/config`, params: WRITE, allow: onVm(...CONFIG_PRIVILEGES), handle: writeNow },
  {
    on: `POST ${QEMU}/config`,
    params: { ...WRITE, background_delay: integer(1, 30), "import-working-storage": TEXT },
    allow: onVm(...CONFIG_PRIVILEGES),
    handle: writeInTask,
  },
  {
    on: `PUT ${QEMU}/unlink`,
    params: { idlist: required(LIST), force: FLAG },
    allow: onVm("VM.Config.Disk"),
    handle: (call) => writeNow({ ...call, params: { ...call.params, delete: call.params.idlist ?? "" } }),
  },
];
