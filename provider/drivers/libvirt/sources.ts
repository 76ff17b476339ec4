import { SteadyError } from "../../errors";
import type { SourceQuery } from "../contract";
import { type CloneMode, type Disk, nameOf, type Source } from "../model";
import type { Host } from "./host";
import { type Domain, observe } from "./observe";
import { topOf } from "./snapshots";
import { poolOf, type Volume, volumeAt } from "./storage";

export interface LibvirtSource extends Source {
  /** Its boot disk. */
  volume: Volume;
  /** If it is a VM. */
  domain?: Domain;
  /** Whether it is a DiskImport, which no VM of ours ever attaches. */
  imported?: boolean;
}

export async function findDomains(host: Host, nameOrId: string): Promise<Domain[]> {
  const isUuid = /^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/i.test(nameOrId);
  const uuid = (await host.domains.named(nameOrId))?.uuid ?? (isUuid ? nameOrId.toLowerCase() : undefined);
  const domain = uuid && (await observe(host, uuid));
  return domain ? [domain] : [];
}

export async function resolveSource(host: Host, query: SourceQuery): Promise<LibvirtSource> {
  const name = "name" in query ? query.name : "image" in query ? query.image.id : query.vm.uuid;
  const [domain] = "image" in query ? [] : await findDomains(host, name);
  if (domain) {
    const volume = await volumeToCopy(host, domain, domain.stored.disks[0]);
    return { id: domain.uuid, name: nameOf(domain), size: volume.size, volume, domain };
  }

  const pools = (await host.storage.pools()).filter(({ active }) => active);
  const ids = name.includes("/") ? [volumeAt(name, pools)] : pools.map((pool) => `${pool.name}/${name}`);
  const lookUp = async (find: (id: string) => Promise<Volume | undefined>): Promise<Volume[]> =>
    (await Promise.all(ids.filter((id) => pools.some((pool) => pool.name === poolOf(id))).map(find))).filter(
      (each) => each !== undefined,
    );
  const listed = await lookUp((id) => host.storage.find(id));
  const [volume, ...others] = listed.length > 0 ? listed : await lookUp((id) => host.storage.findRefreshing(id));
  if (volume && others.length === 0)
    return { id: volume.id, name: volume.id, size: volume.size, volume, imported: "image" in query };

  const offer = volume
    ? listed.map(({ id }) => id)
    : (await host.storage.listAll()).filter((id) => !/\.(iso|boot\d+\.\w+)$/.test(id));
  const problem = volume ? "is in several pools. Name one of" : "is neither a VM nor a volume. The volumes are";
  throw new SteadyError("refused", `${JSON.stringify(name)} ${problem}: ${offer.slice(0, 20).join(", ") || "none"}.`);
}

/** The file that holds all of a VM's disk, which under an external snapshot is the overlay. */
export async function volumeToCopy(host: Host, vm: Domain, disk: Disk | undefined): Promise<Volume> {
  const id = topOf(vm.covered, disk?.volume);
  const volume = poolOf(id) ? await host.storage.findRefreshing(id) : undefined;
  // A definition knows its disk's format. A pool only guesses it from content that the guest wrote.
  if (volume) return { ...volume, format: id === disk?.volume ? String(disk.settings["libvirt.format"]) : "qcow2" };
  throw new SteadyError(
    "refused",
    `${JSON.stringify(nameOf(vm))} has ${id ? `a disk that is in no pool, ${id}` : "no disk"}, so it can't be cloned.`,
  );
}

/** Whether a disk made from the source is an overlay. Only something that nobody writes to can be a base. */
export async function isLinked(
  host: Host,
  source: LibvirtSource,
  clone: CloneMode | undefined,
  format: string,
): Promise<boolean> {
  const { domain, volume } = source;
  const name = JSON.stringify(source.name);
  if (domain && domain.power !== "stopped")
    throw new SteadyError("refused", `source: ${name} is ${domain.power}, and can be copied only while it is off.`);
  const inUse = domain
    ? !domain.stored.settings.template
    : !source.imported && (await host.usage.isAttached(volume.id));
  const obstacle = inUse
    ? `${name} is not a template, and a write to it would corrupt its clones`
    : format === "qcow2"
      ? undefined
      : "an overlay has to be qcow2";
  if (obstacle && clone === "linked")
    throw new SteadyError("refused", `clone: can't be "linked", because ${obstacle}. Use "full".`);
  return !obstacle && clone !== "full";
}
