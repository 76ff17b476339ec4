import type { ObservedVm } from "../model";
import { diskElements, sourceOf } from "./devices";
import type { Host } from "./host";
import type { Domain } from "./observe";
import { XmlFlag } from "./rpc/domains";
import { poolOf, volumeAt } from "./storage";
import { type Element, first, parseXml, read } from "./xml";

/** A disk whose own volume has become the backing file of an external snapshot's overlay. */
export interface CoveredDisk {
  /** As in "vda". */
  target: string;
  volume: string;
  /** The overlays, and then the volume. An image below the volume is not one of them. */
  layers: string[];
}

/** A volume is the VM's own if it is among `declared`, or is named after the VM, as its boot disk is. */
export async function coveredDisks(host: Host, vm: Domain, declared: string[]): Promise<CoveredDisk[]> {
  const isOwn = (id: string): boolean => declared.includes(id) || id.includes(`/${vm.stem}.`);
  const covered: CoveredDisk[] = [];
  for (const disk of diskElements(parseXml(await host.domains.xml(vm.uuid, XmlFlag.live)))) {
    const chain = await chainOf(host, disk);
    // libvirt names an overlay after the file below it, so the lowest match is the volume itself.
    const volume = chain.filter(isOwn).at(-1);
    if (!volume || volume === chain[0]) continue;
    covered.push({ target: read(disk, "target@dev") ?? "", volume, layers: chain.slice(0, chain.indexOf(volume) + 1) });
  }
  return covered;
}

/** Says how to get the VM back onto its own volumes, or why that isn't safe. */
export async function howToMerge(host: Host, vm: ObservedVm, disks: CoveredDisk[]): Promise<string> {
  // A merge writes into the volume and deletes the overlays. That would ruin anything else that is built on them.
  const layers = disks.flatMap((disk) => disk.layers);
  const [other] = (await Promise.all(layers.map((id) => host.usage.usersOf(id, [vm.uuid, ...layers])))).flat();
  if (other) return `The snapshot can't be merged while ${other} depends on it too`;
  if (vm.power === "saved") return "The snapshot can't be merged while the VM is saved. Start the VM, and try again";

  const commits = [];
  for (const { target, volume } of disks)
    commits.push({ target, base: (await host.storage.find(volume))?.path ?? volume });
  const snapshots = await host.domains.externalSnapshots(vm.uuid);
  const advice = host.advice.mergeSnapshots({ uuid: vm.uuid, isOff: vm.power === "stopped", commits, snapshots });
  return `To keep what the VM's disks hold now and give up its external snapshots, ${advice}`;
}

/** From the file that the guest writes to, down to the image. A definition may leave the lower layers out. */
async function chainOf({ storage }: Host, disk: Element): Promise<string[]> {
  const pools = await storage.pools();
  const chain: string[] = [];
  let layer: Element | undefined = disk;
  let id = sourceOf(disk, pools);
  while (id && !chain.includes(id)) {
    chain.push(id);
    layer = first(layer, "backingStore");
    const backing: string | undefined = !layer && poolOf(id) ? (await storage.find(id))?.backing : undefined;
    id = layer ? sourceOf(layer, pools) : backing && volumeAt(backing, pools);
  }
  return chain;
}
