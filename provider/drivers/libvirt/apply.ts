import { isDeepStrictEqual } from "node:util";
import { SteadyError } from "../../errors";
import { refuseIfAny } from "../../schema/problem";
import type { Reporter } from "../contract";
import {
  type Change,
  type DiskChange,
  type GrowChange,
  isAttachmentChange,
  type NicChange,
  pathOf,
  type SwapChange,
} from "../model";
import { editAttachment } from "./attachments";
import { addDisk, addHostDisk, editDisk, editNic } from "./device-settings";
import { diskElements, findDiskElement, findNicElement, setDiskSource, setSeed, sourceOf, targetOf } from "./devices";
import { Guest } from "./guest";
import type { Host } from "./host";
import { note, notesOf } from "./metadata";
import type { Domain } from "./observe";
import { passwordsIn } from "./passwords";
import { redefine } from "./redefine";
import { type Reservation, reservationOf } from "./reservations";
import { vmSetting, writeSettings } from "./settings";
import { topOf } from "./snapshots";
import type { LibvirtSource } from "./sources";
import { poolOf } from "./storage";
import { newSideOf } from "./swaps";
import { validateTemplate } from "./validate";
import type { Volumes } from "./volumes";
import { add, all, childrenOf, type Element, ensure, remove } from "./xml";

type Edit = (domain: Element) => void;

interface DiskFile {
  path: string;
  format: string;
}

/** One call's changes to one domain: first the volumes, then the stored definition, then the running guest. */
export class Application {
  constructor(
    private readonly host: Host,
    private readonly volumes: Volumes,
    private readonly vm: Domain,
    private readonly reporter: Reporter,
  ) {}

  async run(changes: Change<LibvirtSource>[], when: "now" | "nextStart"): Promise<void> {
    const { domains, usage, passwords } = this.host;
    const { uuid } = this.vm;
    // A preview refreshes no pool, so it may have missed an overlay.
    refuseIfAny(await validateTemplate(this.vm, changes, () => usage.afresh()));
    const nics = changes.filter((change) => change.kind === "nic");
    const settings = changes.filter((change) => change.kind === "setting");
    const [diskEdits, swapEdits]: [Edit[], Edit[]] = [[], []];
    for (const change of changes) {
      if (change.kind === "disk") diskEdits.push(await this.diskEdit(change));
      if ("swap" in change) swapEdits.push(await this.swapEdit(change));
    }

    const pools = await this.host.storage.pools();
    const reserved = await this.releaseAddresses(nics);

    const editAll: Edit = (domain) => {
      this.editNics(domain, nics);
      if (reserved) note(domain, { reserved: reserved.length > 0 ? reserved : undefined });
      for (const change of changes.filter(isAttachmentChange)) editAttachment(domain, change, pools);
      for (const edit of diskEdits) edit(domain);
      for (const password of all(domain, "devices").flatMap(childrenOf).flatMap(passwordsIn)) passwords.add(password);
      refuseIfAny(writeSettings(domain, settings, passwords));
      for (const edit of swapEdits) edit(domain);
    };
    const hasUsersXml = settings.some(({ key }) => vmSetting(key).isXml);
    const domain = await redefine(this.host, uuid, editAll, { validate: hasUsersXml });
    if (diskEdits.length + swapEdits.length > 0) usage.changed();
    for (const reservation of nics.flatMap(({ to }) => reservationOf(to)))
      await this.host.reservations.add(reservation);

    for (const change of changes) {
      if (change.kind === "setting") await vmSetting(change.key).call?.(domains, uuid, change.to);
      if (when === "now") await this.tellGuest(change, domain);
    }
    // Last, because nothing can undo it.
    for (const change of changes) if (change.kind === "grow") await this.grow(change);
  }

  /** Removes the reservations that the NICs give up. It gives the list to note, if that changes. */
  private async releaseAddresses(changes: NicChange[]): Promise<Reservation[] | undefined> {
    const noted = this.vm.notes.reserved ?? [];
    const edited = changes.flatMap(({ from, to }) => [from?.mac, to?.mac]);
    // One that someone else made stays theirs until the program gives another address.
    const wanted = changes.flatMap(({ from, to }) =>
      isDeepStrictEqual(reservationOf(from), reservationOf(to)) && !noted.some(({ mac }) => mac === to?.mac)
        ? []
        : reservationOf(to),
    );
    const after = [...noted.filter(({ mac }) => !edited.includes(mac)), ...wanted];
    const leaving = noted.filter((each) => !after.some((other) => isDeepStrictEqual(each, other)));
    for (const reservation of leaving) await this.host.reservations.remove(reservation);
    return isDeepStrictEqual(noted, after) ? undefined : after;
  }

  /** A MAC may pass from one NIC to another, so all are found before any is edited. */
  private editNics(domain: Element, changes: NicChange[]): void {
    const edited = changes.map(({ from }) => from && findNicElement(domain, from.mac));
    const alreadyDone = changes.map(({ to }) => to && findNicElement(domain, to.mac));
    for (const [index, { from, to }] of changes.entries()) {
      const element = edited[index] ?? (edited.includes(alreadyDone[index]) ? undefined : alreadyDone[index]);
      if (to) editNic(element ?? add(ensure(domain, "devices"), "interface"), to, element && from, this.host.isSession);
      else remove(element);
    }
  }

  private async diskEdit({ from, to, source }: DiskChange<LibvirtSource>): Promise<Edit> {
    const pools = await this.host.storage.pools();
    const volume = (from ?? to)?.volume ?? "";
    const files = [volume, topOf(this.vm.covered, volume), this.vm.notes.overlays?.[volume]];
    const find = (domain: Element): Element | undefined =>
      diskElements(domain).find((disk) => files.includes(sourceOf(disk, pools) ?? ""));
    if (!to) {
      return (domain) => {
        remove(find(domain));
        this.noteOverlay(domain, volume);
      };
    }
    if (from || this.vm.stored.disks.some((disk) => disk.volume === volume)) {
      return (domain) => {
        const element = find(domain);
        if (element) editDisk(domain, element, to);
      };
    }

    if (to.settings.device) {
      return (domain) => {
        if (!findDiskElement(domain, to)) addHostDisk(domain, to);
      };
    }

    const format = volume.endsWith(".raw") ? "raw" : String(to.settings["libvirt.format"] ?? "qcow2");
    const recipe = { format, size: to.size, from: source?.volume };
    const file =
      (to.id && (await this.detachedFile(volume, format))) || (await this.volumes.make(volume, recipe, this.reporter));
    return (domain) => {
      if (!find(domain)) addDisk(domain, to, file.path, file.format);
    };
  }

  private async swapEdit(change: SwapChange<LibvirtSource>): Promise<Edit> {
    const { part, previous, disk } = change.swap;
    const fresh = change.kind === "restore" ? undefined : await this.volumes.forSwap(this.vm, change, this.reporter);
    if (part === "seed") return (domain) => setSeed(domain, fresh?.path ?? previous, this.vm.foreignSeed);

    const format = String(disk?.settings["libvirt.format"]);
    const file = fresh ?? (previous ? await this.detachedFile(previous, format) : undefined);
    if (previous && !file) throw new SteadyError("refused", `The old boot disk, ${previous}, is gone.`);
    const { disks } = this.vm.stored;
    const attached = newSideOf(this.vm, change.swap, await this.host.storage.pools());
    let free = 0;
    while (disks.some(({ bus, slot }) => bus === "virtio" && slot === free)) free++;
    const unused = { bus: "virtio", slot: free, size: 0, settings: {} };
    const place = disk ?? disks.find(({ volume }) => volume === attached) ?? unused;
    return (domain) => {
      const element = findDiskElement(domain, place);
      if (!file) remove(element);
      else if (element) setDiskSource(element, file.path, file.format);
      else addDisk(domain, place, file.path, file.format);
      if (fresh && previous) this.noteOverlay(domain, previous);
    };
  }

  /** A disk under an external snapshot has its newest data in the overlay, so that is what a rollback has to attach. */
  private noteOverlay(domain: Element, volume: string): void {
    if (!this.vm.stored.disks.some((disk) => disk.volume === volume)) return;
    const { [volume]: stale, ...others } = notesOf(domain).overlays ?? {};
    const top = topOf(this.vm.covered, volume);
    if (top !== volume) note(domain, { overlays: { ...others, [volume]: top } });
    else if (stale) note(domain, { overlays: others });
  }

  /** The file by which a volume is attached again. */
  private async detachedFile(volume: string, format: string): Promise<DiskFile | undefined> {
    const { covered, notes, stored } = this.vm;
    const isAttached = stored.disks.some((disk) => disk.volume === volume);
    const top = isAttached ? topOf(covered, volume) : (notes.overlays?.[volume] ?? volume);
    for (const id of new Set([top, volume])) {
      const path = poolOf(id) ? (await this.host.storage.findRefreshing(id))?.path : id;
      if (path) return { path, format: id === volume ? format : "qcow2" };
    }
    return undefined;
  }

  private async grow({ disk, to }: GrowChange): Promise<void> {
    const { domains, storage } = this.host;
    const { uuid, running, power } = this.vm;
    const live = power === "saved" ? undefined : running?.disks.find(({ id }) => id === disk.id);
    // A live resize also shrinks a disk without warning, so compare with a size that was read just now.
    const top = topOf(this.vm.covered, disk.volume);
    const size = (await storage.findRefreshing(top))?.size;
    if (size === undefined) throw new SteadyError("refused", `The volume ${top} is gone.`);
    if (Math.max(size, live?.size ?? 0) >= to) return;
    await (live ? domains.resizeDisk(uuid, targetOf(live), to) : storage.grow(top, to));
  }

  private async tellGuest(change: Change, stored: Element): Promise<void> {
    const guest = new Guest(this.host, this.vm, this.reporter);
    if (change.kind === "nic" || change.kind === "disk") {
      const device = change.from ?? change.to;
      const find = (domain: Element): Element | undefined =>
        device && ("mac" in device ? findNicElement(domain, device.mac) : findDiskElement(domain, device));
      return change.to ? guest.plug(find(stored)) : guest.unplug(pathOf(change), find);
    }
    if (change.kind === "cdrom" && change.to) return guest.changeDisc(change.to);
    if (change.kind === "setting") await vmSetting(change.key).tellGuest?.(guest, change.to);
  }
}
