import {
  type Change,
  DEVICE_KIND_NAMES,
  type DeviceKind,
  diskAddress,
  type Effect,
  isDeviceChange,
  isSwap,
  OFFLINE,
  pathOf,
  STAGED,
  traitsOf,
  type VmConfig,
} from "../../drivers/model";
import { isWithinAny } from "../../schema/paths";
import type { Problem } from "../../schema/problem";
import type { Situation } from "../desired";
import { attachmentChanges, attachmentPlanner } from "./attachments";
import type { DevicePlanner } from "./device-planner";
import { diskChanges, diskPlanner } from "./disks";
import { nicChanges, nicPlanner } from "./nics";
import { settingChanges } from "./settings";
import { swapChanges } from "./swaps";

/** One way in which a VM isn't as declared. */
export interface Difference {
  /** Measured from what the guest has now, if that differs, and else from what is stored. */
  change: Change;
  /** What the stored configuration still needs. */
  toStore?: Change;
  /** Whether the running guest lacks it. */
  guestLacks: boolean;
  effect: Effect;
}

const PLANNERS: Record<DeviceKind, DevicePlanner<DeviceKind>> = {
  disk: diskPlanner,
  nic: nicPlanner,
  cdrom: attachmentPlanner("cdrom"),
  pci: attachmentPlanner("pci"),
  usb: attachmentPlanner("usb"),
};

export function plannerOf(kind: DeviceKind): DevicePlanner<DeviceKind> {
  return PLANNERS[kind];
}

export function erasesDisk(change: Change): boolean {
  return change.kind === "disk" && !change.to && !change.keepsData;
}

/** Whether the guest loses a disk's content by it. */
export function erasesData(change: Change): boolean {
  return erasesDisk(change) || (isSwap(change) && change.swap.part === "boot");
}

/** Whether the guest can get this only through a cold start. */
export function needsRestart({ guestLacks, effect }: Difference): boolean {
  return guestLacks && effect.when !== "live";
}

/** Places are freed before they are filled, and devices exist before anything refers to them. */
const ORDER = ["removal", ...DEVICE_KIND_NAMES, "setting", "grow", "bootOrder", "swap", "template"];

function rank(change: Change): number {
  if (isDeviceChange(change) && !change.to) return ORDER.indexOf("removal");
  const comesLate = change.kind === "setting" && ["bootOrder", "template"].includes(change.key);
  return ORDER.indexOf(isSwap(change) ? "swap" : comesLate ? change.key : change.kind);
}

/** Which device a change is about, and whether that stays. */
function shapeOf(change: Change): string {
  if (!isDeviceChange(change)) return "";
  return `${change.from && traitsOf(change.kind).identity(change.from)} ${Boolean(change.to)}`;
}

/** Compares the declaration with both configurations, in the order in which changes have to be made. */
export function differences(situation: Situation): { found: Difference[]; problems: Problem[] } {
  const { vm, rules } = situation;
  const swaps = swapChanges(situation);
  const swappingBoot = swaps.changes.some(({ swap }) => swap.part === "boot");
  const compare = (config: VmConfig): { changes: Change[]; problems: Problem[] } => {
    const disks = diskChanges(situation, config, swappingBoot);
    const attachments = attachmentChanges(situation, config, Object.values(disks.after));
    const addresses = Object.entries(disks.after).map(([key, disk]) => [key, diskAddress(disk)] as const);
    const settings = settingChanges(situation, config, { ...attachments.drives, ...Object.fromEntries(addresses) });
    const parts = [disks, attachments, settings, swaps];
    return {
      changes: [...nicChanges(situation, config), ...parts.flatMap<Change>(({ changes }) => changes)],
      problems: parts.flatMap(({ problems }) => problems),
    };
  };
  const stored = compare(vm.stored);
  const running = vm.running ? compare(vm.running) : stored;
  const onlyStored = stored.changes.filter(
    (change) => !running.changes.some((each) => pathOf(each) === pathOf(change)),
  );
  const all = [...running.changes, ...onlyStored].sort((one, other) => rank(one) - rank(other));

  const found = all.map((change): Difference => {
    const toStore = stored.changes.find((each) => pathOf(each) === pathOf(change));
    const guestLacks = !onlyStored.includes(change);
    const effect = rules.classify(change, vm, all);
    if (effect.when === "never") return { change, toStore, guestLacks, effect };
    // Someone may have staged a change of another kind to the same device, which no live edit would undo.
    const live = guestLacks && (!toStore || shapeOf(toStore) === shapeOf(change));
    // A disk grows at once, so its growth can't be staged.
    const whileOff = isSwap(change) || (change.kind === "grow" && effect.when === "staged");
    const adjusted = whileOff ? OFFLINE : !guestLacks || (effect.when === "live" && !live) ? STAGED : effect;
    return { change, toStore, guestLacks, effect: adjusted };
  });
  return {
    found: found.map((each) => afterItsDevices(each, found)),
    problems: stored.problems.filter(({ path }) => !isWithinAny(path, situation.desired.untouched)),
  };
}

/** A boot order, or a moved disk's growth, can be written no earlier than the devices that it refers to. */
function afterItsDevices(difference: Difference, all: Difference[]): Difference {
  const { change, effect } = difference;
  const refersTo = (other: Change): boolean =>
    change.kind === "grow"
      ? other.kind === "disk" && other.key === change.key
      : pathOf(change) === "bootOrder" && isDeviceChange(other);
  const waits = all.filter((other) => other.guestLacks && refersTo(other.change)).map((other) => other.effect.when);
  if (effect.when === "never" || !difference.guestLacks) return difference;
  if (waits.includes("offline") || (change.kind === "grow" && waits.includes("staged"))) {
    return { ...difference, effect: OFFLINE };
  }
  return waits.includes("staged") && effect.when === "live" ? { ...difference, effect: STAGED } : difference;
}
