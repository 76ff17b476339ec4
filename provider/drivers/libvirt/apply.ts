import { SteadyError } from "../../errors";
import { formatSize, MIB } from "../../schema/scalars";
import { MINUTE, NotYet, SECOND, waitUntil } from "../../time";
import type { Reporter } from "../contract";
import {
  type Change,
  type Disk,
  type DiskChange,
  type GrowChange,
  type NicChange,
  pathOf,
  type SwapChange,
} from "../model";
import {
  addDisk,
  diskElements,
  editDisk,
  editNic,
  findDiskElement,
  findNicElement,
  setDiskSource,
  setSeed,
  sourceOf,
  targetOf,
} from "./devices";
import type { Host } from "./host";
import type { Domain } from "./observe";
import { Affect, XmlFlag } from "./rpc/domains";
import { ignoringRefusal } from "./rpc/errors";
import { memoryOf, writeSetting } from "./settings";
import type { LibvirtSource } from "./sources";
import { poolOf } from "./storage";
import type { Volumes } from "./volumes";
import { add, type Element, ensure, first, parseXml, remove, serialise } from "./xml";

type Edit = (domain: Element) => void;

const GUEST_TIMEOUT = MINUTE;

/** One call's changes to one domain: first the volumes, then the stored definition, then the running guest. */
export class Application {
  constructor(
    private readonly host: Host,
    private readonly volumes: Volumes,
    private readonly vm: Domain,
    private readonly reporter: Reporter,
  ) {}

  async run(changes: Change[], when: "now" | "nextStart"): Promise<void> {
    const { domains, usage } = this.host;
    const { uuid } = this.vm;
    const edits: Edit[] = [];
    for (const change of changes) edits.push(await this.editFor(change));

    // Read at the last moment, and edited in place: a definition made afresh would lose what others put there.
    const domain = parseXml(await domains.xml(uuid, XmlFlag.inactive | XmlFlag.secure));
    const before = serialise(domain);
    for (const edit of edits) edit(domain);
    const after = serialise(domain);
    if (after !== before)
      await domains.define(
        after,
        changes.some((change) => pathOf(change) === "libvirt.devices"),
      );
    if (changes.some(({ kind }) => kind !== "setting" && kind !== "nic")) usage.changed();

    for (const change of changes) {
      if (change.kind === "setting" && change.key === "autostart") await domains.setAutostart(uuid, Boolean(change.to));
      else if (change.kind === "setting" && change.key === "name") await domains.rename(uuid, String(change.to));
      else if (when === "now") await this.tellGuest(change, domain);
    }
    // Last, because nothing can undo it.
    for (const change of changes) if (change.kind === "grow") await this.grow(change);
  }

  private async editFor(change: Change): Promise<Edit> {
    switch (change.kind) {
      case "setting":
        return (domain) => writeSetting(domain, change.key, change.to);
      case "nic":
        return (domain) => this.editNic(domain, change);
      case "disk":
        return this.diskEdit(change);
      case "grow":
        return () => {};
      default:
        return this.swapEdit(change);
    }
  }

  private editNic(domain: Element, { from, to }: NicChange): void {
    const element = findNicElement(domain, from?.mac) ?? findNicElement(domain, to?.mac);
    if (to) editNic(element ?? add(ensure(domain, "devices"), "interface"), to, element && from, this.host.isSession);
    else remove(element);
  }

  private async diskEdit({ from, to, source }: DiskChange): Promise<Edit> {
    const pools = await this.host.storage.pools();
    const { volume = "" } = (from ?? to) as Disk;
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
    const recipe = { format, size: to.size, from: (source as LibvirtSource | undefined)?.volume };
    const { path } =
      (to.id && (await this.located(volume))) || (await this.volumes.make(volume, recipe, this.reporter));
    return (domain) => {
      if (!find(domain)) addDisk(domain, to, path, volume.endsWith(".raw") ? "raw" : format);
    };
  }

  private async swapEdit(change: SwapChange): Promise<Edit> {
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
    const { domains } = this.host;
    const { uuid } = this.vm;
    if (change.kind === "nic" || change.kind === "disk") {
      const find = (domain: Element): Element | undefined =>
        change.kind === "nic"
          ? findNicElement(domain, (change.from ?? change.to)?.mac)
          : findDiskElement(domain, (change.from ?? change.to) as Disk);
      return change.to ? this.plug(find(stored)) : this.unplug(pathOf(change), find);
    }
    if (change.kind !== "setting") return;
    if (change.key === "description") await domains.setLiveDescription(uuid, String(change.to ?? ""));
    if (change.key === "cores") await this.addVcpus(Number(change.to));
    if (change.key === "memory") await this.balloon(Number(change.to));
  }

  private async plug(device: Element | undefined): Promise<void> {
    if (!device) return;
    // The running domain chooses its own free PCI address.
    if (first(device, "address")?.getAttribute("type") === "pci") remove(first(device, "address"));
    await this.host.domains.plug(this.vm.uuid, serialise(device));
  }

  private unplug(path: string, find: (live: Element) => Element | undefined): Promise<void> {
    return this.untilGuest(`the guest to let go of ${path}`, async (live) => {
      const device = find(live);
      if (device) await this.host.domains.unplug(this.vm.uuid, serialise(device)).catch(ignoringRefusal);
      return device && "it still has it";
    });
  }

  /** A new vCPU arrives offline. Most guests bring it up themselves, and the agent does it for the rest. */
  private async addVcpus(count: number): Promise<void> {
    const { domains, client } = this.host;
    await domains.setVcpus(this.vm.uuid, count, Affect.live);
    if (!this.vm.plugs.agent) return;
    const online = (): Promise<true | NotYet> =>
      domains.setVcpus(this.vm.uuid, count, Affect.guest).then(
        () => true,
        () => new NotYet("its agent refuses"),
      );
    await waitUntil({ clock: client.clock, what: "the guest's new vCPUs", timeout: 10 * SECOND }, online).catch(() =>
      this.reporter.warn("the new vCPUs are plugged in, but the guest has to bring them online itself."),
    );
  }

  private async balloon(bytes: number): Promise<void> {
    await this.host.domains.setBalloon(this.vm.uuid, bytes);
    await this.untilGuest("the guest's memory balloon", async (live) => {
      const now = memoryOf(live, "currentMemory") ?? 0;
      return Math.abs(now - bytes) < MIB ? undefined : `it has ${formatSize(now)}`;
    });
  }

  private async untilGuest(what: string, lacking: (live: Element) => Promise<string | undefined>): Promise<void> {
    const wait = { clock: this.host.client.clock, what, timeout: GUEST_TIMEOUT, progress: this.reporter.progress };
    await waitUntil(wait, async () => {
      const seen = await lacking(parseXml(await this.host.domains.xml(this.vm.uuid, XmlFlag.live)));
      return seen ? new NotYet(seen) : true;
    });
  }
}
