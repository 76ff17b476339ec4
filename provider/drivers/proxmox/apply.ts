import { SteadyError } from "../../errors";
import { GIB, KIB, MIB } from "../../schema/scalars";
import type { Reporter } from "../contract";
import {
  type Change,
  type Disk,
  diskAddress,
  type DiskChange,
  type GrowChange,
  isAttachmentChange,
  type Settings,
  type SwapChange,
} from "../model";
import { settingsIn } from "../setting-table";
import { printAttachment } from "./attachments";
import type { Cluster } from "./cluster";
import { type Config, DRIVE_KEY, isBase, isOn, keyOf, ownerOf, storageOf, volumeIn } from "./config";
import { deliver, reimage, stagingSlotFor } from "./delivery";
import { bootKeys, newDiskId, printBoot, printDisk, printNic, readDisks } from "./devices";
import { Editor } from "./editor";
import { HOTPLUG_FAILED, refusal, says } from "./failures";
import { FIREWALL, Firewall } from "./firewall";
import { firmwareEdits } from "./firmware";
import { HA, HaEntry } from "./ha-settings";
import { migrate } from "./migrate";
import { type ProxmoxVm, readConfigs } from "./observe";
import { EMPTY_CD, reseed, restoreSeed, writeDrive } from "./seeds";
import { liftsProtection, writeSettings } from "./settings";
import { formatForCopy, type ProxmoxSource } from "./sources";
import { restoreBootDisk } from "./undone-disks";

export async function apply(
  cluster: Cluster,
  vm: ProxmoxVm,
  changes: Change<ProxmoxSource>[],
  when: "now" | "nextStart",
  reporter: Reporter,
): Promise<void> {
  const editor = await Editor.open(cluster, vm, reporter);
  if (editor.digest !== vm.digest) throw new SteadyError("busy", "Its configuration keeps changing.");
  await new Application(editor, vm, changes).run(when);
}

class Application {
  private readonly settings: Settings;
  private readonly diskChanges: DiskChange<ProxmoxSource>[];

  constructor(
    private readonly editor: Editor,
    private readonly vm: ProxmoxVm,
    private readonly changes: Change<ProxmoxSource>[],
  ) {
    this.settings = settingsIn(changes);
    this.diskChanges = changes.filter((change) => change.kind === "disk");
  }

  async run(when: "now" | "nextStart"): Promise<void> {
    const { editor, settings, changes } = this;
    const ha = new HaEntry(editor.cluster, this.vm.vmId);
    // HA refuses a move to a node that it doesn't allow yet.
    if (settings.node && this.vm.ha && `${HA}nodes` in settings) await ha.setNodes([]);
    // What ties the VM to its node has to go first.
    if (settings.node) await this.detachFromNode();
    if (settings.node) await this.changeNode(String(settings.node));
    if ("proxmox.pool" in settings) await this.changePool(settings["proxmox.pool"]?.toString());
    for (const change of this.diskChanges) await this.changeStorage(change);
    // Protection blocks a removal even in the write that lifts it.
    if (liftsProtection(settings)) await editor.write({ protection: undefined });
    await this.changeDrives();
    await this.write(await this.edits(), when);
    if (settings.name) editor.cluster.forget(editor.vm.node);

    for (const change of changes) {
      if ("swap" in change) await this.swap(change);
      if (change.kind === "grow") await this.grow(change);
    }
    await this.makeTemplate();

    const touches = (prefix: string): boolean => Object.keys(settings).some((key) => key.startsWith(prefix));
    if (touches(FIREWALL)) await new Firewall(editor.cluster.api, editor.vm).write(settings);
    if (touches(HA)) await ha.write(settings, this.vm.running !== undefined);
  }

  private async detachFromNode(): Promise<void> {
    for (const { kind, place } of this.changes.filter(isAttachmentChange).flatMap(({ from }) => from ?? []))
      await writeDrive(this.editor, place, kind === "cdrom" ? EMPTY_CD : undefined);
  }

  /** Each has a write of its own, since Proxmox adds it to the boot order. */
  private async changeDrives(): Promise<void> {
    const { editor } = this;
    for (const { from, to } of this.changes.filter(isAttachmentChange)) {
      if (to?.kind === "cdrom") await writeDrive(editor, to.place, printAttachment(to));
      else if (from?.kind === "cdrom") await editor.write({ [from.place]: undefined });
    }
  }

  /** If a hot-plug fails, the call fails, but the change stays staged for the next start. */
  private async write(edits: Config, when: "now" | "nextStart"): Promise<void> {
    try {
      await this.editor.write(edits);
    } catch (error) {
      if (!says(error, HOTPLUG_FAILED)) throw error;
      const remedy = "To make this change with a restart, leave that kind of device out of proxmox.hotplug";
      if (when === "now") throw refusal(`${error.message} ${remedy}.`);
      await this.editor.reload();
    }
  }

  private async grow({ disk, to }: GrowChange): Promise<void> {
    const { editor } = this;
    const key = diskAddress(disk);
    const params = { disk: key, size: `${Math.ceil(to / KIB)}K`, digest: editor.digest };
    await editor.task("PUT", "/resize", params, "the disk to grow");
    // A resize leaves the old `size=` in a staged drive, and a second resize doesn't correct it.
    const listed = readDisks(editor.stored, editor.vm).find((each) => diskAddress(each) === key);
    if (listed && listed.size < to) await editor.refreshSize(key);
  }

  private swap(change: SwapChange<ProxmoxSource>): Promise<void> {
    const { editor } = this;
    if (change.kind === "reimage") return reimage(editor, change);
    if (change.kind === "reseed") return reseed(editor, change);
    return change.swap.part === "boot" ? restoreBootDisk(editor, change) : restoreSeed(editor, change.swap);
  }

  /** A disk's storage may not be on both nodes, so local disks go straight to where they are wanted. */
  private changeNode(node: string): Promise<void> {
    const pairs = this.diskChanges.flatMap(({ from, to }) => {
      const [old, wanted] = [from?.settings.storage, to?.settings.storage];
      return old && wanted && old !== wanted ? [[old, `${String(old)}:${String(wanted)}`] as const] : [];
    });
    return migrate(this.editor, this.vm, { node, storage: [...new Map(pairs).values()].join() || undefined });
  }

  private async changePool(pool: string | undefined): Promise<void> {
    const { cluster } = this.editor;
    const change = pool
      ? { poolid: pool, "allow-move": true }
      : { poolid: String(this.vm.stored.settings["proxmox.pool"]), delete: true };
    await cluster.api.write("PUT", "/pools", { ...change, vms: this.vm.vmId }).finally(() => cluster.forget());
  }

  private async changeStorage({ from, to }: DiskChange): Promise<void> {
    const { editor } = this;
    if (!from || !to || storageOf(volumeIn(editor.current, diskAddress(from))) === to.settings.storage) return;
    // A staged drive would go on naming the old volume. Its options are written again after the move.
    await editor.write({ [diskAddress(from)]: editor.current[diskAddress(from)] });
    const storage = String(to.settings.storage);
    const [was, wanted] = [from, to].map(({ settings }) => settings["proxmox.format"]?.toString());
    const format = wanted === was ? await formatForCopy(editor.cluster, editor.vm.node, from.volume, storage) : wanted;
    const params = { disk: diskAddress(from), storage, format, delete: true, digest: editor.digest };
    await editor.task("POST", "/move_disk", params, "the disk to move");
  }

  /** The changes that one write to the config can make. */
  private async edits(): Promise<Config> {
    const { editor, changes, diskChanges } = this;
    const edits: Config = {};
    const nics = changes.filter((change) => change.kind === "nic");
    for (const { from } of nics) if (from) edits[`net${from.slot}`] = undefined;
    for (const { to } of nics) if (to) edits[`net${to.slot}`] = printNic(to, editor.current[`net${to.slot}`]);

    const hostDevices = changes.filter(isAttachmentChange).filter(({ kind }) => kind !== "cdrom");
    for (const { from } of hostDevices) if (from) edits[from.place] = undefined;
    for (const { to } of hostDevices) if (to) edits[to.place] = printAttachment(to);

    for (const { from } of diskChanges) if (from) edits[diskAddress(from)] = undefined;
    for (const change of diskChanges) {
      const { from, to } = change;
      if (from && to) {
        // In another slot it has another name in the guest anyway, so it can take its id as a serial number.
        const disk = diskAddress(from) === diskAddress(to) ? to : { ...to, home: undefined };
        edits[diskAddress(to)] = printDisk(disk, volumeIn(editor.stored, diskAddress(from)) ?? to.volume ?? "");
      } else if (to) Object.assign(edits, await this.attachment(change, to));
    }

    Object.assign(
      edits,
      this.bootOrderFollowing(edits),
      await firmwareEdits(editor, this.settings, () => this.firmwareStorage()),
    );
    return { ...edits, ...writeSettings(this.settings, { ...editor.stored, ...edits }) };
  }

  /** Proxmox drops a disk from the order when it changes slot, and never adds one. */
  private bootOrderFollowing(edits: Config): Config {
    const before = bootKeys(this.editor.stored);
    const moves = new Map(
      this.diskChanges.flatMap(({ from, to }) => (from && to ? [[diskAddress(from), diskAddress(to)]] : [])),
    );
    const added = this.diskChanges.flatMap(({ key, from, to }) =>
      key === "boot" && to && !from ? diskAddress(to) : [],
    );
    const after = [...new Set([...added, ...before.map((key) => moves.get(key) ?? key)])];
    if (after.join() === before.join()) return {};
    return { boot: printBoot(after.filter((key) => (key in edits ? edits[key] : true))) };
  }

  private async attachment({ key: name, source }: DiskChange<ProxmoxSource>, disk: Disk): Promise<Config> {
    const { editor } = this;
    const { cluster, vm, current, stored } = editor;
    const { id, volume, settings } = disk;
    const key = diskAddress(disk);
    if (settings.device) return { [key]: printDisk(disk, String(settings.device)) };
    const holder = volume && keyOf(stored, volume, DRIVE_KEY);
    const detached = keyOf(current, volume, /^(unused|ide|sata|scsi|virtio)\d+$/) ?? ownerOf(volume) !== vm.vmId;
    if (volume && !holder && detached) return { [key]: printDisk(disk, volume) };

    const fresh = { ...disk, id: id ?? newDiskId(name), volume: undefined, home: undefined };
    const storage = String(settings.storage ?? (await cluster.defaultStorage(vm.node)));
    const format = settings["proxmox.format"]?.toString();
    const allocate = (what: string, as: string | undefined): Config => ({
      [key]: printDisk(fresh, `${storage}:${what}${as ? `,format=${as}` : ""}`),
    });
    if (!source) return allocate(String(Math.ceil(disk.size / MIB) / (GIB / MIB)), format);

    if (source.node !== vm.node) {
      return {
        [key]: printDisk(
          fresh,
          await deliver(editor, stagingSlotFor(disk), source, { storage, format, clone: "full" }),
        ),
      };
    }
    const original = readDisks((await readConfigs(cluster, source)).current, source)[0]?.volume;
    return allocate(`0,import-from=${original}`, format ?? (await formatForCopy(cluster, vm.node, original, storage)));
  }

  private async firmwareStorage(): Promise<string> {
    const { cluster, vm } = this.editor;
    const disks = [...this.vm.stored.disks, ...this.diskChanges.flatMap(({ to }) => to ?? [])];
    return String(
      disks.find(({ settings }) => settings.storage)?.settings.storage ?? (await cluster.defaultStorage(vm.node)),
    );
  }

  /** A disk that is imported into a template is not made a base volume, and linked clones need that. */
  private async makeTemplate(): Promise<void> {
    const { editor, settings } = this;
    if (settings.template) {
      await editor.task("POST", "/template", {}, "the template");
      editor.cluster.forget(editor.vm.node);
    }
    for (const { to, source } of isOn(editor.current.template) ? this.diskChanges : []) {
      if (!to || !source || isBase(volumeIn(editor.current, diskAddress(to)))) continue;
      await editor.task("POST", "/template", { disk: diskAddress(to) }, "the template");
    }
  }
}
