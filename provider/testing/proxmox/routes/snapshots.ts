import type { Cluster } from "../cluster";
import { fail } from "../errors";
import { localDrives } from "../migration";
import { start } from "../power";
import { onVm, QEMU, type Call, type Route } from "../router";
import { FLAG, oneOf, required, TEXT } from "../schema";
import { canSnapshot, deleteSnapshot, rollBack, snapshotOf, takeSnapshot } from "../snapshots";
import type { Row } from "../status";
import type { Task } from "../tasks";
import type { Vm } from "../vm";
import { readSnapshot } from "./config";

const SNAPSHOT = `${QEMU}/snapshot/{snapname}`;
const NAME = {
  snapname: required({
    maxLength: 40,
    format: (name) => (/^[a-z][-\w]+$/i.test(name) ? undefined : `invalid configuration ID '${name}'`),
  }),
};

/** The request is always accepted. Even a missing VM or snapshot shows only in the task. */
function inTask(call: Call, type: string, work: (vm: Vm, name: string, task: Task) => void): Task {
  const { cluster, node, vmid, params } = call;
  return call.fork(type, vmid, (task) =>
    cluster.lockVm(task, vmid, () => work(cluster.vm(node, vmid), params.snapname ?? "", task)),
  );
}

function take(call: Call): Task {
  const { snapname, description, vmstate } = call.params;
  if (snapname === "current" || snapname?.toLowerCase() === "pending")
    fail(`unable to use snapshot name '${snapname}' (reserved name)`);
  return inTask(call, "qmsnapshot", (vm, name) =>
    takeSnapshot(call.cluster, vm, name, { description, vmstate: vmstate === "1" }),
  );
}

/** `start` is a task of its own, which the rollback does not wait for. */
function rollback(call: Call): Task {
  const { cluster, node, vmid } = call;
  const thenStart = call.params.start === "1";
  if (thenStart) onVm("VM.PowerMgmt")(call);
  return inTask(call, "qmrollback", (vm, name, task) => {
    rollBack(cluster, vm, name, task);
    if (thenStart && !vm.process) call.fork("qmstart", vmid, (starter) => start(cluster, starter, node, vmid));
  });
}

function list({ cluster, node, vmid }: Call): Row[] {
  const { snapshots, digest, config, process } = cluster.vm(node, vmid);
  const taken = [...snapshots].map(([name, { description = "", snaptime, config: saved }]) => ({
    name,
    description,
    snaptime,
    parent: saved.parent,
    vmstate: saved.vmstate ? 1 : 0,
  }));
  return [
    ...taken,
    { name: "current", description: "You are here!", digest, parent: config.parent, running: process ? 1 : 0 },
  ];
}

export const snapshotRoutes: Route[] = [
  { on: `GET ${QEMU}/snapshot`, allow: onVm("VM.Audit"), handle: list },
  {
    on: `POST ${QEMU}/snapshot`,
    params: { ...NAME, description: TEXT, vmstate: FLAG },
    allow: onVm("VM.Snapshot"),
    handle: take,
  },
  {
    on: `POST ${SNAPSHOT}/rollback`,
    params: { ...NAME, start: FLAG },
    allow: onVm("VM.Snapshot", "VM.Snapshot.Rollback"),
    handle: rollback,
  },
  {
    on: `GET ${SNAPSHOT}/config`,
    params: NAME,
    allow: onVm("VM.Snapshot", "VM.Snapshot.Rollback", "VM.Audit"),
    handle: ({ cluster, node, vmid, params: { snapname = "" } }) => readSnapshot(cluster.vm(node, vmid), snapname),
  },
  {
    on: `PUT ${SNAPSHOT}/config`,
    params: { ...NAME, description: TEXT },
    allow: onVm("VM.Snapshot"),
    handle({ cluster, node, vmid, params: { snapname = "", description } }) {
      if (description === undefined) return;
      const vm = cluster.vm(node, vmid);
      vm.checkUnlocked();
      snapshotOf(vm, snapname).description = description;
    },
  },
  {
    on: `DELETE ${SNAPSHOT}`,
    params: { ...NAME, force: FLAG },
    allow: onVm("VM.Snapshot"),
    handle: (call) => inTask(call, "qmdelsnapshot", (vm, name) => deleteSnapshot(call.cluster, vm, name)),
  },
  {
    on: `GET ${QEMU}/feature`,
    params: { feature: required(oneOf("snapshot")) },
    allow: onVm("VM.Audit"),
    handle({ cluster, node, vmid }) {
      const vm = cluster.vm(node, vmid);
      return { hasFeature: Number(canSnapshot(cluster, vm)), nodes: nodesThatSeeItsDisks(cluster, vm) };
    },
  },
];

function nodesThatSeeItsDisks(cluster: Cluster, vm: Vm): string[] {
  return localDrives(cluster, vm).length > 0 ? [vm.node] : [...cluster.nodes.keys()];
}
