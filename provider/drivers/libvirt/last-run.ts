import type { VmRef } from "../model";
import { type Domains, XmlFlag } from "./rpc/domains";
import { ignoringRefusal } from "./rpc/errors";

/** How domains were running when we asked them to shut down. libvirt forgets that at the stop. */
export class LastRuns {
  private readonly definitions = new Map<string, string>();

  constructor(private readonly domains: Domains) {}

  async note({ uuid }: VmRef): Promise<void> {
    const xml = await this.domains.xml(uuid, XmlFlag.secure | XmlFlag.migratable).catch(ignoringRefusal);
    if (xml) this.definitions.set(uuid, xml);
  }

  /** A domain that is made under the UUID of a persistent one runs in its place, and leaves its definition alone. */
  async start({ uuid }: VmRef): Promise<boolean> {
    const xml = this.definitions.get(uuid);
    if (xml) await this.domains.startFrom(xml);
    return xml !== undefined;
  }
}
