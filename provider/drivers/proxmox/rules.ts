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
  pathOf,
  STAGED,
} from "../model";
import { settingsIn } from "../setting-table";
import { attachmentEffect, placeAttachment } from "./attachments";
import { DRIVE_KEY, isOn, sameMeaning } from "./config";
import { forHeadroom } from "./cpu-memory";
import { changesLive, deviceProblem, DISK_SETTINGS, NIC_SETTINGS } from "./device-settings";
import { SLOTS } from "./devices";
import type { VmFacts } from "./platform";
import { RAW } from "./raw-settings";
import { asText, hotplugs } from "./setting";
import { configKeyOf, liftsProtection, REPLACE, settingEffect, valuesAfter } from "./settings";

const PROTECTED = `takes a drive away, and the VM is protected. Set proxmox.protection to false, or turn that off under its Options`;

export const rules: VmRules<ObservedVm & VmFacts> = {
  macPrefix: "bc:24:11",
  initialSettings: {},
  seedsAtCreation: false,

  classify(change, vm, all) {
    const { template } = vm.stored.settings;
    if (takesDriveAway(change) && staysProtected(vm, all)) return never(PROTECTED);
    switch (change.kind) {
      case "setting":
        return settingEffect(change, vm, all);
      case "nic":
        return nicEffect(change, vm);
      case "disk":
        return diskEffect(change, vm);
      case "cdrom":
      case "pci":
      case "usb":
        return attachmentEffect(change, vm, valuesAfter(vm, all));
      case "grow":
        return template ? never("can't grow on a template, whose disks are read-only. Grow it on the clones") : LIVE;
      case "reimage":
        if (template) return never(`can't change on a template, whose disks are read-only. ${REPLACE}`);
        return change.swap.disk ? OFFLINE : never(`can't be given to a VM that has no boot disk to swap. ${REPLACE}`);
      default:
        return OFFLINE;
    }
  },

  forHeadroom,

  // One write puts the new disk in and lists the old one as unused.
  isSwappedIn: (_disk, { previous = "" }, { stored }) => stored.detached?.includes(previous) ?? false,

  equivalent(key, declared, observed) {
    if (key === "maxMemory") return Number(declared) <= Number(observed);
    if (key.startsWith(RAW)) return sameMeaning(key.slice(RAW.length), asText(declared), observed?.toString());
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

  placeAttachment,
  isoName: ({ storage, name }) => `${storage}:iso/${name}.iso`,
};

/** A disk that changes slot is removed from its old one. */
function takesDriveAway(change: Change): boolean {
  if (change.kind === "disk")
    return change.from !== undefined && (!change.to || diskAddress(change.from) !== diskAddress(change.to));
  if (change.kind === "cdrom") return !change.to;
  if (change.kind !== "setting") return change.kind === "reimage";
  return change.key === "tpm" ? !change.to : change.to === undefined && DRIVE_KEY.test(configKeyOf(change.key) ?? "");
}

/** Protection begins at once, and a disk is erased last. Other drives of a running VM go after its stop. */
export function protectsTooSoon(vm: ObservedVm, all: Change[]): string | undefined {
  const comesLater = (change: Change): boolean =>
    change.kind === "reimage" ||
    (change.kind === "disk" && !change.to && !change.keepsData) ||
    vm.running !== undefined;
  const blocked = all.find((change) => takesDriveAway(change) && comesLater(change));
  return blocked && `would keep Proxmox from changing ${pathOf(blocked)}. Turn it on in a later \`pulumi up\``;
}

function staysProtected({ stored }: ObservedVm, all: Change[]): boolean {
  return isOn(asText(stored.settings[`${RAW}protection`] ?? false)) && !liftsProtection(settingsIn(all));
}

function holdsCd(vm: ObservedVm, address: string): boolean {
  return vm.stored.settings[RAW + address] !== undefined;
}

function nicEffect({ from, to }: NicChange, vm: ObservedVm): Effect {
  const problem = to && deviceProblem(NIC_SETTINGS, to, from);
  if (problem) return never(problem.reason, problem.field);
  if (!from || !to) return hotplugs(vm, "network") ? LIVE : STAGED;
  const bridged = Boolean(from.settings.network) && Boolean(to.settings.network);
  if (bridged && from.mac === to.mac && changesLive(NIC_SETTINGS, from.settings, to.settings)) return LIVE;
  // Written to a running VM, it would unplug the NIC and plug in a new one.
  return hotplugs(vm, "network") ? OFFLINE : STAGED;
}

function diskEffect({ from, to }: DiskChange, vm: ObservedVm): Effect {
  const moved = from && to && diskAddress(from) !== diskAddress(to);
  if (to) {
    const { bus, slot, settings } = to;
    if (slot >= (SLOTS[bus] ?? 0)) return never(`must be below ${SLOTS[bus]} on the ${bus} bus`, "slot");
    if (holdsCd(vm, diskAddress(to))) return never(`${diskAddress(to)} holds a CD drive: choose a free slot`, "slot");
    const problem = deviceProblem(DISK_SETTINGS, to, from);
    if (problem) return never(problem.reason, problem.field);
    if (moved && from.home && settings.serial) {
      return never("can't change on a disk that has a serial number of its own", "bus");
    }
  }
  if (!from || !to) {
    const plugs = hotplugs(vm, "disk") && ["scsi", "virtio"].includes((from ?? to)?.bus ?? "");
    return plugs ? LIVE : STAGED;
  }
  // Proxmox neither stages a serial number nor gives it to the guest.
  if (moved || from.settings.serial !== to.settings.serial) return OFFLINE;
  return changesLive(DISK_SETTINGS, from.settings, to.settings) ? LIVE : STAGED;
}
