import { isDeepStrictEqual } from "node:util";

// A VM's config file, and the "property strings" that its values are made of.

export type Config = Record<string, string | undefined>;

/** The part without a name is under "". */
export type Properties = Record<string, string | undefined>;

/** What an unset key means. */
export const DEFAULTS: Config = {
  agent: "0",
  bios: "seabios",
  cores: "1",
  cpu: "kvm64",
  hotplug: "network,disk,usb",
  kvm: "1",
  machine: "pc",
  memory: "512",
  onboot: "0",
  ostype: "other",
  protection: "0",
  scsihw: "lsi",
  sockets: "1",
  vga: "std",
};

/** The optional name of the first part: `cpu: host` is also `cpu: cputype=host`. */
const HEADS: Config = { agent: "enabled", cpu: "cputype", machine: "type", memory: "current", vga: "type" };

export const DRIVE_KEY = /^(ide|sata|scsi|virtio)(\d+)$/;
export const NIC_KEY = /^net(\d+)$/;
export const UNUSED_KEY = /^unused(\d+)$/;
/** Every key that can refer to a volume. */
export const VOLUME_KEY = /^(ide|sata|scsi|virtio|efidisk|tpmstate|unused)\d+$/;
export const NATURAL_ORDER = new Intl.Collator("en", { numeric: true });

export function parseProperties(text: string | undefined, key = ""): Properties {
  const heads = VOLUME_KEY.test(key) ? ["file", "volume"] : [HEADS[key]];
  const properties: Properties = {};
  for (const part of text?.split(",") ?? []) {
    const [whole, name = "", value] = /^(?:([\w-]+)=)?(.*)$/s.exec(part.trim()) ?? [];
    if (whole) properties[heads.includes(name) ? "" : name] = value;
  }
  return properties;
}

export function printProperties({ "": head, ...named }: Properties): string {
  const pairs = Object.entries(named).flatMap(([name, value]) => (value === undefined ? [] : `${name}=${value}`));
  return [...(head ? [head] : []), ...pairs].join(",");
}

/** The main part of a value, such as the model in `cpu`. */
export function headOf(config: Config, key: string): string {
  return parseProperties(config[key], key)[""] ?? DEFAULTS[key] ?? "";
}

export function isOn(text: string | undefined): boolean {
  return /^(1|on|yes|true)$/i.test(text ?? "");
}

export function hasEnrolledKeys(efiDisk: string | undefined): boolean {
  return isOn(parseProperties(efiDisk)["pre-enrolled-keys"]);
}

/** Proxmox compares values as text, so another spelling of the same value would wait for a restart. */
export function sameMeaning(key: string, one: string | undefined, other: string | undefined): boolean {
  const [first, second] = [one ?? DEFAULTS[key], other ?? DEFAULTS[key]];
  if (first === second || first === undefined || second === undefined) return first === second;
  if (["description", "args"].includes(key)) return false;
  const parts = (text: string): string[] => {
    const { size: _size, ...properties } = parseProperties(text, key);
    const spelt = key === "hotplug" ? text : printProperties(properties);
    return spelt
      .replace(/=(on|yes|true)\b/g, "=1")
      .split(",")
      .sort();
  };
  return isDeepStrictEqual(parts(first), parts(second));
}

export function keysLike(config: Config, pattern: RegExp): string[] {
  const keys = Object.keys(config).filter((key) => pattern.test(key) && config[key] !== undefined);
  return keys.sort(NATURAL_ORDER.compare);
}

export function volumeIn(config: Config, key: string): string | undefined {
  return parseProperties(config[key], key)[""];
}

/** The key that refers to a volume. */
export function keyOf(config: Config, volume: string | undefined, among: RegExp): string | undefined {
  return keysLike(config, among).find((key) => volumeIn(config, key) === volume);
}

/** `undefined` for an empty drive, or a device of the host. */
export function storageOf(volume: string | undefined): string | undefined {
  return /^([^/:]+):/.exec(volume ?? "")?.[1];
}

/** A volume belongs to the VM that it is named after, whichever VM it is attached to. */
export function ownerOf(volume: string | undefined): string | undefined {
  const [, directory, named] = /[:/](\d+)\/[^/]+$|[:/](?:vm|base)-(\d+)-[^/]+$/.exec(volume ?? "") ?? [];
  return storageOf(volume) && (directory ?? named);
}

/** Whether it is a template's disk that linked clones can be made from. */
export function isBase(volume: string | undefined): boolean {
  return /[:/]base-\d+-[^/]+$/.test(volume ?? "");
}

/** Whether it is a linked clone's disk, whose name includes its base. On LVM-thin it needs no base, and has none. */
export function isLinked(volume: string | undefined): boolean {
  return /base-\d+-[^/]+\/./.test(volume ?? "");
}

export function isVmdk(volume: string | undefined): boolean {
  return volume?.endsWith(".vmdk") ?? false;
}

/** In place of the UUID of a VM that doesn't exist yet. */
export const DRAFT = "draft";
