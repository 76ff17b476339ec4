import { type Clock, SECOND } from "../../time";
import { sourceOf } from "./devices";
import { type Domains, XmlFlag } from "./rpc/domains";
import { Code, ignoring, ignoringRefusal } from "./rpc/errors";
import { type Storage, volumeAt } from "./storage";
import { all, type Element, first, parseXml } from "./xml";

/** How long a survey is cached. Without the cache, deleting many VMs would read every definition once for each. */
const SURVEY_KEEPS = 5 * SECOND;

interface Use {
  volume: string;
  /** A domain's UUID, or an overlay's "pool/name". */
  by: string;
  label: string;
  /** Whether a guest writes to it, rather than to an overlay on it. */
  direct?: boolean;
}

/** Who uses which volume. libvirt deletes a base or a running VM's disk without complaint, so we have to ask first. */
export class Usage {
  private survey?: { at: number; uses: Promise<Use[]> };

  constructor(
    private readonly domains: Domains,
    private readonly storage: Storage,
    private readonly clock: Clock,
  ) {}

  /** Call it after giving any volume a new user. */
  changed(): void {
    this.survey = undefined;
  }

  /** Names the domains and overlays that need the volume, other than those in `except`. */
  async usersOf(volume: string, except: string[] = []): Promise<string[]> {
    const users = async (): Promise<string[]> => {
      const found = (await this.uses()).filter((use) => use.volume === volume && !except.includes(use.by));
      return [...new Set(found.map(({ label }) => label))];
    };
    const reused = this.survey !== undefined;
    const found = await users();
    if (found.length === 0 || !reused) return found;
    this.changed();
    return users();
  }

  async isAttached(volume: string): Promise<boolean> {
    return (await this.uses()).some((use) => use.volume === volume && use.direct);
  }

  private uses(): Promise<Use[]> {
    if (!this.survey || this.clock.now() - this.survey.at > SURVEY_KEEPS) {
      this.survey = { at: this.clock.now(), uses: this.takeSurvey() };
      this.survey.uses.catch(() => this.changed());
    }
    return this.survey.uses;
  }

  private async takeSurvey(): Promise<Use[]> {
    const [domains, volumes] = await Promise.all([this.domains.list(), this.storage.listAll()]);
    const pools = await this.storage.pools();
    const chainOf = (disk: Element | undefined): string[] =>
      disk ? [sourceOf(disk, pools) ?? "", ...chainOf(first(disk, "backingStore"))] : [];

    const byDomains = domains.flatMap(({ name, uuid }) =>
      [XmlFlag.inactive, XmlFlag.live].map(async (flag): Promise<Use[]> => {
        const xml = await this.domains.xml(uuid, flag).catch(ignoring(Code.noDomain));
        const chains = xml ? all(parseXml(xml), "devices/disk").map(chainOf) : [];
        const label = `VM ${JSON.stringify(name)}`;
        return chains.flatMap((chain) =>
          chain.map((volume, depth) => ({ volume, by: uuid, label, direct: depth === 0 })),
        );
      }),
    );
    const byOverlays = volumes.map(async (id): Promise<Use[]> => {
      const backing = (await this.storage.find(id).catch(ignoringRefusal))?.backing;
      return backing ? [{ volume: volumeAt(backing, pools), by: id, label: `volume ${JSON.stringify(id)}` }] : [];
    });
    return (await Promise.all([...byDomains, ...byOverlays])).flat();
  }
}
