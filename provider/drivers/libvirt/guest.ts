import { formatSize, MIB } from "../../schema/scalars";
import { MINUTE, NotYet, waitUntil } from "../../time";
import type { Reporter } from "../contract";
import type { Attachment } from "../model";
import { findAttachmentElement, insertDisc } from "./attachments";
import { MEMORY } from "./capacity";
import type { Host } from "./host";
import { moduleOf } from "./memory-slots";
import type { RuledVm } from "./platform";
import { XmlFlag } from "./rpc/domains";
import { ignoringRefusal } from "./rpc/errors";
import { type Element, first, parseXml, remove, serialise } from "./xml";

const GUEST_TIMEOUT = MINUTE;

/** Makes live changes to a running domain. Its stored definition is not touched. */
export class Guest {
  constructor(
    private readonly host: Host,
    private readonly vm: RuledVm,
    private readonly reporter: Reporter,
  ) {}

  describe(description: string): Promise<void> {
    return this.host.domains.setLiveDescription(this.vm.uuid, description);
  }

  async plug(device: Element | undefined): Promise<void> {
    if (!device) return;
    // The running domain chooses its own free PCI address.
    if (first(device, "address")?.getAttribute("type") === "pci") remove(first(device, "address"));
    await this.host.domains.plug(this.vm.uuid, serialise(device));
  }

  unplug(path: string, find: (live: Element) => Element | undefined): Promise<void> {
    return this.untilGuest(`the guest to let go of ${path}`, async (live) => {
      const device = find(live);
      if (device) await this.host.domains.unplug(this.vm.uuid, serialise(device)).catch(ignoringRefusal);
      return device && "it still has it";
    });
  }

  /** libvirt refuses a change to anything but the disc, so the drive is taken from the running domain. */
  async changeDisc(to: Attachment): Promise<void> {
    const { domains, storage } = this.host;
    const drive = findAttachmentElement(parseXml(await domains.xml(this.vm.uuid, XmlFlag.live)), to);
    if (!drive) return;
    insertDisc(drive, to, await storage.pools());
    await domains.changeDisc(this.vm.uuid, serialise(drive));
  }

  addVcpus(count: number): Promise<void> {
    return this.host.domains.setVcpus(this.vm.uuid, count);
  }

  /** Up to what is installed, that is the balloon's job. */
  async resizeMemory(bytes: number): Promise<void> {
    const { value, max } = MEMORY.read(parseXml(await this.host.domains.xml(this.vm.uuid, XmlFlag.live)));
    if (bytes > max) return this.plug(moduleOf(bytes - max));
    if (bytes === max && value === max) return;
    await this.host.domains.setBalloon(this.vm.uuid, bytes);
    await this.untilGuest("the guest's memory balloon", async (live) => {
      const now = MEMORY.read(live).value;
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
