import { seedFiles } from "../../cloud-init/files";
import { buildSeedIso } from "../../cloud-init/iso";
import { SteadyError } from "../../errors";
import type { Reporter } from "../contract";
import type { Disk, Leftover, ReimageChange, ReseedChange, Swap } from "../model";
import type { Host } from "./host";
import type { Domain } from "./observe";
import { isLinked, type LibvirtSource } from "./sources";
import { DEFAULT_POOL, poolOf, type Volume, volumeAt } from "./storage";

export interface Recipe {
  format: string;
  size: number;
  from?: Volume;
  linked?: boolean;
}

/** Makes and deletes a VM's volumes. A volume counts as complete only once the VM's definition refers to it. */
export class Volumes {
  /** The volumes that this process finished making before it stopped the VM. */
  private readonly prepared = new Map<string, Volume>();

  constructor(private readonly host: Host) {}

  /** A volume that an earlier attempt left under this name may be incomplete, so it is made again. */
  async make(id: string, { format, size, from, linked }: Recipe, reporter: Reporter): Promise<Volume> {
    const { storage, usage } = this.host;
    if (await storage.find(id)) {
      const users = await usage.usersOf(id);
      if (users.length > 0)
        throw new SteadyError("refused", `The volume ${id} is in the way, and ${users.join(", ")} uses it.`);
      await storage.delete(id);
    }
    usage.changed();
    if (!from || linked) return storage.create(id, { format, size: Math.max(size, from?.size ?? 0), backing: from });
    reporter.progress(`copying ${from.id}`);
    return storage.copy(from, id, format, size);
  }

  async forSwap(vm: Domain, change: ReimageChange<LibvirtSource> | ReseedChange, reporter: Reporter): Promise<Volume> {
    const name = swapName(vm, change.swap);
    const attached = (await this.attachedTo(vm)).find((id) => id.includes(`/${name}`));
    const volume =
      this.prepared.get(name) ??
      (attached ? await this.host.storage.find(attached) : undefined) ??
      (await this.makeForSwap(vm, change, reporter));
    this.prepared.set(name, volume);
    return volume;
  }

  private async makeForSwap(
    vm: Domain,
    change: ReimageChange<LibvirtSource> | ReseedChange,
    reporter: Reporter,
  ): Promise<Volume> {
    const name = swapName(vm, change.swap);
    const home = poolOf(change.swap.disk?.volume ?? "") || (vm.stored.disks[0]?.settings.storage as string | undefined);
    if (change.kind === "reseed") {
      const data = buildSeedIso(seedFiles(change.seed));
      const volume = await this.make(
        `${home ?? DEFAULT_POOL}/${name}iso`,
        { format: "raw", size: data.length },
        reporter,
      );
      await this.host.storage.upload(volume.id, [{ offset: 0, data }]);
      return volume;
    }
    const { source } = change;
    const format =
      change.swap.disk?.settings["libvirt.format"] === "raw" && change.clone !== "linked" ? "raw" : "qcow2";
    const linked = await isLinked(this.host, source, change.clone, format);
    const id = `${change.storage ?? home ?? poolOf(source.volume.id)}/${name}${format}`;
    return this.make(id, { format, size: 0, from: source.volume, linked }, reporter);
  }

  async eraseLeftovers(vm: Domain, leftovers: Leftover[]): Promise<void> {
    const [attached, existing, pools] = [
      await this.attachedTo(vm),
      await this.host.storage.listAll(),
      await this.host.storage.pools(),
    ];
    const named = leftovers.flatMap((leftover) => {
      if ("disk" in leftover) return leftover.disk.volume ?? [];
      const { swap } = leftover;
      this.prepared.delete(swapName(vm, swap));
      const previous = volumeAt(swap.previous ?? "", pools);
      const ours = swap.part === "boot" || previous.includes(`/${vm.stem}.seed`);
      return [...(ours ? [previous] : []), ...existing.filter((id) => id.includes(`/${swapName(vm, swap)}`))];
    });
    await this.erase(
      named.filter((id) => existing.includes(id) && !attached.includes(id)),
      vm,
    );
  }

  /** The VM's own disks and seeds, and whatever an unfinished creation made for it. */
  async allOf(vm: Domain, ours: Disk[]): Promise<string[]> {
    const foreign = vm.stored.disks
      .filter((disk) => !ours.some(({ id }) => id === disk.id))
      .map(({ volume }) => volume);
    const made = (await this.host.storage.listAll()).filter(
      (id) => id.includes(`/${vm.stem}.`) && !foreign.includes(id),
    );
    return [...new Set([...ours.flatMap(({ volume }) => (volume && poolOf(volume) ? [volume] : [])), ...made])];
  }

  /** Deletes the volumes, except those that another VM or overlay uses. */
  async erase(ids: string[], vm: Domain): Promise<void> {
    for (const id of ids) {
      if ((await this.host.usage.usersOf(id, [vm.uuid, ...ids])).length === 0) await this.host.storage.delete(id);
    }
  }

  private async attachedTo({ stored, running }: Domain): Promise<string[]> {
    const pools = await this.host.storage.pools();
    const configs = [stored, ...(running ? [running] : [])];
    return configs.flatMap(({ disks, seed }) => [
      ...disks.map(({ volume }) => volume ?? ""),
      ...(seed ? [volumeAt(seed, pools)] : []),
    ]);
  }
}

/** The new volume's name, without its extension. */
function swapName({ stem }: Domain, { part, generation }: Swap): string {
  return `${stem}.${part}${generation}.`;
}
