import type { Swap } from "../model";

// The names that we give to a VM's volumes. A name alone never makes a volume ours to erase: a copy can have it too.

const DISK = /^(\.(boot|disk)\d+(-\d+)?|-.+)\.(qcow2|raw)$/;
const CLONED = /^\.(boot0|disk\d+)\.(qcow2|raw)$/;
const SWAPPED = /^\.(boot|seed)(\d+)(-\d+)?\.(qcow2|raw|iso|ign)$/;

/** What follows the stem in the name of a volume, which is given by its id or its path. */
function afterStem(stem: string, volume: string): string {
  const name = volume.slice(volume.lastIndexOf("/") + 1);
  return name.startsWith(stem) ? name.slice(stem.length) : "";
}

/** An `attempt` after the first is for when that name is taken, as it is after a revert to an older snapshot. */
export function swapName(stem: string, { part, generation }: Swap, extension: string, attempt = 1): string {
  return `${stem}.${part}${generation}${attempt > 1 ? `-${attempt}` : ""}.${extension}`;
}

export function isNamedForSwap(stem: string, swap: Swap, volume: string): boolean {
  const [, part, generation] = SWAPPED.exec(afterStem(stem, volume)) ?? [];
  return part === swap.part && Number(generation) === swap.generation;
}

export function isNamedAsSeed(stem: string, volume: string): boolean {
  return SWAPPED.exec(afterStem(stem, volume))?.[1] === "seed";
}

export function isNamedAsDisk(stem: string, volume: string): boolean {
  return DISK.test(afterStem(stem, volume));
}

export function isNamedForDataKey(stem: string, volume: string): boolean {
  return /^-(?!boot\.).+\.(qcow2|raw)$/.test(afterStem(stem, volume));
}

/** As the disks that a new VM gets from its source. */
export function isNamedAsClone(stem: string, volume: string): boolean {
  return CLONED.test(afterStem(stem, volume));
}

/** As every image, and every volume that we make for a VM. */
export function hasIdInName(volume: string): boolean {
  return /-[0-9a-f]{8}[.-][^/]*$/.test(volume);
}

export function isNamedAfter(stem: string, volume: string): boolean {
  return afterStem(stem, volume) !== "";
}
