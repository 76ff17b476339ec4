import { nearest } from "../../schema/nearest";
import type { Attachment } from "../model";
import { route } from "./api";
import { type Cluster, unlessDenied } from "./cluster";
import { parseProperties, storageOf } from "./config";
import { MAPPINGS, PCI_DEVICES } from "./replies";

// Whether a node has the ISOs and the host's devices that a VM names. Proxmox finds most of that out only at the start.

export async function isoProblem(cluster: Cluster, node: string, volume: string): Promise<string | undefined> {
  const storage = storageOf(volume) ?? "";
  const names = (await cluster.storagesFor(node, "iso")).map((row) => row.storage);
  if (!names.includes(storage))
    return `${node} has no storage "${storage}" that takes ISOs, or this login lacks Datastore.Audit on /storage/${storage}`;
  const listing = cluster.isosOn(route`/nodes/${node}/storage/${storage}/content`);
  const has = (rows: { volid: string }[]): boolean => rows.some(({ volid }) => volid === volume);
  if (has(await listing.recent())) return undefined;
  const rows = await listing.fresh();
  const meant = nearest(
    volume,
    rows.map(({ volid }) => volid),
  );
  return has(rows) ? undefined : `${node} has no ISO ${volume}${meant ? `; the nearest is ${meant}` : ""}`;
}

/** A list that the login may not read proves nothing. A USB device that is named by its id or port may come later. */
export async function hostDeviceProblem(
  cluster: Cluster,
  node: string,
  { kind, settings }: Attachment,
): Promise<string | undefined> {
  const { api } = cluster;
  const { mapping, address } = settings;
  if (mapping) {
    const rows = await api.get(`/cluster/mapping/${kind}`, MAPPINGS, { "check-node": node }).catch(unlessDenied);
    const found = rows?.find(({ id }) => id === mapping);
    if (!found) {
      const wouldShow = rows && (await cluster.may(`/mapping/${kind}/${String(mapping)}`, "Mapping.Use"));
      return wouldShow
        ? `the cluster has no ${kind.toUpperCase()} mapping "${String(mapping)}". Make it under Resource Mappings`
        : undefined;
    }
    if (!found.map.some((entry) => parseProperties(entry).node === node))
      return `the mapping "${found.id}" has no device on ${node}`;
    const fault = (found.checks ?? found.errors)?.find(({ severity }) => severity === "error");
    return fault && `the mapping "${found.id}" doesn't work on ${node}: ${fault.message.trim()}`;
  }
  if (!address) return undefined;
  const devices = await api
    .get(route`/nodes/${node}/hardware/pci`, PCI_DEVICES, { "pci-class-blacklist": "" })
    .catch(unlessDenied);
  const [first = ""] = String(address).split(";");
  return !devices || devices.some(({ id }) => id.startsWith(first)) ? undefined : `${node} has no PCI device ${first}`;
}

/** Why a mapped device keeps its VM from moving to `node`. */
export async function mappingObstacle(
  cluster: Cluster,
  node: string,
  device: Attachment,
  isRunning: boolean,
): Promise<string | undefined> {
  const { kind, place, settings } = device;
  const rows = isRunning ? await cluster.api.get(`/cluster/mapping/${kind}`, MAPPINGS).catch(unlessDenied) : [];
  const found = rows?.find(({ id }) => id === settings.mapping);
  return found && !found["live-migration-capable"]
    ? `Proxmox can't migrate a running VM with ${place}, a mapped device. Remove it, or stop the VM first`
    : hostDeviceProblem(cluster, node, device);
}

export function attachmentProblem(
  cluster: Cluster,
  node: string,
  device: Attachment,
): Promise<string | undefined> | undefined {
  const { source } = device.settings;
  if (device.kind !== "cdrom") return hostDeviceProblem(cluster, node, device);
  return storageOf(source?.toString()) ? isoProblem(cluster, node, String(source)) : undefined;
}
