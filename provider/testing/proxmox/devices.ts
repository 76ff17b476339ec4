import { randomBytes } from "node:crypto";
import {
  FLAG,
  integer,
  oneOf,
  parseProperties,
  printProperties,
  type Schema,
  type Spec,
  splitList,
  TEXT,
  type Values,
} from "./schema";

const NIC_MODELS =
  "e1000 e1000-82540em e1000-82544gc e1000-82545em e1000e i82551 i82557b i82559er ne2k_isa ne2k_pci pcnet rtl8139 virtio vmxnet3";
const UNICAST_MAC = /^[\da-f][02468ace](:[\da-f]{2}){5}$/i;

export const NO_TRUNKS = "vlan aware feature need to be enabled to use trunks";

export const NIC: Schema = {
  ...Object.fromEntries(NIC_MODELS.split(" ").map((model) => [model, { alias: "macaddr", nameGoesTo: "model" }])),
  model: { ...oneOf(NIC_MODELS), unnamed: true, required: true },
  macaddr: {
    format: (mac) => (UNICAST_MAC.test(mac) ? undefined : "value does not look like a valid unicast MAC address"),
  },
  bridge: { format: (name) => (/^[-\w.]+$/.test(name) ? undefined : `invalid bridge id '${name}'`) },
  firewall: FLAG,
  "host-tunnel": { ...FLAG, since9: true },
  link_down: FLAG,
  mtu: integer(1, 65520),
  queues: integer(0, 64),
  rate: { type: "number", min: 0 },
  tag: integer(1, 4094),
  trunks: { pattern: /^\d+(-\d+)?(;\d+(-\d+)?)*$/ },
};

const VOLUME: Schema = {
  file: { unnamed: true, required: true },
  volume: { alias: "file" },
  format: oneOf("raw qcow qed qcow2 vmdk cloop"),
  "import-from": TEXT,
  size: {
    format: (size) => (/^\d+(\.\d+)?[KMGT]?$/.test(size) ? undefined : "value does not look like a valid disk size"),
  },
};

const throttles = ["", "_rd", "_wr"].flatMap((side): [string, Spec][] => [
  [`bps${side}`, integer()],
  [`bps${side}_max_length`, integer(1)],
  [`iops${side}`, integer()],
  [`iops${side}_max`, integer()],
  [`iops${side}_max_length`, integer(1)],
  [`mbps${side}`, { type: "number" }],
  [`mbps${side}_max`, { type: "number" }],
]);

const DISK: Schema = {
  ...VOLUME,
  ...Object.fromEntries(throttles),
  aio: oneOf("native threads io_uring"),
  backup: FLAG,
  cache: oneOf("none writethrough writeback unsafe directsync"),
  detect_zeroes: FLAG,
  discard: oneOf("ignore on"),
  media: oneOf("cdrom disk"),
  replicate: FLAG,
  rerror: oneOf("ignore report stop"),
  serial: { maxLength: 60 },
  shared: FLAG,
  snapshot: FLAG,
  werror: oneOf("enospc ignore report stop"),
};

const SOLID_STATE: Schema = { ssd: FLAG, wwn: { pattern: /^0x[\da-fA-F]{16}$/ } };
const PARAVIRTUAL: Schema = { iothread: FLAG, ro: FLAG };

/** Each bus, with its number of slots and its options. */
export const BUSES: Record<string, [number, Schema]> = {
  ide: [4, { ...DISK, ...SOLID_STATE, model: { maxLength: 120 } }],
  sata: [6, { ...DISK, ...SOLID_STATE }],
  scsi: [
    31,
    { ...DISK, ...SOLID_STATE, ...PARAVIRTUAL, product: TEXT, vendor: TEXT, queues: integer(2), scsiblock: FLAG },
  ],
  virtio: [16, { ...DISK, ...PARAVIRTUAL }],
  efidisk: [1, { ...VOLUME, efitype: oneOf("2m 4m"), "ms-cert": TEXT, "pre-enrolled-keys": FLAG }],
  tpmstate: [1, { ...VOLUME, version: oneOf("v1.2 v2.0") }],
};

const ANY_DRIVE: Schema = Object.fromEntries(Object.values(BUSES).flatMap(([, keys]) => Object.entries(keys)));

export type Drive = Record<string, string | undefined> & { file: string };

export const isDriveKey = (key: string): boolean => /^(ide|sata|scsi|virtio|efidisk|tpmstate)\d+$/.test(key);
export const isUnusedKey = (key: string): boolean => /^unused\d+$/.test(key);
export const isNicKey = (key: string): boolean => /^net\d+$/.test(key);
export const isCloudInit = (drive: Drive): boolean => /[:/](vm-\d+-)?cloudinit(\.\w+)?$/.test(drive.file);
/** A real CD drive, as opposed to the cloud-init drive, which is also `media=cdrom`. */
export const isCd = (drive: Drive): boolean => drive.media === "cdrom" && !isCloudInit(drive);
export const isDisk = (drive: Drive): boolean => drive.media !== "cdrom" && !isCloudInit(drive);
/** False for an empty drive, the host's CD drive and a path on the host. */
export const isOnStorage = (file: string): boolean => /^[^/:]+:/.test(file);
export const isHostPath = (file: string): boolean => file.startsWith("/");

export function parseDrive(text: string): Drive {
  return { file: "none", ...parseProperties(text, ANY_DRIVE) };
}

export function printDrive({ file, ...options }: Drive): string {
  return printProperties(file, options);
}

export function drivesIn(config: Values, { unused = false } = {}): [string, Drive][] {
  return sortedEntries(config, (key) => isDriveKey(key) || (unused && isUnusedKey(key)), parseDrive);
}

export function parseNic(text: string): Values {
  return parseProperties(text, NIC);
}

/** A NIC without a MAC gets a new one. */
export function printNic({ model, macaddr = randomMac(), ...options }: Record<string, string | undefined>): string {
  return printProperties(`${model}=${macaddr}`, options);
}

export function nicsIn(config: Values): [string, Values][] {
  return sortedEntries(config, isNicKey, parseNic);
}

function sortedEntries<T>(config: Values, wanted: (key: string) => boolean, parse: (text: string) => T): [string, T][] {
  const keys = Object.keys(config).filter(wanted);
  return keys.sort().map((key) => [key, parse(config[key] ?? "")]);
}

function randomMac(): string {
  return `BC:24:11${randomBytes(3).toString("hex").toUpperCase().replace(/../g, ":$&")}`;
}

const UNITS = ["", "K", "M", "G", "T"];

export function parseSize(text: string): number {
  return Math.floor(parseFloat(text) * 1024 ** UNITS.indexOf(text.replace(/[+\d.]/g, "")));
}

/** In the largest whole unit. */
export function printSize(bytes: number): string {
  const power = UNITS.findLastIndex((_, index) => bytes % 1024 ** index === 0);
  return bytes === 0 ? "0" : `${bytes / 1024 ** power}${UNITS[power]}`;
}

export function bootOrder(config: Values): string[] {
  return splitList(/order=([^,]*)/.exec(config.boot ?? "")?.[1]);
}

export function printBootOrder(devices: string[]): string {
  return devices.length > 0 ? `order=${devices.join(";")}` : " ";
}

/** The first disk, the first CD and the first NIC. */
export function defaultBootOrder(config: Values): string {
  const buses = ["ide", "scsi", "virtio", "sata"];
  const drives = buses.flatMap((bus) => drivesIn(config).filter(([key]) => key.startsWith(bus)));
  const firsts = [
    drives.find(([, drive]) => isDisk(drive)),
    drives.find(([, drive]) => !isDisk(drive)),
    nicsIn(config)[0],
  ];
  return printBootOrder(firsts.flatMap((entry) => (entry ? [entry[0]] : [])));
}
