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
  type Settings,
} from "../model";
import { NIC_TYPES } from "./devices";
import type { Vm } from "./observe";

// The API can't show that a change waits for a restart, so nothing is staged: what isn't live is made with the VM off.

export const NO_STORAGE = "has no meaning on HyperCore, where a cluster has one pool of storage. Leave it out";
export const NO_NODE = "is chosen by HyperCore at each start. Leave it out, and use hypercore.affinity.preferredNode";

const NO_RESEED =
  "HyperCore applies it only when it makes a VM. Put it back, " +
  'set cloudInit.onChange to "ignore", or make the VM anew with `pulumi up --replace URN`, which erases its disks';
const NOT_RESTORABLE =
  "the disk is left out of snapshots, so it couldn't be brought back after a failure. Let HyperCore snapshot it first";
const IDE_SLOTS = 4;

export const rules: VmRules = {
  macPrefix: "7c:4c:58",
  initialSettings: {},
  seedsAtCreation: true,

  classify(change, observed, all) {
    const vm = observed as Vm;
    switch (change.kind) {
      case "setting":
        return classifySetting(change, settingsAfter(vm, all));
      case "nic":
        return classifyNic(change);
      case "disk":
        return classifyDisk(change, vm);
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

  placeDisk: (_key, { size, bus = "virtio", slot, settings }, vm, taken) => ({
    bus,
    slot: slot ?? firstFreeSlot(bus, vm as Vm, taken),
    size,
    settings,
  }),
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

export function settingsIn(changes: Change[]): Settings {
  return Object.fromEntries(changes.flatMap((each) => (each.kind === "setting" ? [[each.key, each.to]] : [])));
}

export function settingsAfter(vm: Vm, changes: Change[]): Settings {
  return { ...vm.stored.settings, ...settingsIn(changes) };
}

function classifySetting({ key, to }: SettingChange, after: Settings): Effect {
  if (/^(name|description|tags|hypercore\.(affinity\..+|snapshotSchedule))$/.test(key)) return LIVE;
  switch (key) {
    case "node":
      return never(NO_NODE);
    case "autostart":
      return never("can't be turned off: HyperCore always brings back the VMs that were running. Leave it out");
    case "template":
      return to || after.cores ? OFFLINE : never("a VM that is no template needs cores: set them");
    case "firmware":
    case "tpm":
      return after.tpm && after.firmware !== "uefi" ? never('on HyperCore, a TPM needs firmware: "uefi"') : OFFLINE;
    default:
      return OFFLINE;
  }
}

function classifyNic({ from, to }: NicChange): Effect {
  const differs = (key: string): boolean => to?.settings[key] !== undefined && to.settings[key] !== from?.settings[key];
  if (differs("network")) return never("has no meaning on HyperCore, which has one network. Use vlan", "network");
  if (differs("model") && !NIC_TYPES[String(to?.settings.model)]) {
    return never(`must be one of ${Object.keys(NIC_TYPES).join(", ")} on HyperCore`, "model");
  }
  return from && from.mac === to?.mac && !differs("vlan") && !differs("model") ? LIVE : OFFLINE;
}

/** Some versions accept the deletion of a disk that is in use, and fail it a minute later. */
function removal({ id = "" }: Disk, vm: Vm): Effect {
  return vm.unsnapshotted.includes(id) ? never(NOT_RESTORABLE) : OFFLINE;
}

function classifyDisk({ from, to }: DiskChange, vm: Vm): Effect {
  if (!to) return removal(from as Disk, vm);
  if (to.settings.storage !== undefined) return never(NO_STORAGE, "storage");
  if (to.bus !== from?.bus) {
    if (to.bus !== "virtio" && to.bus !== "ide") return never('must be "virtio" or "ide" on HyperCore', "bus");
    if (to.bus === "ide" && to.slot >= IDE_SLOTS) {
      return never(`IDE has ${IDE_SLOTS} slots, which disks share with CD-ROMs. Use "virtio"`, "bus");
    }
    // A VM with no boot order needs one before it gets a second disk, and that takes the VM off.
    const hasBootOrder = (vm.stored.settings.bootOrder as string[]).length > 0;
    return !from && to.bus === "virtio" && hasBootOrder ? LIVE : OFFLINE;
  }
  if (to.slot !== from.slot) return never("is decided when the disk is made. Put it back", "slot");
  return to.settings["hypercore.cache"] === from.settings["hypercore.cache"] ? LIVE : OFFLINE;
}
