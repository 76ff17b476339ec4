import type { VmRules } from "../contract";
import {
  type Change,
  type Disk,
  type DiskChange,
  type Effect,
  LIVE,
  never,
  type NicChange,
  OFFLINE,
  type SettingChange,
  STAGED,
} from "../model";
import { targetOf } from "./devices";
import type { Domain } from "./observe";
import { DEFAULT_POOL } from "./storage";

export const rules: VmRules = {
  macPrefix: "52:54:00",
  initialSettings: {},
  seedsAtCreation: false,

  classify(change, vm, all) {
    const domain = vm as Domain;
    if (change.kind === "setting") return classifySetting(change, domain, all);
    if (change.kind === "nic") return classifyNic(change, domain, all);
    if (change.kind === "disk") return classifyDisk(change, domain, all);
    return change.kind === "grow" ? LIVE : OFFLINE;
  },

  /** libvirt expands a machine's short name to its newest version. */
  equivalent: (key, declared, observed) => key === "libvirt.machine" && familyOf(String(observed)) === declared,

  placeDisk(key, { size, bus = "virtio", slot, settings }, vm, taken) {
    const { stem, otherTargets, stored } = vm as Domain;
    // SCSI and SATA disks share the names sda, sdb and so on.
    const used = [...otherTargets, ...taken.map(targetOf)];
    let free = 0;
    while (used.includes(targetOf({ bus, slot: free }))) free++;
    const storage = String(settings.storage ?? stored.disks[0]?.settings.storage ?? DEFAULT_POOL);
    const volume = `${storage}/${stem}-${key}.${String(settings["libvirt.format"] ?? "qcow2")}`;
    return { volume, bus, slot: slot ?? free, size, settings: { ...settings, storage } };
  },
};

export function familyOf(machine: string): string {
  return machine.startsWith("pc-q35-") ? "q35" : machine.replace(/^(pc|virt)-.*/, "$1");
}

function classifySetting({ key, from, to }: SettingChange, { running, stored, plugs }: Domain, all: Change[]): Effect {
  const guest = (running ?? stored).settings;
  const withinHeadroom = (max: string): boolean => {
    const moves = all.some((other) => other.kind === "setting" && other.key === max);
    return (
      !moves &&
      guest[max] === stored.settings[max] &&
      Number(to) <= Number(guest[max]) &&
      Number(from) < Number(guest[max])
    );
  };
  switch (key) {
    case "description":
    case "tags":
    case "autostart":
      return LIVE;
    case "name":
    case "template":
      return OFFLINE;
    case "node":
      return never(`libvirt has one host for each hypervisor, and this one is ${JSON.stringify(from)}. Leave it out`);
    case "cores":
      // Taking a vCPU away can time out, and under emulation it crashes QEMU later.
      return Number(to) > Number(from) && withinHeadroom("libvirt.maxCores") ? LIVE : STAGED;
    case "memory":
      return plugs.balloon && withinHeadroom("libvirt.maxMemory") ? LIVE : STAGED;
    case "libvirt.machine":
      if (familyOf(String(to)) === familyOf(String(from))) return STAGED;
      return never(`can't go from ${familyOf(String(from))} to another chipset, whose buses differ. Make a new VM`);
    default:
      return STAGED;
  }
}

function hasRoom({ plugs }: Domain, all: Change[]): boolean {
  const plugged = all.filter((each) => (each.kind === "nic" || each.kind === "disk") && !each.from);
  return plugs.pci >= Math.max(plugged.length, 1);
}

function classifyNic({ from, to }: NicChange, vm: Domain, all: Change[]): Effect {
  const isNew = (key: string): boolean => to?.settings[key] !== undefined && to.settings[key] !== from?.settings[key];
  if (isNew("network") && isNew("libvirt.bridge")) return never("takes a network or libvirt.bridge, not both");
  // A NIC that is moved to another network live keeps its old address, so an edit takes a restart.
  if (from && to) return STAGED;
  return (to ? hasRoom(vm, all) : vm.plugs.pci > 0) ? LIVE : STAGED;
}

function classifyDisk({ from, to }: DiskChange, vm: Domain, all: Change[]): Effect {
  const others = vm.stored.disks.filter((disk) => disk.id !== (from ?? to)?.id && disk.bus !== to?.bus);
  if (to && [...vm.otherTargets, ...others.map(targetOf)].includes(targetOf(to))) {
    return never(`${targetOf(to)} is another device's name: choose another slot`, "slot");
  }
  if (from && to) {
    if (from.settings.storage !== to.settings.storage)
      return never("libvirt can't move a disk to another pool. Put it back", "storage");
    const sameFormat = from.settings["libvirt.format"] === to.settings["libvirt.format"];
    return sameFormat ? STAGED : never("is decided when the disk is made. Put it back", "libvirt.format");
  }
  const { bus } = (from ?? to) as Disk;
  const pluggable = bus === "scsi" ? vm.plugs.scsi : bus === "virtio" && (to ? hasRoom(vm, all) : vm.plugs.pci > 0);
  return pluggable ? LIVE : STAGED;
}
