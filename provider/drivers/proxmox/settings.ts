import { MIB } from "../../schema/scalars";
import type { Settings, Value } from "../model";
import { joinDescription, splitDescription } from "../shared-text";
import { type Config, DEFAULTS, DRIVE_KEY, headOf, isOn, parseProperties, printProperties } from "./config";
import { isCd, printBootOrder, readBootOrder } from "./devices";

// A VM's own settings, between its config and the model.

export const RAW = "proxmox.config.";
/** On a VM with `vcpus`, how many CPUs can be plugged in. No argument sets it. */
export const MAX_CORES = "proxmox.maxCores";

interface Mapping {
  key: string;
  read(config: Config): Value | undefined;
  write(value: Value, config: Config): string | undefined;
}

function plain(key: string): Mapping {
  return { key, read: (config) => config[key] ?? DEFAULTS[key], write: (value) => String(value) || undefined };
}

/** The main part of a property string, whose options stay as they are. */
function head(key: string, read: (text: string) => Value = String, write: (value: Value) => string = asText): Mapping {
  return {
    key,
    read: (config) => read(headOf(config, key)),
    write: (value, config) => printProperties({ ...parseProperties(config[key], key), "": write(value) }),
  };
}

function list(text: string | undefined): string[] {
  return (text ?? "").split(/[;,\s]+/).filter(Boolean);
}

export function asText(value: Value): string {
  return String(typeof value === "boolean" ? Number(value) : value);
}

const MAPPINGS: Record<string, Mapping> = {
  name: plain("name"),
  memory: head(
    "memory",
    (mib) => Number(mib) * MIB,
    (bytes) => String(Number(bytes) / MIB),
  ),
  firmware: head(
    "bios",
    (bios) => (bios === "ovmf" ? "uefi" : "bios"),
    (firmware) => (firmware === "uefi" ? "ovmf" : "seabios"),
  ),
  autostart: head("onboot", isOn),
  bootOrder: { key: "boot", read: readBootOrder, write: (order, config) => printBootOrder(order as string[], config) },
  tags: { key: "tags", read: ({ tags }) => list(tags), write: (tags) => (tags as string[]).join(";") || undefined },
  description: {
    key: "description",
    read: (config) => splitNotes(config.description).description,
    write: (text, config) => joinNotes({ ...splitNotes(config.description), description: String(text) }),
  },
  "proxmox.agent": head("agent", isOn),
  "proxmox.cpuType": head("cpu"),
  "proxmox.kvm": head("kvm", isOn),
  "proxmox.args": plain("args"),
  "proxmox.osType": plain("ostype"),
  "proxmox.vga": head("vga"),
  "proxmox.machine": head("machine"),
  "proxmox.hotplug": {
    key: "hotplug",
    read: ({ hotplug = "1" }) => (hotplug === "0" ? [] : list(hotplug === "1" ? DEFAULTS.hotplug : hotplug).sort()),
    write: (kinds) => (kinds as string[]).join(",") || "0",
  },
};

const ARGUMENT_BY_KEY = new Map(Object.entries(MAPPINGS).map(([argument, { key }]) => [key, argument]));

/** Their arguments cover only the main part, so the whole may be given as a raw key instead. */
const ALSO_RAW = ["agent", "cpu", "machine", "vga"];
const COVERED_BY: [keys: RegExp, argument: string][] = [
  [/^(cores|vcpus|smp)$/, "cores"],
  [/^sockets$/, "proxmox.sockets"],
  [/^(unused\d+|cdrom)$/, "disks"],
  [/^net\d+$/, "nics"],
  [/^efidisk0$/, "firmware"],
  [/^tpmstate0$/, "tpm"],
  [/^bootdisk$/, "bootOrder"],
  [/^template$/, "template"],
  [/^cipassword$/, "cloudInit.password"],
];
/** Proxmox's own bookkeeping, and parameters of the call that writes a config. */
export const NOT_A_SETTING =
  /^(lock|digest|meta|parent|vmstate|running.*|delete|revert|force|skiplock|node|vmid|background_delay|import-working-storage)$/;

/** The argument to use in place of a raw key. */
export function argumentFor(key: string): string | undefined {
  if (ALSO_RAW.includes(key)) return undefined;
  return ARGUMENT_BY_KEY.get(key) ?? COVERED_BY.find(([keys]) => keys.test(key))?.[1];
}

/** Whether a key gives the VM a device of the host itself, and not a mapping or a virtual one. */
export function isHostDevice(key: string, value: Value | undefined): boolean {
  return /^(hostpci|usb|serial)\d+$/.test(key) && value !== undefined && !/mapping=|spice|^socket$/.test(String(value));
}

/** The config key that a setting is kept in, if it has just one. */
export function configKeyOf(setting: string): string | undefined {
  return setting.startsWith(RAW) ? setting.slice(RAW.length) : MAPPINGS[setting]?.key;
}

function topology(config: Config): { sockets: number; max: number; total: number } {
  const sockets = Number(config.sockets ?? 1);
  const max = sockets * Number(config.cores ?? 1);
  return { sockets, max, total: Number(config.vcpus ?? max) };
}

function rawValue(config: Config, key: string): string | undefined {
  if (argumentFor(key) || NOT_A_SETTING.test(key) || (DRIVE_KEY.test(key) && !isCd(key, config[key]))) return undefined;
  return key === "smbios1" ? printProperties({ ...parseProperties(config[key]), uuid: undefined }) : config[key];
}

export function readSettings(config: Config): Settings {
  const { sockets, max, total } = topology(config);
  const entries: [string, Value | undefined][] = [
    ...Object.entries(MAPPINGS).map(([name, mapping]): [string, Value | undefined] => [name, mapping.read(config)]),
    ...Object.keys(config).map((key): [string, Value | undefined] => [RAW + key, rawValue(config, key) || undefined]),
    ["cores", total],
    ["proxmox.sockets", sockets],
    [MAX_CORES, config.vcpus && max],
    ["tpm", config.tpmstate0 !== undefined],
    ["template", isOn(config.template)],
  ];
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

/**
 * The keys to write, with `undefined` for those to delete. A setting that needs another call, such as `node`, is left
 * out.
 */
export function writeSettings(settings: Settings, config: Config): Config {
  const edits = writeTopology(settings, config);
  for (const [name, value] of Object.entries(settings)) {
    const key = configKeyOf(name);
    if (!key) continue;
    const mapping = MAPPINGS[name];
    edits[key] = value === undefined ? undefined : mapping ? mapping.write(value, config) : asText(value);
    // The UUID is the VM's identity.
    if (key === "smbios1") {
      edits[key] = printProperties({ ...parseProperties(edits[key]), uuid: parseProperties(config[key]).uuid });
    }
  }
  return edits;
}

function writeTopology({ cores, "proxmox.sockets": wantedSockets }: Settings, config: Config): Config {
  if (cores === undefined && wantedSockets === undefined) return {};
  const now = topology(config);
  const [total, sockets] = [Number(cores ?? now.total), Number(wantedSockets ?? now.sockets)];
  if (config.vcpus && total <= now.max && sockets === now.sockets) return { vcpus: String(total) };
  return { sockets: String(sockets), cores: String(Math.ceil(total / sockets)), vcpus: undefined };
}

export interface Notes {
  description: string;
  record?: string;
  /**
   * A volume that is to be erased. It is noted in the write that detaches it, since nothing else shows that it is ours.
   */
  toErase?: string;
  /** The TPM state that we detached. Once it is unused, it looks like any small disk. */
  tpm?: string;
}

const TO_ERASE = /\s*<!-- steadyvm-erase:(\S+) -->/;
const TPM = /\s*<!-- steadyvm-tpm:(\S+) -->/;

export function splitNotes(field = ""): Notes {
  const shared = splitDescription(field.replace(TO_ERASE, "").replace(TPM, ""));
  return { ...shared, toErase: TO_ERASE.exec(field)?.[1], tpm: TPM.exec(field)?.[1] };
}

export function joinNotes({ toErase, tpm, ...shared }: Notes): string | undefined {
  const marks = [toErase && `<!-- steadyvm-erase:${toErase} -->`, tpm && `<!-- steadyvm-tpm:${tpm} -->`];
  return [joinDescription(shared), ...marks].filter(Boolean).join("\n") || undefined;
}
