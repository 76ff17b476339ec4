// HyperCore has no revert. A restore clones each disk back from the snapshot, and then writes the old settings.
import { isDeepStrictEqual } from "node:util";
import { SteadyError } from "../../errors";
import { SECOND } from "../../time";
import { type Change, type Disk, diskAddress, type VmConfig, type VmRef } from "../model";
import { splitDescription } from "../shared-text";
import type { NewSnapshot, Snapshot, SnapshotDriver, SnapshotRequest } from "../snapshot-contract";
import { apply } from "./apply";
import { isoFor } from "./cdroms";
import { dataDisks, diskAt, diskWithId, idOf, nameStandingFor, toDisk } from "./devices";
import { Disks } from "./disks";
import { Hardware } from "./hardware";
import { memoryProblem } from "./memory";
import type { Vm } from "./observe";
import { settingEffect } from "./settings";
import type { Site } from "./site";
import { Snapshots as Labelled } from "./snapshots";
import type { BlockDevice, Snapshot as Listed } from "./wire";

/** These hold a disk for the length of a change, or of a copy. */
const INTERNAL = /^steadyvm-(keeps-|for-|content$)/;
/** The description has the record, and the old name may be another VM's by now. */
const STAYS = ["description", "template", "name"];

export class Snapshots implements SnapshotDriver<Vm> {
  readonly restoresAtOnce = false;
  private readonly labelled: Labelled;

  constructor(private readonly site: Site) {
    this.labelled = new Labelled(site.api);
  }

  /** A snapshot has no description of its own, but it has the VM's, and so the record. */
  async list(vm: Vm): Promise<Snapshot[]> {
    return (await this.listed(vm)).map(({ label, timestamp = 0, domain }) => ({
      name: label,
      takenAt: timestamp * SECOND,
      volumes: dataDisks(domain).map(idOf),
      record: splitDescription(domain.description).record,
    }));
  }

  async validate({ stored, unsnapshotted }: Vm, { when, changes }: SnapshotRequest): Promise<string | undefined> {
    const leaving = changes.flatMap((change) => (change.kind === "disk" && !change.to ? change.from?.id : []));
    const disk = stored.disks.find(
      ({ id = "" }) => unsnapshotted.includes(id) && !(when === "later" && leaving.includes(id)),
    );
    return disk && `${diskAddress(disk)} is left out of snapshots. Let HyperCore snapshot it`;
  }

  async take({ uuid }: Vm, { name }: NewSnapshot): Promise<void> {
    await this.labelled.ensure(uuid, name);
  }

  async delete(vm: Vm, name: string): Promise<void> {
    const snapshot = await this.oldest(vm, name);
    if (snapshot) await this.labelled.remove(snapshot);
  }

  async validateRestore(vm: Vm, name: string, ours: Disk[]): Promise<string | undefined> {
    const { attachments = [], disks, settings } = await this.configIn(vm, await this.named(vm, name));
    const strangers = vm.stored.disks.filter(({ id }) => ![...ours, ...disks].some((disk) => disk.id === id));
    const taken = strangers.map(diskAddress).find((address) => disks.map(diskAddress).includes(address));
    if (taken) return `The snapshot needs ${taken}, where someone has put another disk. Move or delete that first`;
    for (const cd of attachments) {
      const isThere = await isoFor(this.site, cd).then(
        () => true,
        () => false,
      );
      if (!isThere)
        return `The snapshot needs the ISO ${JSON.stringify(cd.settings.source)}, which is gone. Upload it again`;
    }
    const lack = await memoryProblem(this.site, vm, settings);
    return lack && `The snapshot ${lack}. Free some, or stop the VM first to have it restored and left off`;
  }

  async restore(vm: Vm, name: string): Promise<void> {
    const { site } = this;
    const snapshot = await this.named(vm, name);
    const then = await this.configIn(vm, snapshot);
    const current = async (): Promise<VmConfig> => (await site.describe(await site.current(vm))).stored;
    // A CD drive that was added since may be in an IDE disk's slot.
    const drives = driveChanges(await current(), then);
    await apply(
      site,
      vm,
      drives.filter((change) => "to" in change && !change.to),
    );
    for (const device of dataDisks(snapshot.domain)) await this.bringBack(vm, snapshot, device);
    await apply(site, vm, [...driveChanges(await current(), then), ...nicChanges(await current(), then)]);
    await apply(site, vm, settingChanges(await current(), then));
  }

  private async bringBack(vm: VmRef, snapshot: Listed, device: BlockDevice): Promise<void> {
    const { site } = this;
    const [disk, hardware] = [toDisk(device), new Hardware(site, vm)];
    const present = diskWithId(await site.current(vm), disk.id);
    if (device.disableSnapshotting) return;
    if (present) await hardware.remove(`the disk ${diskAddress(disk)}`, present);
    const holder = diskAt(await site.current(vm), disk);
    if (holder) await new Disks(site, vm).setAside(toDisk(holder));
    await hardware.addDisk(disk, nameStandingFor(disk), { snapshot: snapshot.uuid, disk: device.uuid });
  }

  private async configIn(vm: Vm, { domain }: Listed): Promise<VmConfig> {
    const now = await this.site.current(vm);
    return (await this.site.describe({ ...now, ...domain, state: now.state })).stored;
  }

  /** The whole cluster's list has every snapshot's VM in full, so each is read alone. */
  private async listed(vm: Vm): Promise<Listed[]> {
    const { snapUUIDs = [] } = await this.site.current(vm);
    const found = await Promise.all(snapUUIDs.map((uuid) => this.site.api.get("VirDomainSnapshot", uuid)));
    return found.filter((each) => each !== undefined).filter(({ label }) => !INTERNAL.test(label));
  }

  /** Labels can repeat. We never take a name that is in use, so ours is the first to have it. */
  private async oldest(vm: Vm, name: string): Promise<Listed | undefined> {
    const namesakes = (await this.listed(vm)).filter(({ label }) => label === name);
    return namesakes.sort((one, other) => (one.timestamp ?? 0) - (other.timestamp ?? 0))[0];
  }

  private async named(vm: Vm, name: string): Promise<Listed> {
    const snapshot = await this.oldest(vm, name);
    if (!snapshot) throw new SteadyError("refused", `The snapshot "${name}" is gone.`);
    return snapshot;
  }
}

function driveChanges({ attachments: now = [] }: VmConfig, { attachments: then = [] }: VmConfig): Change[] {
  const places = [...new Set([...now, ...then].map(({ place }) => place))];
  return places.flatMap((key): Change[] => {
    const [from, to] = [now, then].map((drives) => drives.find(({ place }) => place === key));
    return isDeepStrictEqual(from, to) ? [] : [{ kind: "cdrom", key, from, to }];
  });
}

/** A NIC's slot is its position, so the last ones are removed first. */
function nicChanges({ nics: now }: VmConfig, { nics: then }: VmConfig): Change[] {
  const removals = now.slice(then.length).map((from): Change => ({ kind: "nic", key: String(from.slot), from }));
  const edits = then.flatMap((to, slot): Change[] =>
    isDeepStrictEqual(now[slot], to) ? [] : [{ kind: "nic", key: String(slot), from: now[slot], to }],
  );
  return [...removals.reverse(), ...edits];
}

function settingChanges({ settings: now }: VmConfig, { settings: then }: VmConfig): Change[] {
  return Object.entries(then)
    .map(([key, to]) => ({ kind: "setting" as const, key, from: now[key], to }))
    .filter(({ key, from, to }) => !STAYS.includes(key) && !isDeepStrictEqual(from, to))
    .filter((change) => settingEffect(change, then).when !== "never");
}
