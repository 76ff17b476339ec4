import { nearest } from "../../schema/nearest";
import { parseProperties } from "./config";

// What Proxmox 9.2 takes for each raw key, as far as a preview can tell. A write would be refused for the same reasons.

type Check = (value: string) => string | false;

const anything: Check = () => false;
const matching =
  (pattern: RegExp, what: string): Check =>
  (value) =>
    !pattern.test(value) && `must be ${what}`;
const onOrOff = matching(/^(0|1|on|off|yes|no|true|false)$/i, "true or false");
const among =
  (...words: string[]): Check =>
  (value) =>
    !words.includes(value) && `must be one of ${words.join(", ")}`;
const number =
  (min: number, max = Infinity): Check =>
  (value) =>
    !(/^\d+(\.\d+)?$/.test(value) && Number(value) >= min && Number(value) <= max) &&
    `must be a number from ${min}${max < Infinity ? ` to ${max}` : " up"}`;

/** A property string. */
const parts =
  (...names: string[]): Check =>
  (value) => {
    const stranger = Object.keys(parseProperties(value)).find((name) => name !== "" && !names.includes(name));
    return stranger !== undefined && `has no option "${stranger}". It takes ${names.join(", ")}`;
  };

const each = (check: Check, keys: string): Record<string, Check> =>
  Object.fromEntries(keys.split(" ").map((key) => [key, check]));

/** A key that ends in "0" stands for all its numbers. */
const CHECKS: Record<string, Check> = {
  ...each(
    onOrOff,
    "acpi allow-ksm autostart ciupgrade freeze keephugepages kvm localtime numa onboot protection reboot tablet tdf",
  ),
  ...each(
    anything,
    "affinity amd-sev args bios boot ciuser cpu description hookscript hotplug intel-tdx keyboard memory name nameserver",
  ),
  ...each(
    anything,
    "ide0 sata0 scsi0 virtio0 ostype parallel0 rng0 searchdomain smbios1 sshkeys startdate tags vmgenid vmstatestorage",
  ),
  ...each(number(0), "balloon migrate_downtime migrate_speed"),
  agent: parts("enabled", "freeze-fs", "freeze-fs-on-backup", "fstrim_cloned_disks", "guest-fsfreeze", "type"),
  arch: among("x86_64", "aarch64"),
  audio0: parts("device", "driver"),
  cicustom: parts("meta", "network", "user", "vendor"),
  citype: among("configdrive2", "nocloud", "opennebula"),
  cpulimit: number(0, 128),
  cpuunits: number(1, 262_144),
  hostpci0: parts(
    "host",
    "mapping",
    "driver",
    "device-id",
    "legacy-igd",
    "mdev",
    "pcie",
    "rombar",
    "romfile",
    "sub-device-id",
    "sub-vendor-id",
    "vendor-id",
    "x-vga",
  ),
  hugepages: among("any", "2", "1024"),
  ipconfig0: parts("ip", "gw", "ip6", "gw6"),
  ivshmem: parts("name", "size"),
  machine: parts("type", "aw-bits", "enable-s3", "enable-s4", "viommu"),
  numa0: parts("cpus", "hostnodes", "memory", "policy"),
  scsihw: among("lsi", "lsi53c810", "virtio-scsi-pci", "virtio-scsi-single", "megasas", "pvscsi"),
  serial0: matching(/^(socket|\/dev\/[^,]+)$/, '"socket", or a device under /dev'),
  shares: number(0, 50_000),
  spice_enhancements: parts("foldersharing", "videostreaming"),
  startup: matching(/^(\s*((order|up|down)=)?\d+\s*(,|$))+$/, 'like "order=1,up=30,down=60"'),
  usb0: parts("host", "mapping", "usb3"),
  vga: parts("type", "clipboard", "memory"),
  virtiofs0: parts("dirid", "cache", "direct-io", "expose-acl", "expose-xattr"),
  watchdog: parts("model", "action"),
};

/** The version whose keys these are. A later one may know more. */
export const CHECKED_UP_TO = "9.2";

export function rawProblem(key: string, value: string): string | undefined {
  const check = CHECKS[key] ?? CHECKS[key.replace(/\d+$/, "0")];
  if (check) return check(value) || undefined;
  const meant = nearest(key, Object.keys(CHECKS));
  return `is no key of a VM's config${meant ? `; the nearest is "${meant}"` : ""}`;
}
