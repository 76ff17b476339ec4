import { diskElements, sourceOf } from "./devices";
import type { Host } from "./host";
import { notesOf, stemOf } from "./metadata";
import { ignoringRefusal } from "./rpc/errors";
import { poolOf, volumeAt } from "./storage";
import { historyOf, type Uses } from "./usage";
import { isNamedAsDisk } from "./volume-names";
import type { ObservedVm } from "../model";
import { type Element, first, read } from "./xml";

// An external snapshot puts an overlay in a disk's place. It is still the same disk, so we go on knowing it by its volume.

/** A disk whose own volume has become the backing file of an external snapshot's overlay. */
export interface CoveredDisk {
  /** As in "vda". */
  target: string;
  volume: string;
  format: string;
  /** What the guest writes to. */
  top: string;
  /** The overlays, and then the volume. An image below the volume is not one of them. */
  layers: string[];
}

interface Layer {
  id: string;
  format: string;
}

/** `definitions` are a domain's stored one, and any live one. `declared` are further volumes that are its own. */
export async function coveredDisks(
  host: Host,
  definitions: [Element, ...Element[]],
  declared: string[] = [],
): Promise<CoveredDisk[]> {
  const [stored] = definitions;
  const notes = notesOf(stored);
  if (Object.keys(notes).length === 0 && declared.length === 0) return [];
  const stem = stemOf(stored, read(stored, "uuid") ?? "");
  const isOwn = (id: string): boolean => [...declared, ...(notes.disks ?? [])].includes(id) || isNamedAsDisk(stem, id);

  const pools = await host.storage.pools();
  const covered = new Map<string, CoveredDisk>();
  for (const disks of definitions.map(diskElements)) {
    const attached = disks.map((disk) => sourceOf(disk, pools));
    for (const [index, disk] of disks.entries()) {
      const top = attached[index];
      if (!top || covered.has(top)) continue;
      const chain = await chainOf(host, disk, !isOwn(top));
      // An overlay may be named like a disk of ours, so the lowest match is the volume itself.
      const own = chain.filter(({ id }) => isOwn(id) && !attached.includes(id)).at(-1);
      if (!own) continue;
      const layers = chain.slice(0, chain.indexOf(own) + 1).map(({ id }) => id);
      covered.set(top, { target: read(disk, "target@dev") ?? "", volume: own.id, format: own.format, top, layers });
    }
  }
  return [...covered.values()];
}

/** The file that holds what a disk's guest wrote last. */
export function topOf(covered: CoveredDisk[], volume = ""): string {
  return covered.find((disk) => disk.volume === volume)?.top ?? volume;
}

/** Says how to get the VM back onto its own volumes, or why that isn't safe. */
export async function howToMerge(host: Host, vm: ObservedVm, disks: CoveredDisk[], uses: Uses): Promise<string> {
  // A merge writes into the volume and deletes the overlays. That would ruin anything else that is built on them.
  const layers = disks.flatMap((disk) => disk.layers);
  const [other] = uses.usersOf(layers, [vm.uuid, historyOf(vm.uuid), ...layers]);
  if (other) return `The snapshot can't be merged while ${other} depends on it too`;
  if (vm.power === "saved") return "The snapshot can't be merged while the VM is saved. Start the VM, and try again";

  const commits = [];
  for (const { target, volume } of disks)
    commits.push({ target, base: (await host.storage.find(volume))?.path ?? volume });
  const snapshots = await host.domains.externalSnapshots(vm.uuid);
  const advice = host.advice.mergeSnapshots({ uuid: vm.uuid, isOff: vm.power === "stopped", commits, snapshots });
  return `To keep what the VM's disks hold now and give up its external snapshots, ${advice}`;
}

/** From the file that the guest writes to, downwards. A definition may leave out lower layers, which the pools know. */
async function chainOf({ storage }: Host, disk: Element, askPools: boolean): Promise<Layer[]> {
  const pools = await storage.pools();
  const layerOf = (element: Element): Layer | undefined => {
    const id = sourceOf(element, pools);
    return id ? { id, format: read(element, "format@type") ?? read(element, "driver@type") ?? "raw" } : undefined;
  };
  const below = async ({ id, format }: Layer): Promise<Layer | undefined> => {
    if (!askPools || format === "raw" || !poolOf(id)) return undefined;
    const base = (await storage.findRefreshing(id).catch(ignoringRefusal))?.backing;
    return base && { id: volumeAt(base.path, pools), format: base.format };
  };

  const chain: Layer[] = [];
  let element: Element | undefined = disk;
  let layer = layerOf(disk);
  while (layer && !chain.map(({ id }) => id).includes(layer.id)) {
    chain.push(layer);
    element = first(element, "backingStore");
    layer = element ? layerOf(element) : await below(layer);
  }
  return chain;
}
