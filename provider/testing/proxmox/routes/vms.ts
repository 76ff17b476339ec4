import { randomUUID } from "node:crypto";
import { DRIVES, VM_CONFIG } from "../config-schema";
import { checkSettings, settingsIn, storedValue, tidyTags } from "../config-write";
import { defaultBootOrder, drivesIn, isDriveKey } from "../devices";
import { createDrive, makeBaseVolumes, removeVm } from "../disks";
import { badParameters, fail, failWithin } from "../errors";
import { requestHaState, wakeHa } from "../ha";
import { pinnedForWindows } from "../machine";
import { localDrives, migrate, targetStorageOf } from "../migration";
import { checkNewVm } from "../permissions";
import { start } from "../power";
import { onVm, QEMU, rootOnly, type Call, type Route } from "../router";
import { FLAG, integer, oneOf, required, TEXT, VMID } from "../schema";
import { fullStatus, liveStatus, type Row } from "../status";
import type { Task } from "../tasks";
import { Vm } from "../vm";

function create(call: Call): Task {
  const { cluster, node, vmid, params } = call;
  const values = settingsIn(call);
  if (params["ha-managed"] === "1") call.caller.need("/", "Sys.Console");
  checkSettings(call, values);
  const failed = `unable to create VM ${vmid} - `;
  const rival = cluster.vms.get(vmid);
  if (rival) fail(`${failed}VM ${vmid} already exists on node '${rival.node}'`);
  const vm = new Vm(vmid, node, { lock: "create" });
  cluster.vms.set(vmid, vm);

  const build = async (task: Task): Promise<void> => {
    for (const [key] of drivesIn(values)) vm.write(key, await createDrive(cluster, task, vm, key, values[key] ?? ""));
    for (const [key, value] of Object.entries(values)) if (!isDriveKey(key)) vm.write(key, storedValue(key, value));
    if (values.tags && cluster.version === "9.2") vm.write("tags", tidyTags(values.tags));
    const meta = `creation-qemu=${cluster.qemu},ctime=${cluster.seconds()}`;
    vm.config = {
      boot: defaultBootOrder(vm.config),
      smbios1: `uuid=${randomUUID()}`,
      vmgenid: randomUUID(),
      meta,
      ...vm.config,
    };
    vm.write("machine", pinnedForWindows(vm.config, cluster.qemu) ?? values.machine);
    // A disk that was imported is not made a base volume.
    if (vm.isTemplate) makeBaseVolumes(cluster, vm, (key) => !values[key]?.includes("import-from="));
    vm.write("lock", values.lock);
    vm.pool = params.pool;
    if (params["ha-managed"] === "1") requestHaState(cluster, vm, params.start === "1" ? "started" : "stopped");
    else if (params.start === "1") call.fork("qmstart", vmid, (starter) => start(cluster, starter, node, vmid));
  };
  const work = (task: Task): Promise<void> =>
    cluster.lockVm(task, vmid, () => build(task)).catch((error: unknown) => failWithin(failed, error));
  return call.fork("qmcreate", vmid, work, () => removeVm(cluster, vm));
}

/** Runs the checks at once, and again in the task when it has the lock file. */
export function checkedTask(call: Call, type: string, check: () => Vm, work: (vm: Vm, task: Task) => unknown): Task {
  check();
  return call.fork(type, call.vmid, (task) => call.cluster.lockVm(task, call.vmid, () => work(check(), task)));
}

function destroy(call: Call): Task {
  const { cluster, node, vmid, params } = call;
  rootOnly(call, "skiplock");
  const check = (): Vm => {
    const vm = cluster.vm(node, vmid);
    vm.checkUnprotected(`can't remove VM ${vmid}`);
    if (vm.ha && params.purge !== "1")
      fail(`unable to remove VM ${vmid} - used in HA resources and purge parameter not set.`);
    return vm.process ? fail(`VM ${vmid} is running - destroy failed`) : vm;
  };
  return checkedTask(call, "qmdestroy", check, (vm) => {
    if (params.skiplock !== "1" && vm.config.lock !== "suspended") vm.checkUnlocked();
    removeVm(cluster, vm, { unreferenced: params["destroy-unreferenced-disks"] === "1" });
  });
}

function convertToTemplate(call: Call): Task {
  const {
    cluster,
    node,
    vmid,
    params: { disk },
  } = call;
  const check = (): Vm => {
    const vm = cluster.vm(node, vmid);
    vm.checkUnlocked();
    if (vm.snapshots.size > 0) fail("unable to create template, because VM contains snapshots");
    if (vm.isTemplate && !disk) fail("you can't convert a template to a template");
    return vm.process ? fail("you can't convert a VM to template if VM is running") : vm;
  };
  return checkedTask(call, "qmtemplate", check, (vm) => {
    vm.write("template", "1");
    makeBaseVolumes(cluster, vm, (key) => !disk || key === disk);
  });
}

function requestMigration(call: Call): Task {
  const { cluster, node, vmid, params } = call;
  const { target = "", targetstorage: targetStorage } = params;
  if (target === node) badParameters({ target: "target is local node." });
  cluster.node(target);
  rootOnly(call, "force", "migration_type", "migration_network");
  const vm = cluster.vm(node, vmid);
  vm.checkUnlocked();
  if (vm.process && params.online !== "1") fail("can't migrate running VM without --online");
  const migration = { target, targetStorage, withLocalDisks: params["with-local-disks"] === "1" };
  const remapped = targetStorage && targetStorage !== "1";
  if (remapped) call.caller.need(`/vms/${vmid}`, "VM.Config.Disk");
  for (const [, { file }] of localDrives(cluster, vm)) {
    const { name } = cluster.store(target, targetStorageOf(file, migration));
    if (remapped) call.caller.need(`/storage/${name}`, "Datastore.AllocateSpace");
  }
  if (!vm.haManaged) return call.fork("qmigrate", vmid, (task) => migrate(cluster, task, vm, migration));
  return call.fork("hamigrate", vmid, (task) => {
    task.print(`Requesting HA migration for VM ${vmid} to node ${target}`);
    if (vm.ha) vm.ha.migrateTo = target;
    wakeHa(cluster, vm);
  });
}

/** A node lists the config files and then reads each. Every destroy catches one list between the two steps. */
function list({ cluster, caller, node, params }: Call): Row[] {
  const destroying = [...cluster.activeTasks].find(
    (task) => task.identity.type === "qmdestroy" && task.identity.node === node && !cluster.brokeAListing.has(task),
  );
  if (destroying) {
    cluster.brokeAListing.add(destroying);
    fail(`Configuration file 'nodes/${node}/qemu-server/${destroying.identity.id}.conf' does not exist`);
  }
  return [...cluster.vms.values()]
    .filter((vm) => vm.node === node && caller.may(`/vms/${vm.vmid}`, "VM.Audit"))
    .map((vm) => (params.full === "1" ? fullStatus : liveStatus)(cluster, vm));
}

export const vmRoutes: Route[] = [
  {
    on: "GET /nodes/{node}/qemu",
    params: { full: FLAG },
    handle: list,
  },
  {
    on: "POST /nodes/{node}/qemu",
    params: {
      ...VM_CONFIG,
      vmid: required(VMID),
      pool: TEXT,
      start: FLAG,
      "ha-managed": { ...FLAG, since9: true },
      bwlimit: integer(0),
      "import-working-storage": TEXT,
    },
    allow: (call) => checkNewVm(call, call.params.vmid),
    handle: create,
  },
  {
    on: `DELETE ${QEMU}`,
    params: { purge: FLAG, skiplock: FLAG, "destroy-unreferenced-disks": FLAG },
    allow: onVm("VM.Allocate"),
    handle: destroy,
  },
  {
    on: `POST ${QEMU}/template`,
    params: { disk: { values: Object.keys(DRIVES) } },
    allow: onVm("VM.Allocate"),
    handle: convertToTemplate,
  },
  {
    on: `POST ${QEMU}/migrate`,
    params: {
      target: required(),
      online: FLAG,
      force: FLAG,
      bwlimit: integer(0),
      migration_network: TEXT,
      migration_type: oneOf("secure insecure"),
      targetstorage: TEXT,
      "with-conntrack-state": { ...FLAG, since9: true },
      "with-local-disks": FLAG,
    },
    allow: onVm("VM.Migrate"),
    handle: requestMigration,
  },
];
