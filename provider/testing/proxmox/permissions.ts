import { isCloudInitKey } from "./config-schema";
import { isCloudInit, isDisk, isDriveKey, isNicKey, isOnStorage, isUnusedKey, parseDrive, parseNic } from "./devices";
import { NEW_DISK } from "./disks";
import { badParameters, fail, forbidden } from "./errors";
import { deviceKindOf, parseHostDevice } from "./hardware";
import type { Call } from "./router";
import { splitList, type Values } from "./schema";
import { kindOf, ownerOf } from "./storage";

const KEYS_BY_PRIVILEGE = {
  CPU: "cores cpu cpulimit cpuunits numa smp sockets vcpus",
  Memory: "allow-ksm balloon memory shares",
  HWType: "acpi audio0 hotplug kvm machine rng0 scsihw smbios1 tablet vga watchdog",
  Options: `agent autostart bios description keyboard localtime migrate_downtime migrate_speed name onboot ostype
    protection reboot startdate startup tags tdf template`,
  Disk: "boot bootdisk vmstatestorage",
};

export const CONFIG_PRIVILEGES = splitList("Disk CDROM CPU Memory Network HWType Options Cloudinit").map(
  (name) => `VM.Config.${name}`,
);

/** Any one of these lets a caller write the key. With none, only root may. */
function privilegesFor(key: string, value = ""): string[] {
  if (isNicKey(key)) return ["Network"];
  if (isCloudInitKey(key)) return ["Cloudinit", "Network"];
  if (isUnusedKey(key)) return ["Disk"];
  if (isDriveKey(key)) return [isDisk(parseDrive(value)) ? "Disk" : "CDROM"];
  if (deviceKindOf(key)) return ["HWType"];
  if (/^(serial|virtiofs)\d/.test(key)) return /^socket$|mapping=/.test(value) ? ["HWType"] : [];
  if (/^numa\d/.test(key)) return ["CPU"];
  return Object.entries(KEYS_BY_PRIVILEGE).flatMap(([name, keys]) => (splitList(keys).includes(key) ? [name] : []));
}

/** For values that are being written, replaced or deleted. */
export function checkKeys(call: Call, values: Record<string, string | undefined>): void {
  const { caller, vmid, params } = call;
  if (caller.isRoot) return;
  const nicsLast = Object.keys(values).sort((a, b) => Number(isNicKey(a)) - Number(isNicKey(b)) || a.localeCompare(b));
  for (const key of nicsLast) {
    const value = values[key];
    const privileges = privilegesFor(key, value).map((name) => `VM.Config.${name}`);
    if (privileges.length === 0) fail(`only root can set '${key}' config`);
    if (value) checkHostDevice(call, key, value);
    if (params.pool && caller.may(`/pool/${params.pool}`, ...privileges)) continue;
    if (value && isDriveKey(key) && isCloudInit(parseDrive(value))) caller.need(`/vms/${vmid}`, "VM.Config.Cloudinit");
    caller.need(`/vms/${vmid}`, ...privileges);
    if (key === "startup") caller.need("/", "Sys.Modify");
  }
}

/** Only root may name a device of the host. Everybody else needs a mapping. */
export function checkHostDevice({ caller }: Call, key: string, value: string): void {
  const kind = deviceKindOf(key);
  if (!kind || caller.isRoot) return;
  const { host, mapping, romfile } = parseHostDevice(kind, value);
  if (host?.toLowerCase() === "spice") return;
  if (host) fail(`only root can set '${key}' config for ${kind === "pci" ? "non-mapped" : "real"} devices`);
  if (!mapping) fail("either 'host' or 'mapping' must be set.");
  caller.need(`/mapping/${kind}/${mapping}`, "Mapping.Use");
  if (romfile) badParameters({ [key]: "only root@pam can set 'romfile' option" });
}

export function checkBridges({ caller }: Call, values: Record<string, string | undefined>): void {
  for (const [key, value] of Object.entries(values)) {
    const { bridge, tag } = isNicKey(key) && value ? parseNic(value) : ({} as Values);
    const path = `/sdn/zones/localnetwork/${bridge}`;
    if (bridge) caller.need(tag ? `${path}/${tag}` : path, "SDN.Use");
  }
}

/** A new VM needs VM.Allocate on its id, or on the pool that it joins. */
export function checkNewVm({ caller, cluster, params: { pool } }: Call, vmid?: string): void {
  if (!caller.may(`/vms/${vmid}`, "VM.Allocate") && !(pool && caller.may(`/pool/${pool}`, "VM.Allocate"))) forbidden();
  if (pool && !cluster.pools.has(pool)) forbidden(`pool '${pool}' does not exist`);
}

export function checkVolumeAccess({ caller, cluster, node, vmid }: Call, volid: string): void {
  if (!isOnStorage(volid)) {
    const line = cluster.version === "9.2" ? 651 : 581;
    if (caller.isRoot) return;
    fail(`Only root can pass arbitrary filesystem paths. at /usr/share/perl5/PVE/Storage.pm line ${line}.`);
  }
  const path = `/storage/${cluster.storeOf(node, volid).name}`;
  if (caller.may(path, "Datastore.Allocate")) return;
  const owner = ownerOf(volid);
  if (owner === undefined) return caller.need(path, "Datastore.AllocateSpace", "Datastore.Audit");
  if (owner === vmid) return;
  caller.need(path, "Datastore.Audit");
  caller.need(`/vms/${owner}`, "VM.Config.Disk");
}

/** What can be said about a drive string before any disk is made. */
export function checkDrive(call: Call, key: string, text: string): void {
  const { caller, cluster, node } = call;
  const { file, media, "import-from": source } = parseDrive(text);
  if (media === "cdrom" && key.startsWith("virtio")) badParameters({ [key]: "unable to parse drive options" });
  if (kindOf(file) === "iso" && !media) badParameters({ [key]: "explicit 'media=cdrom' is required for iso images" });
  if (source && NEW_DISK.exec(file)?.[1] !== "0") {
    badParameters({ [key]: "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>" });
  }
  if (file === "none" || file.endsWith(":cloudinit")) return;
  if (file === "cdrom") return caller.need("/", "Sys.Console");
  if (!NEW_DISK.test(file)) {
    checkVolumeAccess(call, file);
    if (!["images", "iso"].includes(kindOf(file)))
      badParameters({ [key]: "content type needs to be 'images' or 'iso'" });
    return;
  }

  const store = cluster.storeOf(node, file);
  caller.need(`/storage/${store.name}`, "Datastore.AllocateSpace");
  store.checkHoldsImages();
  if (!source) return;
  const kind = kindOf(source);
  if (isOnStorage(source) && kind !== "images" && kind !== "import") {
    badParameters({ [key]: `${source} has wrong type '${kind}' - needs to be 'images' or 'import'` });
  }
  const owner = isOnStorage(source) ? ownerOf(source) : undefined;
  if (owner) caller.need(`/vms/${owner}`, "VM.Clone");
  else checkVolumeAccess(call, source);
}
