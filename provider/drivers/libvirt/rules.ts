import { createHash } from "node:crypto";
import type { VmRules } from "../contract";
import {
  type Change,
  type DiskChange,
  type Effect,
  isAttachmentChange,
  LIVE,
  never,
  type NicChange,
  OFFLINE,
  STAGED,
} from "../model";
import { classifyAttachment, placeAttachment } from "./attachments";
import { DISK_SETTINGS, effectOfEdit, NIC_SETTINGS } from "./device-settings";
import { targetOf } from "./devices";
import type { RuledVm } from "./platform";
import { RESERVE } from "./reservations";
import { vmSetting } from "./settings";
import { DEFAULT_POOL, poolOf } from "./storage";
import { isNamedForDataKey, isNamedForSwap } from "./volume-names";

export const rules: VmRules<RuledVm> = {
  macPrefix: "52:54:00",
  initialSettings: {},
  seedsAtCreation: false,

  isNamedAsData: ({ volume = "" }, { stem }) => isNamedForDataKey(stem, volume),
  isSwappedIn: ({ volume = "" }, swap, { stem }) => isNamedForSwap(stem, swap, volume),

  classify(change, vm, all) {
    if (change.kind === "nic") return classifyNic(change, vm, all);
    if (change.kind === "disk") return classifyDisk(change, vm, all);
    if (isAttachmentChange(change)) return classifyAttachment(change);
    if (change.kind !== "setting") return change.kind === "grow" ? LIVE : OFFLINE;
    const { effect } = vmSetting(change.key);
    return typeof effect === "function" ? effect(change, vm, all) : effect;
  },

  // Slots begin where the installed memory ends, so what a balloon holds back has to go.
  forHeadroom({ maxMemory, memory }, { stored: { settings } }) {
    const hasBalloon = Number(settings["libvirt.maxMemory"]) > Number(settings.memory);
    return maxMemory && hasBalloon ? { "libvirt.maxMemory": memory ?? settings.memory } : {};
  },

  equivalent: (key, declared, observed) => vmSetting(key).equivalent?.(declared, observed) ?? false,

  placeDisk(key, { size, bus = "virtio", slot, settings }, { stem, otherTargets, stored }, taken, keptVolumes = []) {
    // SCSI and SATA disks share the names sda, sdb and so on.
    const used = [...otherTargets, ...taken.map(targetOf)];
    let free = 0;
    while (used.includes(targetOf({ bus, slot: free }))) free++;
    const storage = String(settings.storage ?? stored.disks[0]?.settings.storage ?? DEFAULT_POOL);
    // A snapshot may still need an earlier disk that had this key.
    const format = String(settings["libvirt.format"] ?? "qcow2");
    let volume = `${storage}/${stem}-${key}.${format}`;
    for (let count = 2; keptVolumes.includes(volume); count++) volume = `${storage}/${stem}-${key}.${count}.${format}`;
    return { volume, bus, slot: slot ?? free, size, settings: { ...settings, storage } };
  },

  placeAttachment,
  isoName: ({ storage = DEFAULT_POOL, name }) => `${storage}/${name}.iso`,

  // A lease outlives its VM, and keeps the address from any other MAC. So a VM that is made anew gets the same one.
  macFor({ network = "default", [RESERVE]: address }) {
    if (!address) return undefined;
    const bytes = createHash("sha256")
      .update(`${String(network)} ${String(address)}`)
      .digest("hex")
      .slice(0, 6);
    return rules.macPrefix + bytes.replace(/../g, ":$&");
  },
};

function hasRoom({ plugs }: RuledVm, all: Change[]): boolean {
  const plugged = all.filter((each) => (each.kind === "nic" || each.kind === "disk") && !each.from);
  return plugs.pci >= Math.max(plugged.length, 1);
}

function classifyNic({ key, from, to }: NicChange, vm: RuledVm, all: Change[]): Effect {
  const isNew = (name: string): boolean =>
    to?.settings[name] !== undefined && to.settings[name] !== from?.settings[name];
  if (isNew("network") && isNew("libvirt.bridge")) return never("takes a network or libvirt.bridge, not both");
  if (to?.settings[RESERVE] && to.settings["libvirt.bridge"] && !isNew("network"))
    return never("takes a libvirt network, and this NIC is on a bridge of the host", RESERVE);
  if (from && to) return effectOfEdit(NIC_SETTINGS, from.settings, to.settings);
  // Only a start shows that a guest has its reserved address.
  if (to?.settings[RESERVE]) return STAGED;
  // A MAC that passes from one NIC to another does so in one write, or two NICs would have it for a while.
  const mac = (from ?? to)?.mac;
  const others = all.filter((each) => each.kind === "nic").filter((each) => each.key !== key);
  if (others.some((each) => each.from?.mac === mac || each.to?.mac === mac)) return STAGED;
  return (to ? hasRoom(vm, all) : vm.plugs.pci > 0) ? LIVE : STAGED;
}

function classifyDisk({ from, to, declared }: DiskChange, vm: RuledVm, all: Change[]): Effect {
  const others = vm.stored.disks.filter((disk) => disk.id !== (from ?? to)?.id && disk.bus !== to?.bus);
  if (to && [...vm.otherTargets, ...others.map(targetOf)].includes(targetOf(to))) {
    return never(`${targetOf(to)} is another device's name: choose another slot`, "slot");
  }
  if (from && to) return effectOfEdit(DISK_SETTINGS, from.settings, to.settings);
  // A disk that was detached by hand comes back as the volume that it is.
  if (to?.id && declared?.storage && declared.storage !== poolOf(to.id)) return DISK_SETTINGS.storage.effect;
  const bus = (from ?? to)?.bus;
  const pluggable = bus === "scsi" ? vm.plugs.scsi : bus === "virtio" && (to ? hasRoom(vm, all) : vm.plugs.pci > 0);
  return pluggable ? LIVE : STAGED;
}
