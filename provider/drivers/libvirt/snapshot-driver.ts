// Ours are libvirt's internal snapshots, so its own tools list them and revert to them.
import { SteadyError } from "../../errors";
import { SECOND } from "../../time";
import { type Change, configsOf, type Disk } from "../model";
import { settingsIn } from "../setting-table";
import { joinDescription, splitDescription } from "../shared-text";
import type { InsideDisks, NewSnapshot, Snapshot, SnapshotDriver, SnapshotRequest } from "../snapshot-contract";
import { diskElements, sourceOf, targetOf } from "./devices";
import type { Host } from "./host";
import { note, notesOf, setRecord } from "./metadata";
import type { Domain } from "./observe";
import { snapshotsInside } from "./qcow2-snapshots";
import { XmlFlag } from "./rpc/domains";
import { Code, ignoring, ignoringRefusal } from "./rpc/errors";
import { SnapshotCalls } from "./rpc/snapshots";
import { forgetMemory, putSpareInPlace, withoutSpares } from "./snapshot-memory";
import { poolOf } from "./storage";
import { historyOf } from "./usage";
import { missingFile, missingForStart } from "./validate-stop";
import { add, all, type Element, ensure, first, parseXml, read, remove, serialise, set } from "./xml";

/** From this version on, a definition names its UEFI variables even if libvirt has chosen the firmware. */
const NAMES_FIRMWARE_SINCE = 9_002_000;
const BEING_DELETED = "Being deleted.";

export class Snapshots implements SnapshotDriver<Domain> {
  /** It goes back disk by disk. */
  readonly restoresAtOnce = false;
  private readonly calls: SnapshotCalls;

  constructor(private readonly host: Host) {
    this.calls = new SnapshotCalls(host.client);
  }

  async list({ uuid }: Domain): Promise<Snapshot[]> {
    const [found, pools] = await Promise.all([this.readAll(uuid), this.host.storage.pools()]);
    return found.map((snapshot) => {
      const disks = definitionsIn(snapshot).slice(0, 1).flatMap(diskElements);
      return {
        name: read(snapshot, "name") ?? "",
        takenAt: Number(read(snapshot, "creationTime")) * SECOND,
        volumes: disks.flatMap((disk) => sourceOf(disk, pools) ?? []),
        record: splitDescription(read(snapshot, "description")).record,
        partial: read(snapshot, "description")?.startsWith(BEING_DELETED),
      };
    });
  }

  async insideDisks(vm: Domain): Promise<InsideDisks> {
    const volumes = new Set(configsOf(vm).flatMap(({ disks }) => disks.flatMap(({ volume }) => volume ?? [])));
    const tables = await Promise.all([...volumes].map((volume) => this.namesIn(volume)));
    return { names: tables.flatMap((names) => names ?? []), unread: tables.includes(undefined) };
  }

  async validate(vm: Domain, { when, changes }: SnapshotRequest): Promise<string | undefined> {
    const coming = when === "later" ? changes : [];
    const unfit = disksAfter(vm, coming).find(
      ({ settings }) => settings.device ?? settings["libvirt.format"] === "raw",
    );
    if (unfit) {
      const what = unfit.settings.device ? "a disk of the host" : "raw";
      return `libvirt snapshots only qcow2 disks, and ${targetOf(unfit)} is ${what}. Use a disk with libvirt: { format: "qcow2" }`;
    }
    if (vm.covered.length > 0) return "its disks are under an external snapshot. Merge that first";

    const { domains } = this.host;
    const xml = await domains.xml(vm.uuid, XmlFlag.inactive).catch(ignoring(Code.noDomain));
    const definition = xml ? parseXml(xml) : undefined;
    if (definition && (await domains.checkpoints(vm.uuid)).length > 0)
      return "QEMU can't go back to a snapshot of a disk that has a checkpoint. Delete the VM's checkpoints";
    if (when === "running" && first(definition, "devices/hostdev"))
      return "libvirt can't snapshot a running VM with a device of the host. Make this change while the VM is stopped";

    const { firmware } = { ...vm.stored.settings, ...settingsIn(coming) };
    if (firmware !== "uefi" || read(definition, "os/nvram@format") === "qcow2") return undefined;
    const problem = "libvirt can't snapshot this VM's UEFI variables, which are in a raw file";
    if (first(definition, "os/loader") || (await this.host.version()) >= NAMES_FIRMWARE_SINCE)
      return `${problem}. Use firmware: "bios", or convert its nvram to qcow2 on libvirt 10.9 or later`;
    return when === "running" ? `${problem}, while it runs. Make this change while the VM is stopped` : undefined;
  }

  /** A running VM stands still while its memory is written, since libvirt has no internal snapshot without that. */
  async take({ uuid, record }: Domain, { name, description }: NewSnapshot): Promise<void> {
    const snapshot = parseXml("<domainsnapshot/>");
    add(snapshot, "name", {}, name);
    add(snapshot, "description", {}, joinDescription({ description, record }));
    await this.calls.create(uuid, serialise(snapshot));
  }

  /**
   * libvirt 9 deletes a running VM's snapshot only if every drive in it is still the same. So it is made to forget the
   * snapshot, and is then told of one with only the disks that are.
   */
  async delete({ uuid, stored, running }: Domain, name: string): Promise<void> {
    await putSpareInPlace(this.calls, uuid, name);
    const xml = await this.calls.xml(uuid, name);
    if (!xml) return;
    const [snapshot, pools] = [parseXml(xml), await this.host.storage.pools()];
    const isAttached = (drive: Element): boolean =>
      (running ?? stored).disks.some(
        (disk) => disk.volume === sourceOf(drive, pools) && targetOf(disk) === read(drive, "target@dev"),
      );
    const drives = all(snapshot, "domain/devices/disk");
    const others = drives.filter((drive) => !isAttached(drive));
    if (others.length > 0) {
      await this.calls.delete(uuid, name, { metadataOnly: true });
      if (others.length === drives.length) return;
      const targets = others.map((drive) => read(drive, "target@dev"));
      remove(...others, ...all(snapshot, "disks/disk").filter((entry) => targets.includes(read(entry, "@name"))));
      remove(first(snapshot, "parent"), first(snapshot, "inactiveDomain"));
      set(ensure(snapshot, "description"), {}, `${BEING_DELETED} ${read(snapshot, "description")}`);
      await this.calls.redefine(uuid, serialise(snapshot));
    }
    await this.calls.delete(uuid, name, { metadataOnly: false });
  }

  async validateRestore(vm: Domain, name: string): Promise<string | undefined> {
    const { domains, storage, usage } = this.host;
    if (vm.covered.length > 0) return "Its disks are under an external snapshot. Merge that first";
    if ((await domains.checkpoints(vm.uuid)).length > 0)
      return "QEMU can't go back to a snapshot of a disk that has a checkpoint. Delete the VM's checkpoints first";

    const snapshot = await this.read(vm, name);
    const [definition] = definitionsIn(snapshot);
    const [uses, pools] = [await usage.afresh(), await storage.pools(true)];
    // The check for a start, below, passes over an optional drive. A revert may still need its file.
    for (const drive of all(definition, "devices/disk")) {
      const volume = sourceOf(drive, pools);
      if (volume && poolOf(volume) && (await storage.probe(volume)) === "missing")
        return `The snapshot needs ${volume}, which is gone. Put that back`;
    }
    const starts = vm.power !== "stopped";
    const missing = definition && (await (starts ? missingForStart : missingFile)(this.host, vm, definition, pools));
    if (missing) return `It can't go back to that snapshot: ${missing}`;

    const disks = definition ? diskElements(definition).filter((disk) => !first(disk, "readonly")) : [];
    const volumes = disks.flatMap((disk) => sourceOf(disk, pools) ?? []);
    for (const volume of volumes) {
      const copies = (await this.namesIn(volume))?.filter((each) => each === name).length ?? 1;
      if (copies === 0)
        return `${volume} no longer holds the snapshot, as happens when a disk is converted. Put the old file back`;
      if (copies > 1) {
        const remedy = `Stop the VM, and delete the older one with \`qemu-img snapshot -d ${name} FILE\``;
        return `${volume} also holds an older snapshot of that name, and QEMU would go back to that. ${remedy}`;
      }
    }
    const others = uses.usersOf(volumes, [vm.uuid, historyOf(vm.uuid)]);
    return others.length > 0
      ? `That would change a disk that ${others.join(", ")} uses. Detach or delete that first`
      : undefined;
  }

  /** A revert brings back the whole definition. So for that moment, the snapshot is given the record of today. */
  async restore(vm: Domain, name: string): Promise<void> {
    const { usage, storage } = this.host;
    const { uuid } = vm;
    const snapshot = await this.read(vm, name);
    await forgetMemory(this.calls, uuid, snapshot);
    const withRecord = (record = ""): string => {
      for (const definition of definitionsIn(snapshot)) setRecord(definition, record);
      return serialise(snapshot);
    };
    const original = withRecord(splitDescription(read(snapshot, "description")).record);
    // The volumes that were made since are still ours.
    for (const definition of definitionsIn(snapshot)) {
      const made = [...(notesOf(definition).made ?? []), ...(vm.notes.made ?? [])];
      note(definition, { made: [...new Set(made)] });
    }

    await this.calls.redefine(uuid, withRecord(vm.record));
    try {
      await this.calls.revert(uuid, name);
    } finally {
      usage.changed();
      await this.calls.redefine(uuid, original, { current: true });
    }
    // A revert may have made a disk smaller again, which its pool doesn't notice.
    await storage.refreshAll();
  }

  /** libvirt reads only the volumes of its pools for us. */
  private async namesIn(volume: string): Promise<string[] | undefined> {
    return poolOf(volume) ? snapshotsInside(this.host.storage, volume).catch(ignoringRefusal) : undefined;
  }

  private async read({ uuid }: Domain, name: string): Promise<Element> {
    const found = (await this.readAll(uuid)).find((snapshot) => read(snapshot, "name") === name);
    if (!found) throw new SteadyError("refused", `The snapshot "${name}" is gone.`);
    return found;
  }

  private async readAll(uuid: string): Promise<Element[]> {
    return withoutSpares((await this.host.domains.snapshots(uuid)).map(parseXml));
  }
}

/** One of a running VM has its stored definition too. */
function definitionsIn(snapshot: Element): Element[] {
  return [...all(snapshot, "domain"), ...all(snapshot, "inactiveDomain")];
}

function disksAfter({ stored }: Domain, changes: Change[]): Disk[] {
  const edits = changes.filter((change) => change.kind === "disk");
  const staying = stored.disks.filter(({ volume }) => !edits.some(({ from }) => from?.volume === volume));
  return [...staying, ...edits.flatMap(({ to }) => to ?? [])];
}
