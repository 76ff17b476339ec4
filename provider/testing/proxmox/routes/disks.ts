import { DRIVES, UNUSED } from "../config-schema";
import { bootOrder, isCd, isUnusedKey, parseDrive, parseSize, printBootOrder, type Drive } from "../devices";
import { copyDisk, storedDrive } from "../disks";
import { badParameters, fail, failWithin } from "../errors";
import { settlePending } from "../pending";
import { onVm, QEMU, rootOnly, type Call, type Route } from "../router";
import { FLAG, integer, oneOf, required, TEXT, VMID } from "../schema";
import { isBase } from "../storage";
import type { Task } from "../tasks";
import type { Vm } from "../vm";
import { checkedTask } from "./vms";

const ANY_SLOT = { values: Object.keys({ ...DRIVES, ...UNUSED }) };

function editableDrive({ cluster, node, vmid, params: { disk = "", digest, skiplock } }: Call): [Vm, Drive] {
  const vm = cluster.vm(node, vmid);
  vm.checkDigest(digest);
  if (skiplock !== "1") vm.checkUnlocked();
  return [vm, parseDrive(vm.config[disk] ?? fail(`disk '${disk}' does not exist`))];
}

function resize(call: Call, task: Task): void {
  const {
    cluster,
    caller,
    node,
    params: { disk = "", size = "" },
  } = call;
  const [vm, drive] = editableDrive(call);
  if (drive.media === "cdrom") fail("you can't resize a cdrom");
  const store = cluster.storeOf(node, drive.file);
  caller.need(`/storage/${store.name}`, "Datastore.AllocateSpace");
  const volume = store.get(drive.file);
  const wanted = parseSize(size) + (size.startsWith("+") ? volume.size : 0);
  if (wanted < volume.size) fail("shrinking disks is not supported");
  if (wanted === volume.size) return;
  if (store.path && isBase(drive.file)) {
    const path = store.pathOf(drive.file);
    const preallocation = cluster.version === "9.2" && volume.format === "qcow2" ? "'--preallocation=metadata' " : "";
    task.print(`qemu-img: Could not open '${path}': Operation not permitted`);
    fail(
      `command '/usr/bin/qemu-img resize ${preallocation}-f ${volume.format} ${path} ${wanted}' failed: exit code 1`,
    );
  }
  if (volume.format === "vmdk" && !vm.process) fail("can't resize this image format");
  if (volume.format === "vmdk")
    fail(`VM ${vm.vmid} qmp command 'block_resize' failed - Image format driver does not support resize`);
  store.resize(volume, wanted);
  vm.write(disk, storedDrive(drive, volume));
}

function moveToStorage(call: Call, storage: string): Task {
  const {
    cluster,
    caller,
    node,
    vmid,
    params: { disk = "", format, bwlimit, delete: erase },
  } = call;
  caller.need(`/storage/${storage}`, "Datastore.AllocateSpace");
  const to = cluster.store(node, storage);
  to.checkHoldsImages();
  const check = (): Vm => {
    const [vm, drive] = editableDrive(call);
    if (isCd(drive)) fail("you can't move a cdrom");
    const from = cluster.storeOf(node, drive.file);
    if (from === to && (!format || format === from.get(drive.file).format))
      fail("you can't move to the same storage with same format");
    if (erase === "1" && vm.snapshotsHolding(drive.file).length > 0)
      fail("you can't move a disk with snapshots and delete the source");
    return vm;
  };
  return checkedTask(call, "qmmove", check, async (vm, task) => {
    const [, drive] = editableDrive(call);
    const from = cluster.storeOf(node, drive.file);
    const volume = from.get(drive.file);
    const copy = await copyDisk(cluster, task, { from, volume, to, vmid, format, bwlimit: Number(bwlimit ?? 0) }).catch(
      (error: unknown) => failWithin("storage migration failed: ", error),
    );
    vm.write(disk, storedDrive(drive, vm.isTemplate && to.makesBases ? to.makeBase(copy) : copy));
    if (erase !== "1" || from.hasClones(drive.file)) return vm.addUnused(drive.file);
    copy.identity = volume.identity;
    from.free(drive.file);
  });
}

function moveToVm(call: Call, targetId: number): Task {
  const { cluster, caller, node, vmid, params } = call;
  const { disk = "", "target-disk": slot = disk } = params;
  caller.need(`/vms/${targetId}`, "VM.Config.Disk");
  if (targetId === vmid) badParameters({ "target-vmid": "must be different than source VMID to reassign disk" });
  const check = (): Vm => {
    const vm = cluster.vm(node, vmid);
    const target = cluster.vms.get(targetId) ?? fail(`could not find target VM ${targetId}`);
    if (target.node !== node) fail(`Both VMs need to be on the same node (${node} != ${target.node})`);
    if (vm.isTemplate || target.isTemplate) fail("Can't move disks from or to template VMs");
    vm.checkUnlocked();
    target.checkUnlocked();
    vm.checkDigest(params.digest, `VM ${vmid}: `);
    target.checkDigest(params["target-digest"], `VM ${targetId}: `);
    const drive = parseDrive(vm.config[disk] ?? fail(`Disk '${disk}' for VM '${vmid}' does not exist`));
    if (slot in target.config) fail(`Target disk key '${slot}' is already in use for VM '${targetId}'`);
    if (isCd(drive)) fail("CD drive contents can't be moved to another VM");
    if (vm.snapshotsHolding(drive.file).length > 0) fail("Can't move disk used by a snapshot to another VM");
    if (vm.process && !isUnusedKey(disk))
      fail("Cannot move disk to another VM while the source VM is running - detach first");
    caller.need(`/storage/${cluster.storeOf(node, drive.file).name}`, "Datastore.AllocateSpace");
    return vm;
  };
  check();
  const reassign = (): void => {
    const vm = check();
    const [, drive] = editableDrive(call);
    const store = cluster.storeOf(node, drive.file);
    const volume = store.reassign(store.get(drive.file), targetId);
    const order = bootOrder(vm.config);
    if (order.includes(disk)) vm.write("boot", printBootOrder(order.filter((key) => key !== disk)));
    vm.write(disk, undefined);
    const target = cluster.vm(node, targetId);
    target.pending[slot] = isUnusedKey(slot) ? volume.volid : storedDrive(drive, volume);
    settlePending(cluster, target, new Set([slot]));
  };
  return call.fork("qmmove", `${vmid}-${disk}>${targetId}-${slot}`, (task) =>
    cluster.lockVm(task, vmid, () => cluster.lockVm(task, targetId, reassign)),
  );
}

export const diskRoutes: Route[] = [
  {
    on: `PUT ${QEMU}/resize`,
    params: {
      disk: required({ values: Object.keys(DRIVES) }),
      size: required({ pattern: /^\+?\d+(\.\d+)?[KMGT]?$/ }),
      digest: TEXT,
      skiplock: FLAG,
    },
    allow: onVm("VM.Config.Disk"),
    handle(call) {
      rootOnly(call, "skiplock");
      return call.fork("resize", call.vmid, (task) => call.cluster.lockVm(task, call.vmid, () => resize(call, task)));
    },
  },
  {
    on: `POST ${QEMU}/move_disk`,
    params: {
      disk: required(ANY_SLOT),
      storage: TEXT,
      format: oneOf("raw qcow2 vmdk"),
      delete: FLAG,
      digest: TEXT,
      bwlimit: integer(0),
      "target-vmid": VMID,
      "target-disk": ANY_SLOT,
      "target-digest": TEXT,
    },
    allow: onVm("VM.Config.Disk"),
    handle(call) {
      const { storage, "target-vmid": target } = call.params;
      if (storage && !target) return moveToStorage(call, storage);
      if (target && !storage) return moveToVm(call, Number(target));
      const problem = "either set 'storage' or 'target-vmid', but not both";
      return badParameters({ storage: problem, "target-vmid": problem });
    },
  },
];
