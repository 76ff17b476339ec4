import type { Problem } from "../../schema/problem";
import { formatSize, GIB } from "../../schema/scalars";
import {
  type Change,
  type Effect,
  LIVE,
  never,
  OFFLINE,
  type SettingChange,
  type Settings,
  STAGED,
  type Value,
} from "../model";
import { settingsIn, type VmSettingKey } from "../setting-table";
import { bootOrderOf, firmwareOf, hasSecureBoot, setBootOrder, setFirmware, setSecureBoot } from "./boot";
import { CORES, familyOf, MEMORY, setAmount, setCpuMode, setMaximum } from "./capacity";
import type { Guest } from "./guest";
import { limitOf, setLimit } from "./memory-slots";
import { note, notesOf } from "./metadata";
import { MEMORY_BLOCK, type vmOptions } from "./options";
import type { RuledVm } from "./platform";
import { areSameDevices, checkRawDevices, rawDevices, setRawDevices } from "./raw-devices";
import type { Domains } from "./rpc/domains";
import { followCores, followMemory } from "./topology";
import { add, all, type Element, ensure, first, parseXml, read, remove, set } from "./xml";

// The one table of a VM's settings: how each is read, checked and written, and what a change takes.

type Given = Value | undefined;

/** What a definition doesn't hold. */
interface Outside {
  node: string;
  autostart: boolean;
}

/** What the host offers to a VM of this `type`. A read-only login isn't told the `limits`. */
interface Offer {
  arch: string;
  types: string[];
  machines: string[];
  type: string;
  machine: string;
  firmware: Given;
  limits?: Element;
}

/** A running domain's two definitions, and the settings that each shows. */
interface Running {
  live: Element;
  definition: Element;
  stored: Settings;
  shown: Settings;
}

interface Entry {
  read(domain: Element, outside: Outside): Given;
  /** What the guest has, where the live definition shows something else. */
  readRunning?(running: Running): Given;
  effect: Effect | ((change: SettingChange, vm: RuledVm, all: Change[]) => Effect);
  equivalent?(declared: Value, observed: Given): boolean;
  /** Why the host would refuse this value. */
  check?(value: Given, offer: Offer): string | false | undefined;
  /** Edits the definition. */
  write?(domain: Element, value: Given, passwords: Iterable<string>): unknown;
  /** In place of `write`, for what has a call of its own. */
  call?(domains: Domains, uuid: string, value: Given): Promise<void>;
  /** Completes a live change. */
  tellGuest?(guest: Guest, value: Given): Promise<void>;
  /** A definition needs it, or it can't change later. The other settings are applied after creation. */
  atCreation?: "always" | "unless cloned";
  /** Other parts of a definition may depend on this resource's size. */
  sizes?: "cores" | "memory";
  /** It is the user's own XML, which libvirt has to validate. */
  isXml?: true;
}

/** An emulated CPU addresses 1 TiB, of which the slots' alignment and PCI take some. */
const MOST_EMULATED = 896 * GIB;

/** The two arguments that say the same. */
const MAX_CORES = ["libvirt.maxCores", "maxCores"];

const maxCores: Entry = {
  read: (domain) => CORES.read(domain).max || undefined,
  effect: STAGED,
  check: checkCores,
  write: (domain, count) => setMaximum(domain, CORES, Number(count)),
  atCreation: "always",
  sizes: "cores",
};

const VM_SETTINGS = {
  name: {
    read: (domain) => read(domain, "name"),
    readRunning: ({ stored }) => stored.name,
    effect: OFFLINE,
    check: (name) =>
      (String(name).includes("/") || Buffer.byteLength(String(name)) > 200) &&
      'must be at most 200 bytes long, with no "/"',
    call: (domains, uuid, name) => domains.rename(uuid, String(name)),
  },
  node: {
    read: (_domain, { node }) => node,
    effect: ({ from }) =>
      never(`libvirt has one host for each hypervisor, and this one is ${JSON.stringify(from)}. Leave it out`),
  },
  autostart: {
    read: (_domain, { autostart }) => autostart,
    effect: LIVE,
    call: (domains, uuid, on) => domains.setAutostart(uuid, Boolean(on)),
  },
  template: {
    read: (domain) => notesOf(domain).template ?? false,
    readRunning: ({ stored }) => stored.template,
    effect: OFFLINE,
    write: (domain, template) => note(domain, { template: Boolean(template) }),
  },
  tags: {
    read: (domain) => notesOf(domain).tags ?? [],
    readRunning: ({ stored }) => stored.tags,
    effect: LIVE,
    write: (domain, tags) => note(domain, { tags: listOf(tags) }),
  },
  description: {
    read: (domain) => read(domain, "description")?.trim() ?? "",
    readRunning: ({ stored }) => stored.description,
    effect: LIVE,
    write(domain, text) {
      remove(first(domain, "description"));
      if (text) add(domain, "description", {}, String(text));
    },
    tellGuest: (guest, text) => guest.describe(String(text ?? "")),
  },
  cores: {
    read: (domain) => CORES.read(domain).value || undefined,
    // Taking a vCPU away can time out, and under emulation it crashes QEMU later.
    effect: (change, vm, changes) =>
      Number(change.to) > Number(change.from) && isWithin(MAX_CORES, change, vm, changes) ? LIVE : STAGED,
    check: checkCores,
    write: (domain, count) => setAmount(domain, CORES, Number(count)),
    tellGuest: (guest, count) => guest.addVcpus(Number(count)),
    atCreation: "always",
    sizes: "cores",
  },
  memory: {
    read: (domain) => MEMORY.read(domain).value || undefined,
    // Until a guest's balloon driver loads, it shows all of its maximum, whatever it was asked to keep.
    readRunning({ shown, stored }) {
      const max = shown["libvirt.maxMemory"];
      return shown.memory === max && max === stored["libvirt.maxMemory"] ? stored.memory : shown.memory;
    },
    effect(change, vm, changes) {
      const byBalloon = vm.plugs.balloon && isWithin(["libvirt.maxMemory"], change, vm, changes);
      return byBalloon || takesModule(change, vm) ? LIVE : STAGED;
    },
    write: (domain, bytes) => setAmount(domain, MEMORY, Number(bytes)),
    tellGuest: (guest, bytes) => guest.resizeMemory(Number(bytes)),
    atCreation: "always",
    sizes: "memory",
  },
  maxCores,
  maxMemory: {
    read: limitOf,
    effect: STAGED,
    check(bytes, { arch, type }) {
      if (bytes !== undefined && arch !== "x86_64") return "needs an x86 host. Leave it out";
      return (
        type === "qemu" && Number(bytes) > MOST_EMULATED && `must be at most ${formatSize(MOST_EMULATED)} without KVM`
      );
    },
    write: (domain, bytes) => setLimit(domain, bytes === undefined ? undefined : Number(bytes)),
    sizes: "memory",
  },
  firmware: {
    read: firmwareOf,
    effect: STAGED,
    check(firmware, { arch, limits }) {
      if (firmware !== "uefi") return arch === "aarch64" && 'must be "uefi" on aarch64, which has no BIOS';
      const name = arch === "aarch64" ? "AAVMF" : "OVMF";
      return lacks(limits, "os", "firmware", "efi") && `this host has no UEFI firmware: install ${name} on it`;
    },
    write: (domain, firmware) => setFirmware(domain, firmware === "uefi" ? "uefi" : "bios"),
    atCreation: "always",
  },
  secureBoot: {
    read: hasSecureBoot,
    readRunning: ({ stored, shown }) => shown.firmware === "uefi" && stored.secureBoot,
    effect({ to }, { stored }, changes) {
      const { firmware, "libvirt.machine": machine } = { ...stored.settings, ...settingsIn(changes) };
      if (to && firmware !== "uefi") return never('needs firmware: "uefi"');
      if (to && familyOf(String(machine)) === "pc") return never('needs a VM with libvirt.machine: "q35"');
      // Fresh variables would lose the guest's boot entries, and libvirt can't keep the old ones for a rollback.
      return firmware === stored.settings.firmware
        ? never("is decided when the VM gets UEFI. Put it back, or make a new VM")
        : STAGED;
    },
    check: (on, { machine, firmware }) =>
      on === true &&
      (firmware !== "uefi" ? 'needs firmware: "uefi"' : familyOf(machine) === "pc" && 'needs libvirt.machine: "q35"'),
    write: (domain, on) => setSecureBoot(domain, Boolean(on)),
    atCreation: "always",
  },
  tpm: {
    read: (domain) => first(domain, "devices/tpm") !== undefined,
    effect: STAGED,
    check: (on, { limits }) =>
      on === true &&
      lacks(limits, "devices/tpm", "backendModel", "emulator") &&
      "this host can't emulate a TPM: install swtpm on it",
    write(domain, on) {
      remove(...all(domain, "devices/tpm"));
      if (on) add(add(ensure(domain, "devices"), "tpm"), "backend", { type: "emulator", version: "2.0" });
    },
  },
  bootOrder: {
    read: bootOrderOf,
    effect: STAGED,
    write: (domain, names) => setBootOrder(domain, listOf(names)),
  },
  "libvirt.type": {
    read: (domain) => read(domain, "@type"),
    effect: STAGED,
    check: (type, { types }) => !types.includes(String(type)) && `this host offers only ${types.join(" and ")}`,
    write: (domain, type) => set(domain, { type: String(type) }),
    atCreation: "always",
  },
  "libvirt.machine": {
    read: (domain) => read(domain, "os/type@machine"),
    effect({ from, to }) {
      const family = familyOf(String(from));
      if (familyOf(String(to)) === family) return STAGED;
      return never(`can't go from ${family} to another chipset, whose buses differ. Make a new VM`);
    },
    // libvirt expands a machine's short name to its newest version.
    equivalent: (declared, observed) => familyOf(String(observed)) === declared,
    check: (machine, { machines }) =>
      !machines.includes(String(machine)) && `this host's QEMU has no such machine. Try "pc" or "q35"`,
    write: (domain, machine) => set(ensure(domain, "os/type"), { machine: String(machine) }),
    atCreation: "unless cloned",
  },
  "libvirt.cpuMode": {
    read: (domain) => read(domain, "cpu@mode") ?? "custom",
    // A running domain shows "host-model" as the custom CPU that it became.
    readRunning({ live, definition, stored, shown }) {
      if (shown["libvirt.cpuMode"] !== "custom") return shown["libvirt.cpuMode"];
      const { cpuBefore } = notesOf(definition);
      const before = cpuBefore ? (read(parseXml(cpuBefore), "@mode") ?? "custom") : stored["libvirt.cpuMode"];
      return notesOf(live).cpuMode ?? before;
    },
    effect: STAGED,
    check(mode, { limits, type }) {
      const offered = all(limits, "cpu/mode").find((each) => read(each, "@name") === mode);
      return read(offered, "@supported") === "no" && `is not on offer for a VM of type ${type}`;
    },
    write: (domain, mode) => setCpuMode(domain, String(mode)),
  },
  "libvirt.serialConsole": {
    read: (domain) => ptyPorts(domain).length > 0,
    effect: STAGED,
    write(domain, on) {
      remove(...ptyPorts(domain));
      if (on) add(ensure(domain, "devices"), "serial", { type: "pty" });
    },
  },
  "libvirt.maxCores": maxCores,
  "libvirt.maxMemory": {
    read: (domain) => MEMORY.read(domain).max || undefined,
    effect: STAGED,
    write: (domain, bytes) => setMaximum(domain, MEMORY, Number(bytes)),
    atCreation: "always",
    sizes: "memory",
  },
  "libvirt.devices": {
    read: rawDevices,
    effect: STAGED,
    equivalent: (declared, observed) => areSameDevices(listOf(declared), listOf(observed)),
    check: (devices) => checkRawDevices(listOf(devices)),
    write: (domain, devices, passwords) => setRawDevices(domain, listOf(devices), passwords),
    isXml: true,
  },
} satisfies Record<VmSettingKey<"libvirt", typeof vmOptions>, Entry>;

const ENTRIES = new Map<string, Entry>(Object.entries(VM_SETTINGS));

export const AT_CREATION = [...ENTRIES].filter(([, entry]) => entry.atCreation).map(([key]) => key);

export function vmSetting(key: string): Entry {
  const entry = ENTRIES.get(key);
  if (!entry) throw new Error(`libvirt has no setting ${key}`);
  return entry;
}

export function readSettings(domain: Element, outside: Outside): Settings {
  return Object.fromEntries([...ENTRIES].map(([key, entry]) => [key, entry.read(domain, outside)]));
}

export function runningSettings(running: Running): Settings {
  return Object.fromEntries(
    [...ENTRIES].map(([key, entry]) => [key, entry.readRunning ? entry.readRunning(running) : running.shown[key]]),
  );
}

/** Edits a definition, and what in it depends on these settings. If there are problems, it must not be used. */
export function writeSettings(
  domain: Element,
  changes: Pick<SettingChange, "key" | "to">[],
  passwords: Iterable<string> = [],
): Problem[] {
  const [cores, memory] = [CORES.read(domain), MEMORY.read(domain)];
  // Secure Boot builds on the firmware.
  const isLate = ({ key }: Pick<SettingChange, "key">): number => Number(key === "secureBoot");
  for (const { key, to } of changes.toSorted((one, other) => isLate(one) - isLate(other)))
    vmSetting(key).write?.(domain, to, passwords);

  const refusals = { cores: followCores(domain, cores), memory: followMemory(domain, memory, MEMORY.read(domain)) };
  return Object.entries(refusals).flatMap(([resource, message]) => {
    const cause = changes.filter(({ key }) => vmSetting(key).sizes === resource).at(-1);
    return message ? [{ path: cause?.key ?? resource, message }] : [];
  });
}

function listOf(value: Given): string[] {
  return Array.isArray(value) ? value : [];
}

/** Whether the guest has headroom for the change, under a maximum that stays as it is. */
function isWithin(names: string[], { from, to }: SettingChange, vm: RuledVm, changes: Change[]): boolean {
  const [max = ""] = names;
  const limit = (vm.running ?? vm.stored).settings[max];
  const moves = limit !== vm.stored.settings[max] || names.some((name) => name in settingsIn(changes));
  return !moves && Number(to) <= Number(limit) && Number(from) < Number(limit);
}

/** Only a guest that has lent no memory to its balloon takes one. */
function takesModule({ from, to }: SettingChange, { running, stored, plugs }: RuledVm): boolean {
  const { maxMemory = 0, "libvirt.maxMemory": installed } = (running ?? stored).settings;
  const rise = Number(to) - Number(from);
  const fits = rise > 0 && rise % MEMORY_BLOCK === 0 && Number(to) <= Number(maxMemory);
  return fits && plugs.slots > 0 && from === installed;
}

function checkCores(count: Given, { limits }: Offer): string | false {
  const most = Number(read(limits, "vcpu@max") ?? Infinity);
  return Number(count) > most && `this host allows at most ${most}`;
}

function lacks(limits: Element | undefined, path: string, name: string, value: string): boolean {
  const choices = all(limits, `${path}/enum`).find((each) => read(each, "@name") === name);
  return limits !== undefined && !all(choices, "value").some((each) => each.textContent === value);
}

function ptyPorts(domain: Element): Element[] {
  return [...all(domain, "devices/serial"), ...all(domain, "devices/console")].filter(
    (port) => read(port, "@type") === "pty",
  );
}
