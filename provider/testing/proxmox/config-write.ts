import { createHash, randomUUID } from "node:crypto";
import { unescape } from "node:querystring";
import { memoryMib, VM_CONFIG } from "./config-schema";
import {
  bootOrder,
  isCd,
  isDriveKey,
  isNicKey,
  isOnStorage,
  isUnusedKey,
  parseDrive,
  parseNic,
  printBootOrder,
  printNic,
} from "./devices";
import { createDrive } from "./disks";
import { badParameters, fail } from "./errors";
import { deviceKindOf } from "./hardware";
import { pinnedForWindows } from "./machine";
import { detach, settlePending } from "./pending";
import { checkBridges, checkDrive, checkKeys } from "./permissions";
import { rootOnly, type Call } from "./router";
import { specOf, splitList, type Values } from "./schema";
import type { Worker } from "./tasks";
import type { Vm } from "./vm";

export interface ConfigChange {
  set: Values;
  remove: string[];
  revert: string[];
}

const PUBLIC_KEY = /(^|\s)(ssh-|ecdsa-|sk-)\S+\s+AAAA\S+/;

/** The config keys among a request's parameters. */
export function settingsIn({ params }: Call): Values {
  const { cdrom, ...values } = Object.fromEntries(Object.entries(params).filter(([key]) => key in VM_CONFIG));
  const keys = unescape(values.sshkeys ?? "")
    .split("\n")
    .filter((line) => line.trim() && !line.startsWith("#"));
  if (!keys.every((line) => PUBLIC_KEY.test(line))) fail("SSH public key validation error");
  return cdrom ? { ...values, ide2: `${cdrom},media=cdrom` } : values;
}

export function checkSettings(call: Call, values: Values): void {
  checkKeys(call, values);
  for (const [key, text] of Object.entries(values)) if (isDriveKey(key)) checkDrive(call, key, text);
  checkBridges(call, values);
}

export function tidyTags(tags: string): string {
  return [...new Set(splitList(tags.toLowerCase()))].sort().join(";") || " ";
}

/** A value as the config file holds it. Drives are left to `createDrive`. */
export function storedValue(key: string, value: string): string {
  if (isNicKey(key)) return printNic(parseNic(value));
  if (key === "vmgenid" && value === "1") return randomUUID();
  if (key !== "cipassword" || /^\$(?:[156]|2[ay]|y)(\$.+){2}/.test(value)) return value;
  const salt = randomUUID().slice(0, 8);
  return `$5$${salt}$${createHash("sha256")
    .update(salt + value)
    .digest("base64url")}`;
}

/** The checks that come before the VM is looked at. */
export function readChange(call: Call): ConfigChange {
  const { params, raw, cluster } = call;
  rootOnly(call, "skiplock");
  const change = { set: settingsIn(call), remove: splitList(params.delete), revert: splitList(params.revert) };
  if (!Object.keys(raw).some((key) => key in VM_CONFIG) && !params.delete && !params.revert)
    fail("no options specified");
  for (const [name, keys] of [
    ["revert", change.revert],
    ["delete", change.remove],
  ] as const) {
    for (const key of keys) {
      if (!specOf(VM_CONFIG, key, cluster.version)) badParameters({ [name]: `unknown option '${key}'` });
      if (key in change.set) badParameters({ delete: `you can't use '-${key}' and -${name} ${key}' at the same time` });
    }
  }
  const current = cluster.vms.get(call.vmid)?.config ?? {};
  checkKeys(call, Object.fromEntries(change.remove.map((key) => [key, current[key]])));
  checkSettings(call, change.set);
  return change;
}

/** The checks against the VM as it is now. */
export function writableVm({ cluster, node, vmid, params }: Call, { set }: ConfigChange): Vm {
  const vm = cluster.vm(node, vmid);
  if (params.digest && params.digest !== vm.digest) fail("checksum mismatch (file change by other user?)");
  if (params.skiplock !== "1") vm.checkUnlocked();
  const next = { ...vm.staged, ...set };
  if ((set.memory || set.balloon) && Number(next.balloon ?? 0) > memoryMib(next)) {
    fail("balloon value too large (must be smaller than assigned memory)");
  }
  return vm;
}

/** Stages key by key, so a failure part of the way leaves the earlier keys staged. */
export async function writeConfig(call: Call, worker: Worker, vm: Vm, change: ConfigChange): Promise<void> {
  const { cluster } = call;
  const { set, remove, revert } = change;
  for (const key of revert) unstage(call, vm, key);
  for (const key of remove) stageRemoval(call, worker, vm, key);
  for (const [key, value] of Object.entries(set).sort(([a], [b]) => a.localeCompare(b))) {
    if (vm.pending[key] === value) continue;
    checkBridges(call, { [key]: vm.config[key] });
    if ((isDriveKey(key) || deviceKindOf(key)) && vm.config[key]) checkKeys(call, { [key]: vm.config[key] });
    const absent = key === "boot" && bootOrder(set).find((device) => !(device in vm.staged || device in set));
    if (absent) fail(`invalid bootorder: device '${absent}' does not exist'`);
    let stored = key === "tags" ? tidyTags(value) : storedValue(key, value);
    if (isDriveKey(key)) stored = await createDrive(cluster, worker, vm, key, value);
    unstage(call, vm, key, stored);
    vm.pending[key] = stored;
    if (key === "ostype" && !set.machine && !vm.pending.machine && !remove.includes("machine")) {
      const machine = pinnedForWindows({ ...vm.config, ostype: value }, cluster.qemu);
      if (machine) vm.pending.machine = machine;
    }
    if (isDriveKey(key) && isCd(parseDrive(stored)) && !set.boot) makeBootable(vm, key);
  }

  const errors = settlePending(cluster, vm, new Set([...Object.keys(set), ...remove]));
  if (Object.keys(errors).length === 0) return;
  if (Object.values(errors).some((text) => text.includes("hot-unplugging")))
    await worker.sleep(cluster.timings.unplugTimeout);
  badParameters(errors);
}

/** A CD drive joins the end of the boot order, if there is one. */
function makeBootable(vm: Vm, key: string): void {
  const order = bootOrder(vm.staged);
  if (order.length > 0 && !order.includes(key)) vm.pending.boot = printBootOrder([...order, key]);
}

/** A disk that was only ever staged becomes unused. */
function unstage({ cluster }: Call, vm: Vm, key: string, successor?: string): void {
  const staged = vm.pending[key];
  const kept = [vm.config[key], successor].map((text) => text && parseDrive(text).file);
  if (staged && isDriveKey(key) && !kept.includes(parseDrive(staged).file)) detach(cluster, vm, staged);
  delete vm.pending[key];
  vm.pendingDelete.delete(key);
}

function stageRemoval(call: Call, worker: Worker, vm: Vm, key: string): void {
  const { cluster, caller, params } = call;
  const value = vm.config[key] ?? vm.pending[key];
  if (value === undefined) return worker.print(`cannot delete '${key}' - not set in current configuration!`);
  if (isUnusedKey(key)) {
    vm.checkUnprotected(`can't remove unused disk '${value}'`);
    if (isOnStorage(value)) caller.need(`/storage/${cluster.storeOf(vm.node, value).name}`, "Datastore.AllocateSpace");
    detach(cluster, vm, value, true);
    return vm.write(key, undefined);
  }
  if (isDriveKey(key)) vm.checkUnprotected(`can't remove drive '${key}'`);
  checkBridges(call, { [key]: value });
  const order = bootOrder(vm.staged);
  if (order.includes(key)) vm.pending.boot = printBootOrder(order.filter((device) => device !== key));
  unstage(call, vm, key);
  vm.pendingDelete.set(key, params.force === "1");
}
