import type { SourceQuery } from "../contract";
import { type CloneMode, nameOf, type Source, type VmRef } from "../model";
import type { Cluster, Place } from "./cluster";
import { type Config, isBase, isOn, isVmdk, keysLike, storageOf, volumeIn } from "./config";
import { isCd, isCloudInitDrive, readDisks } from "./devices";
import { refusal } from "./failures";
import { find, observe, type ProxmoxVm, readConfigs, templateNames } from "./observe";

/** Any other storage makes a raw disk of it. */
const HOLDS_VMDK = ["dir", "nfs", "cifs", "glusterfs"];

export interface ProxmoxSource extends Source, Place {
  /** An imported image, whose template has only the hardware that was declared for it. */
  isImage: boolean;
}

export interface CloneRequest {
  node?: string;
  storage?: string;
  format?: string;
  clone?: CloneMode;
}

/** How to get a copy of a source to where it is wanted. */
export interface CloneRoute {
  source: ProxmoxSource;
  config: Config;
  node: string;
  full: boolean;
  /** Where the clone's disks end up, if not beside their originals. */
  storage?: string;
  format?: string;
  /** Proxmox clones onto another node only from and to shared storage. Otherwise the clone is moved afterwards. */
  direct: boolean;
  /** Whether the source's node has `storage`. If not, the disks get there with the move. */
  storageAtSource: boolean;
}

export async function resolveSource(cluster: Cluster, query: SourceQuery): Promise<ProxmoxSource> {
  const ref: VmRef | undefined = "vm" in query ? query.vm : "image" in query ? query.image.vm : undefined;
  const vm = "name" in query ? await named(cluster, query.name) : ref && (await observe(cluster, ref));
  if (!vm) throw refusal(`that template is not on ${cluster.api.label}. Give both the same hypervisor.`);
  const { uuid: id, vmId, node, stored } = vm;
  return { id, name: nameOf(vm), size: stored.disks[0]?.size ?? 0, vmId, node, isImage: "image" in query };
}

async function named(cluster: Cluster, name: string): Promise<ProxmoxVm> {
  const [vm, ...others] = await find(cluster, name);
  if (vm && others.length === 0) return vm;
  const ids = [vm, ...others].map((each) => each?.vmId).join(", ");
  if (vm) throw refusal(`${JSON.stringify(name)} names several VMs (${ids}). Give an id.`);
  const templates = (await templateNames(cluster)).slice(0, 20);
  const offer = templates.length > 0 ? `The templates are ${templates.join(", ")}` : "It sees no template";
  throw refusal(`${JSON.stringify(name)} is no VM's name or id, as far as this login can see. ${offer}.`);
}

export async function routeFor(cluster: Cluster, source: ProxmoxSource, wanted: CloneRequest): Promise<CloneRoute> {
  const [{ current: config }, storages] = await Promise.all([
    readConfigs(cluster, source),
    cluster.storagesOn(source.node).recent(),
  ]);
  const { node = source.node, storage, format } = wanted;
  const rowOf = (name: string | undefined): (typeof storages)[number] | undefined =>
    storages.find((row) => row.storage === name);
  const drives = keysLike(config, /^(ide|sata|scsi|virtio|efidisk|tpmstate)\d+$/);
  const sourceStorages = drives.flatMap((key) => storageOf(volumeIn(config, key)) ?? []);
  const direct =
    node === source.node || [...sourceStorages, ...(storage ? [storage] : [])].every((name) => rowOf(name)?.shared);

  const disks = readDisks(config, source);
  const based = drives.filter(
    (key) => key !== "tpmstate0" && !isCd(key, config[key]) && !isCloudInitDrive(volumeIn(config, key)),
  );
  const obstacles: [blocks: unknown, why: string][] = [
    [!isOn(config.template), `${source.name} is no template`],
    [
      based.some((key) => !isBase(volumeIn(config, key))),
      `${source.name} has a disk that can't be a base, as on thick LVM`,
    ],
    [storage && disks.some(({ settings }) => settings.storage !== storage), `${source.name} is not on ${storage}`],
    [!direct, `${source.name} is on storage that ${node} doesn't share`],
    [format && format !== linkedFormat(disks[0]?.volume), `a linked disk can't be ${format} there`],
  ];
  const obstacle = obstacles.find(([blocks]) => blocks)?.[1];
  if (obstacle && wanted.clone === "linked")
    throw refusal(`clone: can't be "linked", because ${obstacle}. Use "full".`);
  const full = wanted.clone === "full" || obstacle !== undefined;
  const storageAtSource = rowOf(storage) !== undefined;
  const vmdk = full ? disks.find(({ volume }) => isVmdk(volume))?.volume : undefined;
  const conversion = await formatForCopy(cluster, source.node, vmdk, storageAtSource ? storage : storageOf(vmdk));
  return { source, config, node, full, storage, format: format ?? conversion, direct, storageAtSource };
}

/** The format to ask for when a volume is copied. Left alone, a vmdk stays one, and Proxmox can't grow a vmdk. */
export async function formatForCopy(
  cluster: Cluster,
  node: string,
  volume: string | undefined,
  storage: string | undefined,
): Promise<"qcow2" | undefined> {
  if (!isVmdk(volume)) return undefined;
  const target = (await cluster.storagesOn(node).recent()).find((row) => row.storage === storage);
  return target && HOLDS_VMDK.includes(target.type) ? "qcow2" : undefined;
}

/** On a storage of files, a linked disk is a qcow2 overlay. On any other it is a raw snapshot. */
export function linkedFormat(volume: string | undefined): string {
  return /\.\w+$/.test(volume ?? "") ? "qcow2" : "raw";
}
