import { posix } from "node:path";
import { type Clock, SECOND } from "../../time";
import { sourceOf } from "./devices";
import { type DomainName, type Domains, XmlFlag } from "./rpc/domains";
import { Code, ignoring, ignoringRefusal } from "./rpc/errors";
import { type Pool, pathOfVolume, poolOf, type Storage, type Volume, volumeAt } from "./storage";
import { hasIdInName } from "./volume-names";
import { all, type Element, first, parseXml, read } from "./xml";

/** How long `isAttached` trusts a survey. Otherwise, making many VMs would read every definition once for each. */
const SURVEY_KEEPS = 5 * SECOND;

interface Use {
  /** By path, since two pools may share a folder. */
  path: string;
  /** A domain's UUID, an overlay's path, or `historyOf` a domain. */
  by: string;
  label: string;
  /** Whether a guest writes to it, rather than to an overlay on it. */
  direct?: boolean;
}

/** Stands for a domain's snapshots and checkpoints. */
export function historyOf(uuid: string): string {
  return `history of ${uuid}`;
}

/** Who used which volume at one moment. */
export class Uses {
  constructor(
    private readonly uses: Use[],
    private readonly pools: Pool[],
  ) {}

  /** Names whatever needs these volumes, other than the domains, histories and overlays in `except`. */
  usersOf(volumes: string[], except: string[] = []): string[] {
    const ignored = except.map((each) => pathOfVolume(each, this.pools));
    return labelsOf(this.of(volumes).filter(({ by }) => !ignored.includes(by)));
  }

  /** The same, for volumes that a domain is giving up. If it runs on an overlay of one, it still needs it. */
  usersAfterDetaching(volumes: string[], uuid: string): string[] {
    return labelsOf(this.of(volumes).filter(({ by, direct }) => by !== uuid || !direct));
  }

  usersOfFolder(folder: string): string[] {
    return labelsOf(this.uses.filter(({ path }) => posix.dirname(path) === folder));
  }

  isAttached(volume: string): boolean {
    return this.of([volume]).some(({ direct }) => direct);
  }

  private of(volumes: string[]): Use[] {
    const paths = volumes.map((id) => pathOfVolume(id, this.pools));
    return this.uses.filter(({ path }) => paths.includes(path));
  }
}

function labelsOf(uses: Use[]): string[] {
  return [...new Set(uses.map(({ label }) => label))];
}

/** libvirt deletes a base or a running VM's disk without complaint, so we have to find out first who needs it. */
export class Usage {
  private recent?: { at: number; uses: Promise<Uses> };
  private running: Promise<unknown> = Promise.resolve();
  private next?: Promise<Uses>;
  private reading?: Promise<Uses>;

  constructor(
    private readonly domains: Domains,
    private readonly storage: Storage,
    private readonly clock: Clock,
  ) {}

  /** A survey that begins after this call. All who ask while one is under way share the next. */
  afresh(): Promise<Uses> {
    this.next ??= this.running.then(async () => {
      this.next = undefined;
      // A pool doesn't list an overlay that it didn't make until it is refreshed.
      await this.storage.refreshAll();
      return this.survey();
    });
    this.running = this.next.catch(() => {});
    return this.next;
  }

  /** For previews. It only reads, and waits for no pool, so it misses an overlay that no pool has listed yet. */
  asListed(): Promise<Uses> {
    this.reading ??= this.survey().finally(() => (this.reading = undefined));
    return this.reading;
  }

  /** Call it after attaching or detaching a volume. */
  changed(): void {
    this.recent = undefined;
  }

  async isAttached(volume: string): Promise<boolean> {
    if (!this.recent || this.clock.now() - this.recent.at > SURVEY_KEEPS) {
      const uses = this.byDomains(false).then(async (found) => new Uses(found, await this.storage.pools()));
      uses.catch(() => this.changed());
      this.recent = { at: this.clock.now(), uses };
    }
    return (await this.recent.uses).isAttached(volume);
  }

  private async survey(): Promise<Uses> {
    const [volumes, byDomains] = await Promise.all([this.volumes(), this.byDomains(true)]);
    const pools = await this.storage.pools();
    const uses = [...byOverlays(volumes, pools), ...byDomains];
    return new Uses([...uses, ...underOtherPaths(uses, volumes, pools)], pools);
  }

  private async volumes(): Promise<Volume[]> {
    const found = (await this.storage.listAll()).map((id) => this.storage.find(id).catch(ignoringRefusal));
    return (await Promise.all(found)).flatMap((volume) => volume ?? []);
  }

  private async byDomains(withHistory: boolean): Promise<Use[]> {
    const [domains, pools] = await Promise.all([this.domains.list(), this.storage.pools()]);
    const looks = domains.flatMap((domain) => [
      this.byDefinitions(domain, pools),
      ...(withHistory ? [this.byHistory(domain, pools)] : []),
    ]);
    const found = await Promise.all(looks.map((look) => look.catch(ignoring(Code.noDomain))));
    return found.flatMap((uses) => uses ?? []);
  }

  private async byDefinitions({ name, uuid }: DomainName, pools: Pool[]): Promise<Use[]> {
    const definitions = await Promise.all([XmlFlag.inactive, XmlFlag.live].map((flag) => this.domains.xml(uuid, flag)));
    const label = `VM ${JSON.stringify(name)}`;
    return definitions
      .flatMap((xml) => drivesOf(parseXml(xml)))
      .flatMap((disk) => pathsOf(disk, pools).map((path, depth) => ({ path, by: uuid, label, direct: depth === 0 })));
  }

  /** A revert brings back a snapshot's whole definition, CDs included. A checkpoint lives in the disks that it tracks. */
  private async byHistory({ name, uuid }: DomainName, pools: Pool[]): Promise<Use[]> {
    const [snapshots, checkpoints] = await Promise.all([this.domains.snapshots(uuid), this.domains.checkpoints(uuid)]);
    const usesOf = (kind: string, root: Element, disks: Element[]): Use[] => {
      const label = `${kind} ${JSON.stringify(read(root, "name"))} of VM ${JSON.stringify(name)}`;
      return disks.flatMap((disk) => pathsOf(disk, pools)).map((path) => ({ path, by: historyOf(uuid), label }));
    };
    const bySnapshots = snapshots.map(parseXml).flatMap((root) => {
      const disks = [
        ...all(root, "disks/disk"),
        ...["domain", "inactiveDomain"].flatMap((at) => drivesOf(first(root, at))),
      ];
      return usesOf("snapshot", root, disks);
    });
    const byCheckpoints = checkpoints.map(parseXml).flatMap((root) => {
      const tracked = all(root, "disks/disk").filter((disk) => read(disk, "@checkpoint") === "bitmap");
      const isTracked = (disk: Element): boolean =>
        tracked.some((each) => read(each, "@name") === read(disk, "target@dev"));
      return usesOf("checkpoint", root, all(root, "domain/devices/disk").filter(isTracked));
    });
    return [...bySnapshots, ...byCheckpoints];
  }
}

function byOverlays(volumes: Volume[], pools: Pool[]): Use[] {
  return volumes.flatMap(({ id, backing }) => {
    const label = `volume ${JSON.stringify(id)}`;
    return backing ? [{ path: pathOfVolume(backing.path, pools), by: pathOfVolume(id, pools), label }] : [];
  });
}

/** Through a link or a second mount, a pool's folder has two paths, and libvirt resolves neither. */
function underOtherPaths(uses: Use[], volumes: Volume[], pools: Pool[]): Use[] {
  const byName = new Map<string, Map<string, Volume>>();
  for (const volume of volumes) {
    const name = posix.basename(volume.id);
    byName.set(name, (byName.get(name) ?? new Map<string, Volume>()).set(pathOfVolume(volume.id, pools), volume));
  }
  return uses.flatMap((use) => {
    const namesakes = byName.get(posix.basename(use.path));
    const used = namesakes?.get(use.path);
    // Outside the pools nothing tells a copy from the file itself. A name with an id of ours is one of the two.
    const mayBeAny = !poolOf(volumeAt(use.path, pools)) && hasIdInName(use.path);
    const label = `${use.label} (through ${use.path}, which may be the same file)`;
    return [...(namesakes ?? [])]
      .filter(([path, { changed }]) => path !== use.path && (mayBeAny || (changed && changed === used?.changed)))
      .map(([path]) => ({ ...use, path, label }));
  });
}

/** All that names a file which the domain needs to start. */
function drivesOf(domain: Element | undefined): Element[] {
  return [...all(domain, "devices/disk"), ...all(domain, "sysinfo/entry")];
}

/** A disk's file, and then the files below it, as far as the definition lists them. */
export function pathsOf(disk: Element | undefined, pools: Pool[]): string[] {
  const source = disk && sourceOf(disk, pools);
  return source ? [pathOfVolume(source, pools), ...pathsOf(first(disk, "backingStore"), pools)] : [];
}
