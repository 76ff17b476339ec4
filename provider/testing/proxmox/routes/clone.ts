import { randomUUID } from "node:crypto";
import { DNS_NAME } from "../config-schema";
import {
  drivesIn,
  isCd,
  isCloudInit,
  isDisk,
  isHostPath,
  isOnStorage,
  isUnusedKey,
  nicsIn,
  printNic,
  type Drive,
} from "../devices";
import { copyDisk, storedDrive } from "../disks";
import { fail, failWithin } from "../errors";
import { checkBridges, checkHostDevice, checkNewVm } from "../permissions";
import { onVm, QEMU, type Call, type Route } from "../router";
import { FLAG, integer, oneOf, required, TEXT, VMID, type Values } from "../schema";
import { snapshotOf } from "../snapshots";
import { isBase, type Volume } from "../storage";
import type { Task } from "../tasks";
import { Vm } from "../vm";

interface Source {
  config: Values;
  full: boolean;
  /** The drives that the clone gets its own of. */
  drives: [string, Drive][];
}

/** Even a linked clone gets a copy of these. */
const isAlwaysCopied = (key: string, drive: Drive): boolean => key === "tpmstate0" || isCloudInit(drive);

function checkedSource(call: Call): Source {
  const { cluster, caller, node, vmid, params } = call;
  const { newid, storage, snapname, target = node } = params;
  cluster.node(target);
  const vm = cluster.probeVm(node, vmid);
  if (storage) cluster.store(node, storage).checkHoldsImages();
  if (storage && target !== node && !cluster.store(target, storage).shared)
    fail(`can't clone to non-shared storage '${storage}'`);
  vm.checkUnlocked();
  const { config } = snapname ? snapshotOf(vm, snapname) : vm;
  const full = params.full ? params.full === "1" : !vm.isTemplate;
  const refused = ["storage", "format"].find((name) => params[name] && !full);
  if (refused) fail(`parameter '${refused}' not allowed for linked clones`);

  const stored = drivesIn(config).filter(([, { file }]) => isOnStorage(file));
  for (const [, { file }] of stored.filter(([, drive]) => isDisk(drive))) {
    caller.need(`/storage/${storage ?? cluster.storeOf(node, file).name}`, "Datastore.AllocateSpace");
  }
  for (const [, drive] of drivesIn(config))
    if (isHostPath(drive.file)) fail(`unable to parse volume ID '${drive.file}'`);
  for (const [key, value] of Object.entries(config)) checkHostDevice(call, key, value);
  checkBridges(call, config);
  if (target !== node && stored.some(([, { file }]) => !cluster.storeOf(node, file).shared)) {
    fail(`can't clone VM to node '${target}' (VM uses local storage)`);
  }
  if (cluster.vms.has(Number(newid))) fail(`unable to create VM ${newid}: config file already exists`);
  for (const [key, drive] of full ? [] : stored) {
    if (!isCd(drive) && !isAlwaysCopied(key, drive) && !isBase(drive.file))
      fail(`Linked clone feature is not supported for '${drive.file}' (${key})`);
  }
  return { config: { ...config }, full, drives: stored.filter(([, drive]) => !isCd(drive)) };
}

/** Everything but the disks, with new MACs and UUIDs. */
function inheritedConfig({ vmid, params }: Call, { config, drives }: Source): Values {
  const dropped = [
    "template",
    "parent",
    "vmstate",
    "runningcpu",
    "runningmachine",
    "running-nets-host-mtu",
    ...drives.map(([key]) => key),
  ];
  const kept = Object.entries(config).filter(([key]) => !dropped.includes(key) && !isUnusedKey(key));
  const nics = nicsIn(config).map(([key, nic]) => [key, printNic({ ...nic, macaddr: undefined })] as const);
  const smbios = (config.smbios1 ?? "").split(",").filter((part) => part && !part.startsWith("uuid="));
  return {
    ...Object.fromEntries([...kept, ...nics]),
    ...(config.vmgenid ? { vmgenid: randomUUID() } : {}),
    smbios1: [...smbios, `uuid=${randomUUID()}`].join(","),
    name: params.name ?? `Copy-of-VM-${config.name ?? vmid}`,
    lock: "clone",
  };
}

function cloneDrive({ cluster, node, params }: Call, task: Task, drive: Drive, full: boolean): Promise<Volume> {
  const vmid = Number(params.newid);
  const from = cluster.storeOf(node, drive.file);
  const volume = from.get(drive.file);
  if (!full) return cluster.allocating(task, from, () => from.link(volume, vmid));
  const to = cluster.store(node, params.storage ?? from.name);
  return copyDisk(cluster, task, {
    from,
    volume: { ...volume, ...volume.snapshots?.[params.snapname ?? ""] },
    to,
    vmid,
    format: params.format,
    bwlimit: Number(params.bwlimit ?? 0),
  });
}

async function clone(call: Call, task: Task): Promise<void> {
  const { cluster, node, vmid, params } = call;
  const source = checkedSource(call);
  const vm = new Vm(Number(params.newid), node, { lock: "clone", description: " qmclone temporary file" });
  cluster.vms.set(vm.vmid, vm);
  task.print(`creating a clone of VM ${vmid} with ID ${vm.vmid}`);
  const config = inheritedConfig(call, source);
  // The name and description appear only once the first disk is there.
  const save = (): void => {
    vm.config = { ...config };
    if (params.description) vm.write("description", params.description);
  };
  const made: string[] = [];
  try {
    for (const [key, drive] of source.drives) {
      const full = source.full || isAlwaysCopied(key, drive);
      task.print(`create ${full ? "full" : "linked"} clone of drive ${key} (${drive.file})`);
      const volume = await cloneDrive(call, task, drive, full);
      made.push(volume.volid);
      config[key] = storedDrive(drive, volume);
      save();
    }
  } catch (error) {
    for (const volid of made) cluster.storeOf(node, volid).forget(volid);
    cluster.vms.delete(vm.vmid);
    failWithin("clone failed: ", error);
  }
  delete config.lock;
  save();
  vm.node = params.target ?? node;
  vm.pool = params.pool;
  cluster.firewalls.set(vm.vmid, structuredClone(cluster.firewallOf(vmid)));
  vm.guest = { ...cluster.vms.get(vmid)?.guest };
}

export const cloneRoutes: Route[] = [
  {
    on: `POST ${QEMU}/clone`,
    params: {
      newid: required(VMID),
      name: DNS_NAME,
      description: TEXT,
      full: FLAG,
      format: oneOf("raw qcow2 vmdk"),
      bwlimit: integer(0),
      pool: TEXT,
      snapname: TEXT,
      storage: TEXT,
      target: TEXT,
    },
    allow(call) {
      onVm("VM.Clone")(call);
      checkNewVm(call, call.params.newid);
    },
    handle(call) {
      const { cluster, vmid, params } = call;
      checkedSource(call);
      const timeout = cluster.timings.lockTimeout / 10;
      const shared = !cluster.vms.get(vmid)?.process;
      return call.fork("qmclone", vmid, (task) => {
        const lockTarget = (): Promise<void> =>
          cluster.lockVm(task, Number(params.newid), () => clone(call, task), { timeout });
        return cluster.lockVm(task, vmid, lockTarget, { timeout, shared });
      });
    },
  },
];
