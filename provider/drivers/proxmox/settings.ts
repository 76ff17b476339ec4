// The table of a VM's own settings: how each is read, written and changed.
import { formatSize, MIB } from "../../schema/scalars";
import {
  type Change,
  type Effect,
  LIVE,
  never,
  type ObservedVm,
  OFFLINE,
  type SettingChange,
  type Settings,
  STAGED,
  type Value,
} from "../model";
import { settingsIn, type VmSettingKey } from "../setting-table";
import {
  type Config,
  DEFAULTS,
  hasEnrolledKeys,
  isOn,
  parseProperties,
  printProperties,
  type Properties,
} from "./config";
import {
  balloonEffect,
  coresEffect,
  maxCoresEffect,
  memoryEffect,
  memoryProblem,
  MOST_MEMORY,
  pluggableMemoryProblem,
  topology,
  unevenSockets,
  writeTopology,
} from "./cpu-memory";
import { printBootOrder, readBootOrder } from "./devices";
import { joinNotes, splitNotes } from "./notes";
import type { vmOptions } from "./options";
import { RAW, rawSetting } from "./raw-settings";
import { type After, asList, asText, inHead, inKey, type VmSetting, type Whereabouts } from "./setting";

const DNS_NAME = /^(?!-)[a-z\d-]{1,63}(?<!-)(\.(?!-)[a-z\d-]{1,63}(?<!-))*$/i;
const TAG = /^\w[\w+.-]*$/;
export const REPLACE = "Put it back, or have the VM replaced with replaceOnChanges";

/** `ha-settings.ts` and `firewall.ts` read and write these. */
const OUTSIDE: VmSetting = { read: () => undefined, write: { cannot: "it has a file of its own" }, effect: LIVE };

const TABLE = {
  name: {
    ...inKey("name"),
    problem: (to) =>
      DNS_NAME.test(String(to)) ? undefined : "must be a DNS name on Proxmox: letters, digits, hyphens and dots",
    effect: LIVE,
  },
  node: { read: (_config, { node }) => node, write: { cannot: "it takes a migration" }, effect: LIVE },
  template: {
    read: ({ template }) => isOn(template),
    write: { cannot: "a call of its own converts the disks" },
    problem: (to) => (to ? undefined : `can't be undone on Proxmox. ${REPLACE}`),
    effect: OFFLINE,
  },
  autostart: { ...inHead("onboot", isOn), effect: LIVE },
  cores: {
    read: (config) => topology(config).total,
    write: writeTopology,
    problem: (_to, after) => unevenSockets(after),
    effect: coresEffect,
  },
  memory: {
    ...inHead(
      "memory",
      (mib) => Number(mib) * MIB,
      (bytes) => String(Number(bytes) / MIB),
    ),
    problem: memoryProblem,
    effect: memoryEffect,
  },
  maxCores: {
    read: (config) => (config.vcpus ? topology(config).max : undefined),
    write: writeTopology,
    problem: (_to, after) => unevenSockets(after, "maxCores"),
    effect: maxCoresEffect,
  },
  maxMemory: {
    read: ({ hotplug, numa }) => (words(hotplug).includes("memory") && isOn(numa) ? MOST_MEMORY : undefined),
    write: { cannot: "it follows from hotplug and numa" },
    problem: (to, after) =>
      Number(to) > MOST_MEMORY ? `must be at most ${formatSize(MOST_MEMORY)}` : pluggableMemoryProblem(after),
    effect: STAGED,
  },
  firmware: {
    ...inHead(
      "bios",
      (bios) => (bios === "ovmf" ? "uefi" : "bios"),
      (firmware) => (firmware === "uefi" ? "ovmf" : "seabios"),
    ),
    effect: OFFLINE,
  },
  secureBoot: {
    read: ({ bios, efidisk0 }) => bios === "ovmf" && hasEnrolledKeys(efidisk0),
    write: { cannot: "the keys are in a volume that has to be made" },
    problem: (to, after) => (to && after("firmware") !== "uefi" ? 'needs firmware: "uefi"' : undefined),
    effect: OFFLINE,
  },
  tpm: {
    read: ({ tpmstate0 }) => tpmstate0 !== undefined,
    write: { cannot: "its volume has to be made, or found again" },
    effect: OFFLINE,
  },
  bootOrder: {
    ...inKey("boot", readBootOrder, (order, config) => printBootOrder(asList(order), config)),
    effect: STAGED,
  },
  description: {
    ...inKey(
      "description",
      (config) => splitNotes(config.description).description,
      (text, config) => joinNotes({ ...splitNotes(config.description), description: String(text) }),
    ),
    effect: LIVE,
  },
  tags: {
    ...inKey(
      "tags",
      ({ tags }) => words(tags),
      (tags) => asList(tags).join(";") || undefined,
    ),
    problem(to) {
      const bad = asList(to).find((tag) => !TAG.test(tag));
      return bad && `"${bad}" can't be a Proxmox tag, which takes only letters, digits and _ - + .`;
    },
    effect: LIVE,
  },

  "proxmox.vmId": {
    read: (_config, { vmId }) => Number(vmId),
    write: { cannot: "it is chosen when the VM is made" },
    problem: () => `can't change. ${REPLACE}`,
    effect: STAGED,
  },
  "proxmox.pool": { read: (_config, { pool }) => pool, write: { cannot: "the pool lists its members" }, effect: LIVE },
  "proxmox.agent": { ...inHead("agent", isOn), alsoRaw: true, effect: STAGED },
  "proxmox.cpuType": bareName("cpu"),
  "proxmox.sockets": {
    read: (config) => topology(config).sockets,
    write: writeTopology,
    problem: (_to, after) => unevenSockets(after),
    effect: STAGED,
  },
  "proxmox.kvm": { ...inHead("kvm", isOn), effect: STAGED },
  "proxmox.args": { ...inKey("args"), effect: STAGED },
  "proxmox.osType": { ...inKey("ostype"), effect: STAGED },
  "proxmox.vga": bareName("vga"),
  "proxmox.machine": bareName("machine"),
  "proxmox.hotplug": {
    ...inKey(
      "hotplug",
      ({ hotplug = "1" }) => (hotplug === "0" ? [] : words(hotplug === "1" ? DEFAULTS.hotplug : hotplug).sort()),
      (kinds) => asList(kinds).join(",") || "0",
    ),
    problem: (_to, after) => pluggableMemoryProblem(after),
    // These two are built into the machine that QEMU starts.
    effect: ({ from, to }) => (/cpu|memory/.test([from, to].join()) ? STAGED : LIVE),
  },
  "proxmox.startup.order": startupPart("order"),
  "proxmox.startup.upDelay": startupPart("up"),
  "proxmox.startup.downDelay": startupPart("down"),
  "proxmox.scsiController": { ...inKey("scsihw"), alsoRaw: true, effect: STAGED },
  "proxmox.balloon": {
    ...inKey(
      "balloon",
      ({ balloon }) => (balloon ? Number(balloon) * MIB : undefined),
      (bytes) => String(Number(bytes) / MIB),
    ),
    alsoRaw: true,
    problem: (to, after) => (Number(to) > Number(after("memory")) ? "must not be above memory" : undefined),
    effect: balloonEffect,
  },
  "proxmox.protection": { ...inKey("protection", ({ protection }) => isOn(protection)), alsoRaw: true, effect: LIVE },
  "proxmox.ha.enabled": { ...OUTSIDE, read: (_config, { underHa = false }) => underHa },
  "proxmox.ha.nodes": OUTSIDE,
  "proxmox.ha.maxRestart": OUTSIDE,
  "proxmox.ha.maxRelocate": OUTSIDE,
  "proxmox.firewall.enabled": OUTSIDE,
  "proxmox.firewall.policyIn": OUTSIDE,
  "proxmox.firewall.policyOut": OUTSIDE,
  "proxmox.firewall.dhcp": OUTSIDE,
  "proxmox.firewall.ndp": OUTSIDE,
  "proxmox.firewall.macFilter": OUTSIDE,
  "proxmox.firewall.ipFilter": OUTSIDE,
  "proxmox.firewall.logIn": OUTSIDE,
  "proxmox.firewall.logOut": OUTSIDE,
  "proxmox.firewall.rules": OUTSIDE,
  "proxmox.config.*": (key: string): VmSetting => ({
    ...rawSetting(key, argumentFor(key)),
    problem: (_to, after) => (key.startsWith("numa") ? pluggableMemoryProblem(after) : undefined),
  }),
} satisfies Record<VmSettingKey<"proxmox", typeof vmOptions>, VmSetting | ((key: string) => VmSetting)>;

const { "proxmox.config.*": raw, ...named } = TABLE;
const NAMED: Record<string, VmSetting> = named;

/** The keys that an argument covers, though no entry is kept in them alone. */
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

function bareName(key: string): VmSetting {
  const problem = (to: Value): string | undefined =>
    /[,=]/.test(String(to)) ? `takes a bare name. To give options, use ${RAW}${key}` : undefined;
  return { ...inHead(key), alsoRaw: true, problem, effect: STAGED };
}

function startupPart(name: string): VmSetting {
  const partsOf = ({ startup }: Config): Properties => {
    // The order may be given without its name.
    const { "": order, ...others } = parseProperties(startup);
    return { order, ...others };
  };
  return {
    key: "startup",
    alsoRaw: true,
    read: (config) => (partsOf(config)[name] ? Number(partsOf(config)[name]) : undefined),
    write: (value, config) => ({
      startup: printProperties({ ...partsOf(config), [name]: value?.toString() }) || undefined,
    }),
    effect: LIVE,
  };
}

function words(text: string | undefined): string[] {
  return (text ?? "").split(/[;,\s]+/).filter(Boolean);
}

/** The argument to use in place of a raw key. */
function argumentFor(key: string): string | undefined {
  const argument = Object.keys(NAMED).find((name) => NAMED[name]?.key === key && !NAMED[name].alsoRaw);
  return argument ?? COVERED_BY.find(([keys]) => keys.test(key))?.[1];
}

function entryFor(setting: string): VmSetting | undefined {
  return setting.startsWith(RAW) ? raw(setting.slice(RAW.length)) : NAMED[setting];
}

/** The config key that a setting is kept in, if it has just one. */
export function configKeyOf(setting: string): string | undefined {
  return entryFor(setting)?.key;
}

export function readSettings(config: Config, whereabouts: Whereabouts): Settings {
  const names = [...Object.keys(NAMED), ...Object.keys(config).map((key) => RAW + key)];
  const values = names.map((name) => [name, entryFor(name)?.read(config, whereabouts)] as const);
  return Object.fromEntries(values.filter(([, value]) => value !== undefined));
}

/** The keys to write, with `undefined` for those to delete. A setting that needs another call is left out. */
export function writeSettings(settings: Settings, config: Config): Config {
  const edits: Config = {};
  const after: After = (name) =>
    name in settings ? settings[name] : entryFor(name)?.read(config, { node: "", vmId: "" });
  for (const [name, value] of Object.entries(settings)) {
    const { key, write } = entryFor(name) ?? {};
    // Settings that share a key build on each other.
    const base = key && key in edits ? { ...config, [key]: edits[key] } : config;
    if (typeof write === "function") Object.assign(edits, write(value, base, after));
  }
  return edits;
}

export function valuesAfter({ stored }: Pick<ObservedVm, "stored">, all: Change[]): After {
  const changed = settingsIn(all);
  return (name) => (name in changed ? changed : stored.settings)[name];
}

/** Whether these changes take the VM's protection off, by the argument or by the raw key. */
export function liftsProtection(settings: Settings): boolean {
  return Object.entries(settings).some(
    ([name, value = false]) => configKeyOf(name) === "protection" && !isOn(asText(value)),
  );
}

export function settingEffect(change: SettingChange, vm: ObservedVm, all: Change[]): Effect {
  const entry = entryFor(change.key);
  if (!entry) return never("is no setting of a VM on Proxmox");
  const changed = settingsIn(all);
  const rival = Object.keys(changed).find((name) => name !== change.key && configKeyOf(name) === entry.key);
  if (rival && change.key.startsWith(RAW)) return never(`can't be combined with ${rival}: keep one of them`);

  const problem = change.to === undefined ? undefined : entry.problem?.(change.to, valuesAfter(vm, all));
  if (problem) return never(problem);
  return typeof entry.effect === "function" ? entry.effect(change, vm) : entry.effect;
}
