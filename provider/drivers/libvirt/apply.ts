import { SteadyError } from "../../errors";
import { refuseIfAny } from "../../schema/problem";
import type { Reporter } from "../contract";
import { type Change, type DiskChange, type GrowChange, type NicChange, pathOf, type SwapChange } from "../model";
import { addDisk, editDisk, editNic } from "./device-settings";
import { diskElements, findDiskElement, findNicElement, setDiskSource, setSeed, sourceOf, targetOf } from "./devices";
import { Guest } from "./guest";
import type { Host } from "./host";
import type { Domain } from "./observe";
import { XmlFlag } from "./rpc/domains";
import { vmSetting, writeSettings } from "./settings";
import type { LibvirtSource } from "./sources";
import { poolOf } from "./storage";
import type { Volumes } from "./volumes";
import { add, type Element, ensure, parseXml, remove, serialise } from "./xml";

type Edit = (domain: Element) => void;

/** One call's changes to one domain: first the volumes, then the stored definition, then the running guest. */
export class Application {
  constructor(
    private readonly host: Host,
    private readonly volumes: Volumes,
    private readonly vm: Domain,
    private readonly reporter: Reporter,
  ) {}

  async run(changes: Change<LibvirtSource>[], when: "now" | "nextStart"): Promise<void> {
    const { domains, usage } = this.host;
    const { uuid } = this.vm;
    const nics = changes.filter((change) => change.kind === "nic");
    const settings = changes.filter((change) => change.kind === "setting");
    const [diskEdits, swapEdits]: [Edit[], Edit[]] = [[], []];
    for (const change of changes) {
      if (change.kind === "disk") diskEdits.push(await this.diskEdit(change));
      if ("swap" in change) swapEdits.push(await this.swapEdit(change));
    }

    // Read at the last moment, and edited in place: a definition made afresh would lose what others put there.
    const domain = parseXml(await domains.xml(uuid, XmlFlag.inactive | XmlFlag.secure));
    const before = serialise(domain);
    this.editNics(domain, nics);
    for (const edit of diskEdits) edit(domain);
    refuseIfAny(writeSettings(domain, settings));
    for (const edit of swapEdits) edit(domain);
    const after = serialise(domain);
    const hasUsersXml = settings.some(({ key }) => vmSetting(key).isXml);
    if (after !== before) await domains.define(after, hasUsersXml);
    if (diskEdits.length + swapEdits.length > 0) usage.changed();

    for (const change of changes) {
      if (change.kind === "setting") await vmSetting(change.key).call?.(domains, uuid, change.to);
      if (when === "now") await this.tellGuest(change, domain);
    }
    // Last, because nothing can undo it.
    for (const change of changes) if (change.kind === "grow") await this.grow(change);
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
    const find = (domain: Element): Element | undefined =>
      diskElements(domain).find((disk) => sourceOf(disk, pools) === volume);
    if (!to) return (domain) => remove(find(domain));
    if (from || this.vm.stored.disks.some((disk) => disk.volume === volume)) {
      return (domain) => {
        const element = find(domain);
        if (element) editDisk(domain, element, to);
      };
    }

    const format = String(to.settings["libvirt.format"] ?? "qcow2");
    const recipe = { format, size: to.size, from: source?.volume };
    const { path } =
      (to.id && (await this.located(volume))) || (await this.volumes.make(volume, recipe, this.reporter));
    return (domain) => {
      if (!find(domain)) addDisk(domain, to, path, volume.endsWith(".raw") ? "raw" : format);
    };
  }

  private async swapEdit(change: SwapChange<LibvirtSource>): Promise<Edit> {
    const { part, previous, disk } = change.swap;
    const fresh = change.kind === "restore" ? undefined : await this.volumes.forSwap(this.vm, change, this.reporter);
    if (part === "seed") return (domain) => setSeed(domain, fresh?.path ?? previous, this.vm.foreignSeed);

    const old = fresh || !previous ? undefined : await this.located(previous);
    if (previous && !fresh && !old) throw new SteadyError("refused", `The old boot disk, ${previous}, is gone.`);
    const volume = fresh ?? (old && { ...old, format: String(disk?.settings["libvirt.format"]) });
    const made = this.vm.stored.disks.find((each) => each.volume?.includes(`.boot${change.swap.generation}.`));
    let free = 0;
    while (this.vm.stored.disks.some(({ bus, slot }) => bus === "virtio" && slot === free)) free++;
    const place = disk ?? made ?? { bus: "virtio", slot: free, size: 0, settings: {} };
    return (domain) => {
      const element = findDiskElement(domain, place);
      if (!volume) remove(element);
      else if (element) setDiskSource(element, volume.path, volume.format);
      else addDisk(domain, place, volume.path, volume.format);
    };
  }

  private async located(volume: string): Promise<{ path: string } | undefined> {
    return poolOf(volume) ? this.host.storage.findRefreshing(volume) : { path: volume };
  }

  private async grow({ disk, to }: GrowChange): Promise<void> {
    const { domains, storage } = this.host;
    const { uuid, running, power } = this.vm;
    const live = power === "saved" ? undefined : running?.disks.find(({ id }) => id === disk.id);
    // A live resize also shrinks a disk without warning, so compare with a size that was read just now.
    const size = (await storage.find(disk.volume ?? ""))?.size;
    if (size === undefined) throw new SteadyError("refused", `The volume ${disk.volume} is gone.`);
    if (Math.max(size, live?.size ?? 0) >= to) return;
    await (live ? domains.resizeDisk(uuid, targetOf(live), to) : storage.grow(disk.volume ?? "", to));
  }

  private async tellGuest(change: Change, stored: Element): Promise<void> {
    const guest = new Guest(this.host, this.vm, this.reporter);
    if (change.kind === "nic" || change.kind === "disk") {
      const device = change.from ?? change.to;
      const find = (domain: Element): Element | undefined =>
        device && ("mac" in device ? findNicElement(domain, device.mac) : findDiskElement(domain, device));
      return change.to ? guest.plug(find(stored)) : guest.unplug(pathOf(change), find);
    }
    if (change.kind === "setting") await vmSetting(change.key).tellGuest?.(guest, change.to);
  }
}
