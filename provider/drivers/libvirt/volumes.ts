import { seedFiles } from "../../cloud-init/files";
import { buildSeedIso } from "../../cloud-init/iso";
import { SteadyError } from "../../errors";
import type { Reporter } from "../contract";
import type { Leftover, ReimageChange, ReseedChange, Swap } from "../model";
import type { Host } from "./host";
import { updateNotes } from "./notes";
import type { Domain } from "./observe";
import { isLinked, type LibvirtSource } from "./sources";
import { DEFAULT_POOL, poolOf, type Volume, volumeAt } from "./storage";
import { attachedTo, homeFor, newSideOf } from "./swaps";
import { isNamedAsSeed, swapName } from "./volume-names";

export interface Recipe {
  format: string;
  size: number;
  from?: Volume;
  linked?: boolean;
}

type Replacement = ReimageChange<LibvirtSource> | ReseedChange;

/** Makes a VM's volumes. A volume counts as complete only once the VM's definition refers to it. */
export class Volumes {
  /** The volumes that this process finished making before it stopped the VM. */
  private readonly prepared = new Map<string, Volume>();

  constructor(private readonly host: Host) {}

  /** The name has to be ours. A volume that an earlier attempt left under it may be incomplete, so it is made again. */
  async make(id: string, { format, size, from, linked }: Recipe, reporter: Reporter): Promise<Volume> {
    const { storage, usage } = this.host;
    if (await storage.find(id)) {
      const users = (await usage.afresh()).usersOf([id]);
      if (users.length > 0)
        throw new SteadyError("refused", `The volume ${id} is in the way, and ${users.join(", ")} uses it.`);
      await storage.delete(id);
    }
    if (!from || linked) return storage.create(id, { format, size: Math.max(size, from?.size ?? 0), backing: from });
    reporter.progress(`copying ${from.id}`);
    return storage.copy(from, id, format, size);
  }

  async forSwap(vm: Domain, change: Replacement, reporter: Reporter): Promise<Volume> {
    const key = keyOf(vm, change.swap);
    const attached = newSideOf(vm, change.swap, await this.host.storage.pools());
    const volume =
      this.prepared.get(key) ??
      (attached ? await this.host.storage.find(attached) : undefined) ??
      (await this.makeForSwap(vm, change, reporter));
    this.prepared.set(key, volume);
    return volume;
  }

  /** Call it before erasing them. */
  forget(vm: Domain, leftovers: Leftover[]): void {
    for (const leftover of leftovers) if ("swap" in leftover) this.prepared.delete(keyOf(vm, leftover.swap));
  }

  private async makeForSwap(vm: Domain, change: Replacement, reporter: Reporter): Promise<Volume> {
    const { swap } = change;
    if (change.kind === "reseed") {
      const { ignition } = change.seed;
      const data = ignition ? Buffer.from(ignition) : buildSeedIso(seedFiles(change.seed));
      const id = await this.reserve(vm, swap, homeFor(vm, swap) ?? DEFAULT_POOL, ignition ? "ign" : "iso");
      const volume = await this.make(id, { format: "raw", size: 0 }, reporter);
      await this.host.storage.upload(id, [{ offset: 0, data }]);
      return volume;
    }
    const { source, clone, storage } = change;
    const format = swap.disk?.settings["libvirt.format"] === "raw" && clone !== "linked" ? "raw" : "qcow2";
    const linked = await isLinked(this.host, source, clone, format);
    const id = await this.reserve(vm, swap, storage ?? homeFor(vm, swap) ?? poolOf(source.volume.id), format);
    return this.make(id, { format, size: 0, from: source.volume, linked }, reporter);
  }

  /** Chooses a name that no other volume has, and notes it on the VM before the volume is made. */
  private async reserve(vm: Domain, swap: Swap, pool: string, extension: string): Promise<string> {
    const { storage, usage } = this.host;
    const [listed, pools] = [await storage.listAll(), await storage.pools()];
    const seeds = attachedTo(vm, pools).filter((id) => isNamedAsSeed(vm.stem, id));
    const made = [...(vm.notes.made ?? []), ...seeds].filter((id) => listed.includes(id));
    const isFree = async (id: string): Promise<boolean> =>
      !listed.includes(id) || (made.includes(id) && (await usage.afresh()).usersOf([id]).length === 0);

    for (let attempt = 1; ; attempt++) {
      const id = `${pool}/${swapName(vm.stem, swap, extension, attempt)}`;
      if (id === volumeAt(swap.previous ?? "", pools) || !(await isFree(id))) continue;
      await updateNotes(this.host, vm.uuid, (notes) => {
        // One call may make both a boot disk and a seed, so the list may have grown since the VM was observed.
        const since = (notes.made ?? []).filter((each) => !vm.notes.made?.includes(each));
        return { made: [...new Set([...made, ...since, id])] };
      });
      return id;
    }
  }
}

function keyOf({ uuid }: Domain, { part, generation }: Swap): string {
  return `${uuid} ${part} ${generation}`;
}
