import type { VmRules } from "../contract";
import {
  type Change,
  type Disk,
  diskAddress,
  type DiskChange,
  type Effect,
  keyTag,
  LIVE,
  never,
  type NicChange,
  OFFLINE,
  type Settings,
} from "../model";
import { settingsIn } from "../setting-table";
import { classifyAttachment, IDE_SLOTS, placeAttachment } from "./cdroms";
import { deviceEffect, DISK_SETTINGS, NIC_SETTINGS, NO_STORAGE } from "./device-settings";
import type { Vm } from "./observe";
import { settingEffect } from "./settings";
import type { BlockDevice, NetDevice } from "./wire";

const NO_RESEED =
  "HyperCore applies it only when it makes a VM. Put it back, " +
  'set cloudInit.onChange to "ignore", or make the VM anew with `pulumi up --replace URN`, which erases its disks';
const NOT_RESTORABLE =
  "the disk is left out of snapshots, so it couldn't be brought back after a failure. Let HyperCore snapshot it first";

export const rules: VmRules<Vm> = {
  macPrefix: "7c:4c:58",
  initialSettings: {},
  seedsAtCreation: true,

  // Its place in the boot order is the swap's last write.
  isSwappedIn: (disk, _swap, { stored }) =>
    disk.madeFor === keyTag("boot") && (stored.settings.bootOrder as string[]).includes(diskAddress(disk)),

  classify(change, vm, all) {
    switch (change.kind) {
      case "setting":
        return settingEffect(change, settingsAfter(vm, all));
      case "nic":
        return classifyNic(change);
      case "disk":
        return classifyDisk(change, vm);
      case "cdrom":
      case "pci":
      case "usb":
        return classifyAttachment(change);
      case "grow":
        return LIVE;
      case "reseed":
        return never(NO_RESEED);
      case "reimage":
        if (!change.swap.disk)
          return never(
            "the VM has no boot disk to replace. Make it anew with `pulumi up --replace URN`, which erases its disks",
          );
        return change.storage ? never(`storage ${NO_STORAGE}`) : removal(change.swap.disk, vm);
      default:
        return OFFLINE;
    }
  },

  sideEffects: (change, { secureWithUefi }) =>
    secureWithUefi && settingsIn([change]).firmware === "uefi" ? { secureBoot: true } : {},

  placeDisk: (_key, { size, bus = "virtio", slot, settings }, vm, taken) => ({
    bus,
    slot: slot ?? firstFreeSlot(bus, vm, taken),
    size,
    settings,
  }),

  placeAttachment,
  isoName: ({ name }) => `${name}.iso`,
};

export function firstFreeSlot(bus: string, vm: Vm, taken: Disk[]): number {
  const used = [
    ...taken.filter((disk) => disk.bus === bus).map(({ slot }) => slot),
    ...(bus === "ide" ? vm.cdSlots : []),
  ];
  let slot = 0;
  while (used.includes(slot)) slot++;
  return slot;
}

export function settingsAfter(vm: Vm, changes: Change[]): Settings {
  return { ...vm.stored.settings, ...settingsIn(changes) };
}

function classifyNic({ from, to }: NicChange): Effect {
  if (!to) return OFFLINE;
  const effect = deviceEffect<NetDevice>(NIC_SETTINGS, from?.settings, to.settings);
  return effect.when === "never" || from?.mac === to.mac ? effect : OFFLINE;
}

/** Some versions accept the deletion of a disk that is in use, and fail it a minute later. */
function removal({ id = "" }: Disk, vm: Vm): Effect {
  return vm.unsnapshotted.includes(id) ? never(NOT_RESTORABLE) : OFFLINE;
}

function classifyDisk({ from, to }: DiskChange, vm: Vm): Effect {
  if (!to) return from ? removal(from, vm) : LIVE;
  const effect = deviceEffect<BlockDevice>(DISK_SETTINGS, from?.settings, to.settings);
  if (effect.when === "never") return effect;
  if (to.bus !== from?.bus) {
    if (to.bus !== "virtio" && to.bus !== "ide") return never('must be "virtio" or "ide" on HyperCore', "bus");
    if (to.bus === "ide" && to.slot >= IDE_SLOTS) {
      return never(`IDE has ${IDE_SLOTS} slots, which disks share with CD-ROMs. Use "virtio"`, "bus");
    }
    // A VM with no boot order needs one before it gets a second disk, and that takes the VM off.
    const { bootOrder } = vm.stored.settings;
    const hasBootOrder = Array.isArray(bootOrder) && bootOrder.length > 0;
    return !from && to.bus === "virtio" && hasBootOrder ? LIVE : OFFLINE;
  }
  if (to.slot !== from.slot) return never("is decided when the disk is made. Put it back", "slot");
  return effect;
}
