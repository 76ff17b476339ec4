// Finds the volumes of a VM's swaps.
import { configsOf, type Swap } from "../model";
import type { Domain } from "./observe";
import { type Pool, poolOf, volumeAt } from "./storage";
import { isNamedForSwap } from "./volume-names";

/** The pool in which a swap's volume is made, unless the program names one. */
export function homeFor({ stored }: Domain, { part, previous = "" }: Swap): string | undefined {
  return (part === "boot" && poolOf(previous)) || poolOf(stored.disks[0]?.volume ?? "") || undefined;
}

/** The swap's new volume, once it is attached. */
export function newSideOf(vm: Domain, swap: Swap, pools: Pool[]): string | undefined {
  const previous = volumeAt(swap.previous ?? "", pools);
  const isListed = (id: string): boolean => vm.notes.made?.includes(id) ?? true;
  return attachedTo(vm, pools).find((id) => id !== previous && isListed(id) && isNamedForSwap(vm.stem, swap, id));
}

/** The volume of a swap that release 0.1.0 began. Of several with its name, all but one are somebody's copies. */
export function unlistedFor(vm: Domain, swap: Swap, listed: string[], pools: Pool[]): string | undefined {
  const named = listed.filter((id) => isNamedForSwap(vm.stem, swap, id));
  const atHome = named.find((id) => poolOf(id) === homeFor(vm, swap));
  // The program may have named another pool for a boot disk.
  const elsewhere = swap.part === "boot" && named.length === 1 ? named[0] : undefined;
  return newSideOf(vm, swap, pools) ?? atHome ?? elsewhere;
}

export function attachedTo(vm: Domain, pools: Pool[]): string[] {
  return configsOf(vm).flatMap(({ disks, seed }) => [
    ...disks.map(({ volume = "" }) => volume),
    ...(seed ? [volumeAt(seed, pools)] : []),
  ]);
}
