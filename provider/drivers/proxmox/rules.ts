import { isDeepStrictEqual } from "node:util";
import { formatSize, GIB, MIB } from "../../schema/scalars";
import type { VmRules } from "../contract";
import {
  type Change,
  diskAddress,
  type DiskChange,
  type Effect,
  LIVE,
  never,
  type NicChange,
  type ObservedVm,
  OFFLINE,
  type SettingChange,
  type Settings,
  STAGED,
  type Value,
} from "../model";
import { DRIVE_KEY, isOn, sameMeaning } from "./config";
import { isCd, OTHER, SLOTS } from "./devices";
import { argumentFor, asText, configKeyOf, MAX_CORES, NOT_A_SETTING, RAW } from "./settings";

const LIVE_SETTINGS = ["name", "description", "tags", "autostart", "node", "proxmox.pool"];
const LIVE_KEYS =
  /^(protection|startup|shares|hookscript|cpulimit|cpuunits|vmstatestorage|migrate_(downtime|speed)|ci(custom|type|upgrade|user)|ipconfig\d+|nameserver|searchdomain|sshkeys)$/;
/** Proxmox would plug these in or out at once, whatever we asked for, so they wait until the VM is off. */
const ALWAYS_HOTPLUGGED = /^(tablet|usb\d+)$/;
const DNS_NAME = /^(?!-)[a-z\d-]{1,63}(?<!-)(\.(?!-)[a-z\d-]{1,63}(?<!-))*$/i;
const TAG = /^\w[\w+.-]*$/;
const REPLACE = "Put it back, or have the VM replaced with replaceOnChanges";

export const rules: VmRules = {
  macPrefix: "bc:24:11",
  initialSettings: {},
  seedsAtCreation: false,

  classify(change, vm, all) {
    const { template } = vm.stored.settings;
    switch (change.kind) {
      case "setting":
        return settingEffect(change, vm, all);
      case "nic":
        return nicEffect(change, vm);
      case "disk":
        return diskEffect(change, vm);
      case "grow":
        return template ? never("can't grow on a template, whose disks are read-only. Grow it on the clones") : LIVE;
      case "reimage":
        if (template) return never(`can't change on a template, whose disks are read-only. ${REPLACE}`);
        return change.swap.disk ? OFFLINE : never(`can't be given to a VM that has no boot disk to swap. ${REPLACE}`);
      default:
        return OFFLINE;
    }
  },

  equivalent(key, declared, observed) {
    if (key.startsWith(RAW)) {
      const name = key.slice(RAW.length);
      const text = asText(declared);
      return sameMeaning(
        name,
        name === "protection" && text === "0" && !observed ? undefined : text,
        observed?.toString(),
      );
    }
    // For Windows guests Proxmox pins the machine's version.
    const family = String(observed).replace(/^pc-(i440fx|q35)-.*/, (_, chipset) => (chipset === "q35" ? "q35" : "pc"));
    return key === "proxmox.machine" && declared === family;
  },

  placeDisk(_key, wanted, vm, taken) {
    const bus = wanted.bus ?? "scsi";
    const isFree = (slot: number): boolean =>
      !holdsCd(vm, `${bus}${slot}`) && !taken.some((disk) => disk.bus === bus && disk.slot === slot);
    let slot = wanted.slot ?? 0;
    while (wanted.slot === undefined && !isFree(slot)) slot++;
    const storage = vm.stored.disks[0]?.settings.storage;
    return { bus, slot, size: wanted.size, settings: { ...(storage && { storage }), ...wanted.settings } };
  },
};

function guestSettings(vm: ObservedVm): Settings {
  return (vm.running ?? vm.stored).settings;
}

function hotplugs(vm: ObservedVm, kind: string): boolean {
  return (guestSettings(vm)["proxmox.hotplug"] as string[] | undefined)?.includes(kind) ?? false;
}

function holdsCd(vm: ObservedVm, address: string): boolean {
  return vm.stored.settings[RAW + address] !== undefined;
}

function settingEffect(change: SettingChange, vm: ObservedVm, all: Change[]): Effect {
  const { key, from, to } = change;
  const changes = all.filter((each) => each.kind === "setting");
  const after = (name: string): Value | undefined => {
    const other = changes.find((each) => each.key === name);
    return other ? other.to : vm.stored.settings[name];
  };
  const sameKey = changes.find(
    (each) => each.key !== key && configKeyOf(key) && configKeyOf(each.key) === configKeyOf(key),
  );
  if (sameKey && key.startsWith(RAW)) return never(`can't be combined with ${sameKey.key}: keep one of them`);
  const problem = to === undefined ? undefined : settingProblem(key, to, after);
  if (problem) return never(problem);
  const pluggable = ["memory", "proxmox.hotplug", `${RAW}numa`].includes(key) && pluggableMemoryProblem(after);
  if (pluggable) return never(pluggable);

  if (key.startsWith(RAW)) return rawEffect(key.slice(RAW.length), change, vm);
  if (LIVE_SETTINGS.includes(key)) return LIVE;
  const rises = Number(to) > Number(from);
  switch (key) {
    case "memory":
      // Unplugging needs the guest to give memory back, which it often can't.
      return hotplugs(vm, "memory") ? (rises ? LIVE : OFFLINE) : STAGED;
    case "cores": {
      const room = guestSettings(vm)[MAX_CORES];
      if (!hotplugs(vm, "cpu") || room === undefined) return STAGED;
      return rises && Number(to) <= Number(room) ? LIVE : OFFLINE;
    }
    case "proxmox.hotplug":
      // These two are built into the machine that QEMU starts.
      return /cpu|memory/.test([from, to].join()) ? STAGED : LIVE;
    case "template":
    case "firmware":
    case "tpm":
      return OFFLINE;
    default:
      return STAGED;
  }
}

function settingProblem(key: string, to: Value, after: (key: string) => Value | undefined): string | undefined {
  switch (key) {
    case "name":
      return DNS_NAME.test(String(to)) ? undefined : "must be a DNS name on Proxmox: letters, digits, hyphens and dots";
    case "tags": {
      const bad = (to as string[]).find((tag) => !TAG.test(tag));
      return bad && `"${bad}" can't be a Proxmox tag, which takes only letters, digits and _ - + .`;
    }
    case "memory": {
      if (Number(to) % MIB !== 0 || Number(to) < 16 * MIB) return "must be a whole number of MiB, and at least 16";
      const balloon = Number(after(`${RAW}balloon`) ?? 0) * MIB;
      return balloon > Number(to)
        ? `is below the VM's balloon, ${formatSize(balloon)}: lower ${RAW}balloon`
        : undefined;
    }
    case "cores":
    case "proxmox.sockets": {
      const [cores, sockets] = [Number(after("cores") ?? 0), Number(after("proxmox.sockets") ?? 1)];
      const plugged = cores <= Number(after(MAX_CORES) ?? 0) && key === "cores";
      if (cores % sockets === 0 || plugged) return undefined;
      return `${cores} cores can't be spread over ${sockets} sockets: change cores or proxmox.sockets`;
    }
    case "proxmox.cpuType":
    case "proxmox.vga":
    case "proxmox.machine":
      return /[,=]/.test(String(to)) ? `takes a bare name. To give options, use ${RAW}${configKeyOf(key)}` : undefined;
    case "proxmox.vmId":
      return `can't change. ${REPLACE}`;
    case "template":
      return to ? undefined : `can't be undone on Proxmox. ${REPLACE}`;
    default:
      return undefined;
  }
}

/** Proxmox accepts these values, and then can't start the VM. On a running VM it rounds the memory up. */
function pluggableMemoryProblem(after: (key: string) => Value | undefined): string | undefined {
  if (!(after("proxmox.hotplug") as string[] | undefined)?.includes("memory")) return undefined;
  const because = 'with "memory" in proxmox.hotplug';
  if (!isOn(asText(after(`${RAW}numa`) ?? false))) return `${because}, the VM needs ${RAW}numa: true`;
  const wanted = Number(after("memory") ?? 0);
  // The first GiB is fixed. The rest comes in modules, whose size doubles after every 32.
  let possible = GIB;
  for (let modules = 0; possible < wanted; modules++) possible += 512 * MIB * 2 ** Math.floor(modules / 32);
  return possible === wanted ? undefined : `${because}, the next possible size of memory is ${formatSize(possible)}`;
}

function rawEffect(key: string, { from, to }: SettingChange, vm: ObservedVm): Effect {
  const argument = argumentFor(key);
  if (argument) return never(`has an argument of its own: use ${argument}`);
  if (NOT_A_SETTING.test(key)) return never("is no setting that a program can manage: remove it");
  if (key === "smbios1" && /uuid=/.test(String(to))) return never("must leave out uuid, which the VM is known by");
  if (DRIVE_KEY.test(key)) {
    const holdsDisk = vm.stored.disks.some((disk) => diskAddress(disk) === key);
    if (holdsDisk || (to !== undefined && !isCd(key, String(to)))) return never("can only be a CD drive: use disks");
    return from !== undefined && to !== undefined ? LIVE : OFFLINE;
  }
  if (key === "balloon") return (from === "0") === (to !== undefined && asText(to) === "0") ? LIVE : STAGED;
  return LIVE_KEYS.test(key) ? LIVE : ALWAYS_HOTPLUGGED.test(key) ? OFFLINE : STAGED;
}

function differs(from: Settings, to: Settings, ...keys: string[]): boolean {
  return keys.some((key) => !isDeepStrictEqual(from[key], to[key]));
}

function nicEffect({ from, to }: NicChange, vm: ObservedVm): Effect {
  if (to && !/^[\w.-]*$/.test(String(to.settings.network ?? ""))) return never("is no bridge's name", "network");
  if (to && (to.settings.model ?? "virtio") !== "virtio" && to.settings["proxmox.mtu"]) {
    return never('works only with the model "virtio"', "proxmox.mtu");
  }
  if (!from || !to) return hotplugs(vm, "network") ? LIVE : STAGED;
  const rewired = Boolean(from.settings.network) && Boolean(to.settings.network);
  const cold = from.mac !== to.mac || differs(from.settings, to.settings, "model", "proxmox.mtu", "proxmox.queues");
  if (rewired && !cold) return LIVE;
  // Written to a running VM, it would unplug the NIC and plug in a new one.
  return hotplugs(vm, "network") ? OFFLINE : STAGED;
}

function diskEffect({ from, to }: DiskChange, vm: ObservedVm): Effect {
  const moved = from && to && diskAddress(from) !== diskAddress(to);
  if (to) {
    const { bus, slot, settings } = to;
    if (slot >= (SLOTS[bus] ?? 0)) return never(`must be below ${SLOTS[bus]} on the ${bus} bus`, "slot");
    if (holdsCd(vm, diskAddress(to))) return never(`${diskAddress(to)} holds a CD drive: choose a free slot`, "slot");
    if (settings["proxmox.ssd"] && bus === "virtio") return never("must be false on the virtio bus", "proxmox.ssd");
    if (settings["proxmox.iothread"] && (bus === "ide" || bus === "sata")) {
      return never(`must be false on the ${bus} bus`, "proxmox.iothread");
    }
    if (moved && /\bserial=/.test(String(settings[OTHER]))) {
      return never("can't change on a disk that has a serial number of its own", "bus");
    }
  }
  if (!from || !to) {
    const plugs = hotplugs(vm, "disk") && ["scsi", "virtio"].includes((from ?? to)?.bus ?? "");
    return plugs ? LIVE : STAGED;
  }

  const relocated = differs(from.settings, to.settings, "storage");
  if (!relocated && differs(from.settings, to.settings, "proxmox.format")) {
    return never(`is ${String(from.settings["proxmox.format"])}, and changes only with storage`, "proxmox.format");
  }
  const cold = differs(
    from.settings,
    to.settings,
    "proxmox.cache",
    "proxmox.discard",
    "proxmox.ssd",
    "proxmox.iothread",
  );
  return moved ? OFFLINE : cold ? STAGED : LIVE;
}
