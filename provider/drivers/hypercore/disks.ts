import { failedAs, SteadyError } from "../../errors";
import {
  type Disk,
  diskAddress,
  type Leftover,
  type ReimageChange,
  type RestoreChange,
  type Source,
  type Swap,
  type VmRef,
} from "../model";
import { dataDisks, diskAt, diskWithId, idOf, nameForKey, nameStandingFor, newBootName, toDisk } from "./devices";
import { type Filling, Hardware } from "./hardware";
import type { Site } from "./site";
import { Snapshots } from "./snapshots";
import type { BlockDevice, Snapshot } from "./wire";

/** On the VM, it holds a disk that has been deleted but may have to come back. */
function keeping(id = ""): string {
  return `steadyvm-keeps-${id}`;
}

function keepingUndone({ generation }: Swap): string {
  return keeping(`undone-${generation}`);
}

/** HyperCore can't detach a disk. One that has to stay restorable is snapshotted and then deleted. */
export class Disks {
  private readonly hardware: Hardware;
  private readonly snapshots: Snapshots;

  constructor(
    private readonly site: Site,
    private readonly vm: VmRef,
  ) {
    this.hardware = new Hardware(site, vm);
    this.snapshots = new Snapshots(site.api);
  }

  /** A disk that was set aside comes back with its data. */
  async add(key: string, disk: Disk, source: Source | undefined): Promise<void> {
    const kept = disk.id ? await this.kept(disk.id) : undefined;
    // An image's content never changes, so one snapshot of it serves every disk, and goes when the image does.
    const filling = kept?.filling ?? (source && (await this.copyOf(source, "steadyvm-content")));
    const name = disk.id ? nameStandingFor(kept ? toDisk(kept.device) : disk) : nameForKey(key);
    const unordered = (await this.site.current(this.vm)).bootDevices.length === 0;
    if (unordered) await this.hardware.ensureBootOrder();
    await this.hardware.addDisk(disk, name, filling);
    if (unordered) await this.hardware.ensureBootOrder();
    if (kept) await this.snapshots.delete(keeping(disk.id), this.vm.uuid);
  }

  async setAside(disk: Disk, label = keeping(disk.id)): Promise<void> {
    const device = diskWithId(await this.site.current(this.vm), disk.id);
    if (!device) return;
    // The guest may have run since an earlier attempt took its snapshot.
    await this.snapshots.delete(label, this.vm.uuid);
    await this.snapshots.ensure(this.vm.uuid, label).catch((error: unknown) => {
      // Taking back a disk that was never written to must not need the Backup role.
      if (!failedAs(error, "denied") || device.allocation !== 0) throw error;
    });
    await this.hardware.remove(`the disk ${diskAddress(disk)}`, device);
  }

  prepare({ source, swap }: ReimageChange): Promise<Filling> {
    return this.copyOf(source, this.sourceLabel(swap));
  }

  async reimage(change: ReimageChange): Promise<void> {
    const { swap, source } = change;
    const old = swap.disk;
    if (!old) throw new SteadyError("refused", "It has no boot disk to replace.");
    const filling = await this.prepare(change);
    await this.setAside(old);
    const made = await this.hardware.addDisk({ ...old, size: source.size }, newBootName(swap), filling);
    if (made.name !== newBootName(swap)) throw slotTaken(old);
    await this.bootFrom(made, await this.kept(old.id));
  }

  /** False once someone has deleted the snapshot that held the old boot disk. */
  async canRestore({ disk }: Swap): Promise<boolean> {
    return !disk?.id || Boolean(diskWithId(await this.site.current(this.vm), disk.id) ?? (await this.kept(disk.id)));
  }

  async restore({ swap, mayHoldData }: RestoreChange): Promise<void> {
    const old = swap.disk;
    const domain = await this.site.current(this.vm);
    if (!old?.id || diskWithId(domain, old.id)) return;
    const kept = await this.kept(old.id);
    if (!kept) throw new SteadyError("refused", `The snapshot "${keeping(old.id)}" with the old boot disk is gone.`);

    const interim = `steadyvm-restoring-${swap.generation}`;
    const holder = diskAt(domain, old);
    if (holder?.name === newBootName(swap)) {
      if (mayHoldData) await this.setAside(toDisk(holder), keepingUndone(swap));
      else await this.hardware.remove("the new boot disk", holder);
    }
    const made = await this.hardware.addDisk(old, interim, kept.filling);
    if (made.name !== interim) throw slotTaken(old);
    await this.bootFrom(made, kept);
    // Last, because from here on the planner sees the old disk, and takes the swap for undone.
    await this.hardware.edit("the old boot disk", made, { name: nameStandingFor(toDisk(kept.device)) });
  }

  async erase(leftover: Leftover): Promise<void> {
    if ("swap" in leftover) await this.snapshots.delete(this.sourceLabel(leftover.swap));
    if ("swap" in leftover && leftover.swap.undone)
      await this.snapshots.delete(keepingUndone(leftover.swap), this.vm.uuid);
    await this.snapshots.delete(keeping("swap" in leftover ? leftover.swap.previous : leftover.disk.id), this.vm.uuid);
  }

  /** On the source, it holds the new boot disk for the length of one swap. */
  private sourceLabel({ generation }: Swap): string {
    return `steadyvm-for-${this.vm.uuid}-${generation}`;
  }

  private async copyOf(source: Source, label: string): Promise<Filling> {
    const { uuid, domain } = await this.snapshots.ensure(source.id, label);
    const [boot] = dataDisks(domain);
    if (boot && !boot.disableSnapshotting) return { snapshot: uuid, disk: boot.uuid };
    throw new SteadyError(
      "refused",
      `"${source.name}" has no boot disk that snapshots include, so none can be copied.`,
    );
  }

  private async kept(id: string | undefined): Promise<Kept | undefined> {
    const snapshot = await this.snapshots.find(this.vm.uuid, keeping(id));
    const device = snapshot?.domain.blockDevs.find((each) => idOf(each) === id);
    return snapshot && device && { snapshot, device, filling: { snapshot: snapshot.uuid, disk: device.uuid } };
  }

  /** Deleting a disk drops it from the boot order. Its successor takes the place that it had. */
  private bootFrom({ uuid }: BlockDevice, kept: Kept | undefined): Promise<void> {
    const place = Math.max(kept?.snapshot.domain.bootDevices.indexOf(kept.device.uuid) ?? 0, 0);
    return this.site.patch(this.vm, "set the boot order", ({ bootDevices }) =>
      bootDevices.includes(uuid) ? {} : { bootDevices: bootDevices.toSpliced(place, 0, uuid) },
    );
  }
}

interface Kept {
  snapshot: Snapshot;
  device: BlockDevice;
  filling: Filling;
}

function slotTaken(disk: Disk): SteadyError {
  return new SteadyError("refused", `Another disk has taken the boot disk's place, ${diskAddress(disk)}. Move it.`);
}
