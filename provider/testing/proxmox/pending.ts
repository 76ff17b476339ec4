import type { Cluster } from "./cluster";
import { agentEnabled, isCloudInitKey, maxCpus, memoryMib, memoryModules } from "./config-schema";
import {
  drivesIn,
  isCd,
  isCloudInit,
  isDriveKey,
  isNicKey,
  isOnStorage,
  isUnusedKey,
  NO_TRUNKS,
  parseDrive,
  parseNic,
} from "./devices";
import { ApiError, fail } from "./errors";
import { checkUsb, deviceKindOf } from "./hardware";
import { splitList, type Values } from "./schema";
import { ownerOf } from "./storage";
import type { Vm } from "./vm";

const AT_ONCE = splitList(
  "description hookscript lock migrate_downtime migrate_speed name onboot protection shares startup tags vmstatestorage",
);
const COLD_DISK_OPTIONS = splitList("aio discard iothread queues product cache ssd vendor ro");

/** Takes a drive out of use. The VM's own disk stays as `unusedN`; a cloud-init drive is erased. */
export function detach(cluster: Cluster, vm: Vm, text: string, erase = false): void {
  const drive = parseDrive(text);
  if (isCd(drive) || ownerOf(drive.file) !== vm.vmid || !isOnStorage(drive.file)) return;
  if (erase && vm.snapshotsHolding(drive.file).length > 0)
    fail(`unable to delete '${drive.file}' - volume is still in use (snapshot?)`);
  if (erase || isCloudInit(drive)) cluster.storeOf(vm.node, drive.file).free(drive.file);
  else vm.addUnused(drive.file);
}

/** Makes one staged change the applied value. */
function commit(cluster: Cluster, vm: Vm, key: string): void {
  const [old, value] = [vm.config[key], vm.pending[key]];
  if (isDriveKey(key)) {
    const movedElsewhere = (volid: string): boolean => drivesIn(vm.staged).some(([, drive]) => drive.file === volid);
    if (old && !movedElsewhere(parseDrive(old).file)) detach(cluster, vm, old, vm.pendingDelete.get(key));
  }
  vm.write(key, value);
  delete vm.pending[key];
  vm.pendingDelete.delete(key);
  vm.dropAttachedFromUnused();
}

/** Commits each staged change that `ready` allows, and returns the failures by key. */
function commitEach(cluster: Cluster, vm: Vm, prefix: string, ready: (key: string) => boolean): Values {
  const errors: Values = {};
  for (const key of [...vm.pendingDelete.keys(), ...Object.keys(vm.pending)]) {
    try {
      if (ready(key)) commit(cluster, vm, key);
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      errors[key] = `${prefix}${error.message}\n`;
    }
  }
  return errors;
}

export function applyPending(cluster: Cluster, vm: Vm): Values {
  return commitEach(cluster, vm, "unable to apply pending change: ", () => true);
}

/** What follows every config write: all applies to a stopped VM, and what can be hot-plugged to a running one. */
export function settlePending(cluster: Cluster, vm: Vm, written: Set<string>): Values {
  // The comparison is textual, so writing a default to an unset key stays staged.
  for (const key of Object.keys(vm.pending)) if (vm.pending[key] === vm.config[key]) delete vm.pending[key];
  for (const key of vm.pendingDelete.keys()) if (!(key in vm.config)) vm.pendingDelete.delete(key);
  if (!vm.process) return applyPending(cluster, vm);

  const errors = commitEach(cluster, vm, "hotplug problem - ", (key) => {
    return (
      AT_ONCE.includes(key) ||
      isUnusedKey(key) ||
      isCloudInitKey(key) ||
      (written.has(key) && hotplug(cluster, vm, key))
    );
  });
  if (hotplugs(vm.config, "cloudinit")) buildCloudInitDrive(vm);
  return errors;
}

export function buildCloudInitDrive(vm: Vm): boolean {
  const present = drivesIn(vm.config).some(([, drive]) => isCloudInit(drive));
  const settings = Object.entries(vm.config).filter(([key]) => isCloudInitKey(key) || isNicKey(key) || key === "name");
  vm.cloudInitDrive = present ? Object.fromEntries(settings) : undefined;
  return present;
}

function hotplugs({ hotplug: features = "1" }: Values, feature: string): boolean {
  return splitList(features === "1" ? "network,disk,usb" : features).includes(feature);
}

/** True if the running guest takes the change, false if it stays staged. Fails if the attempt does. */
function hotplug(cluster: Cluster, vm: Vm, key: string): boolean {
  const { config } = vm;
  const [old, value] = [config[key], vm.pending[key]];
  if (isNicKey(key)) return hotplugNic(cluster, vm, key);
  if (isDriveKey(key)) return hotplugDrive(cluster, vm, key);
  if (deviceKindOf(key) === "usb") return hotplugUsb(cluster, vm, key);
  switch (key) {
    case "cpulimit":
    case "cpuunits":
      return true;
    case "hotplug":
      return !/cpu|memory/.test(`${old} ${value}`);
    case "tablet":
      return hotplugs(config, "usb");
    case "balloon":
      return (old === "0") === (value === "0");
    case "agent":
      return old !== undefined && value !== undefined && agentEnabled(config) === agentEnabled(vm.pending);
    case "vcpus":
      if (!hotplugs(config, "cpu")) return false;
      return Number(value ?? 0) <= maxCpus(config) || fail("you can't add more vcpus than maxcpus");
    case "memory":
      return hotplugs(config, "memory") && hotplugMemory(vm);
    default:
      return false;
  }
}

/** Only whole modules are plugged, so the VM may get more than was asked for. */
function hotplugMemory(vm: Vm): boolean {
  const wanted = memoryMib(vm.pending);
  if (wanted < 1024) fail("memory can't be lower than 1024 MB at /usr/share/perl5/PVE/QemuServer/Memory.pm line 219.");
  const { total } = memoryModules(wanted);
  if (total !== wanted) vm.pending.memory = String(total);
  return true;
}

function unplug(cluster: Cluster, vm: Vm, key: string): void {
  if (cluster.hasBooted(vm) && !cluster.guestOf(vm).deaf) return;
  fail(`error on hot-unplugging device '${key}'${cluster.version === "9.2" ? " - still busy in guest?" : ""}`);
}

function hotplugNic(cluster: Cluster, vm: Vm, key: string): boolean {
  const [old, next] = [vm.config[key], vm.pending[key]].map((text) => (text ? parseNic(text) : undefined));
  const inPlace =
    old?.bridge && next?.bridge && ["model", "macaddr", "queues", "mtu"].every((name) => old[name] === next[name]);
  if (!inPlace && !hotplugs(vm.config, "network")) return false;
  if (!inPlace && old) unplug(cluster, vm, key);
  if (next?.trunks && !cluster.node(vm.node).vlanAware) fail(NO_TRUNKS);
  if (!next?.bridge || cluster.node(vm.node).bridges.includes(next.bridge)) return true;
  if (inPlace) fail(`bridge '${next.bridge}' does not exist`);
  return fail(
    `VM ${vm.vmid} qmp command 'netdev_add' failed - network script /usr/libexec/qemu-server/pve-bridge-hotplug failed with status 512`,
  );
}

/** Only for a guest that Proxmox knows to be Linux, or Windows 8 or later. */
function hotplugUsb(cluster: Cluster, vm: Vm, key: string): boolean {
  if (!hotplugs(vm.config, "usb") || !/^(l26|win(8|1\d))$/.test(vm.config.ostype ?? "")) return false;
  checkUsb(cluster, cluster.node(vm.node), vm.pending[key]);
  return true;
}

function hotplugDrive(cluster: Cluster, vm: Vm, key: string): boolean {
  const [old, next] = [vm.config[key], vm.pending[key]].map((text) => (text ? parseDrive(text) : undefined));
  if (old && next) {
    if ((old.media ?? "disk") !== (next.media ?? "disk")) fail("unable to change media type");
    if (old.media === "cdrom") return true;
    if (old.file === next.file) return COLD_DISK_OPTIONS.every((option) => old[option] === next[option]);
  }
  if (!hotplugs(vm.config, "disk") || !/^(scsi|virtio)/.test(key)) return false;
  if (old && key.startsWith("virtio")) unplug(cluster, vm, key);
  return true;
}
