// Who needs a volume. Proxmox itself guards only a disk, and only against its own VM's snapshots.
import { type Cluster, type Place, vmPath } from "./cluster";
import { type Config, keyOf, VOLUME_KEY } from "./config";
import { liveRows } from "./observe";
import { describeSnapshot, readSnapshots, type Snapshot } from "./snapshots";

function refersTo(config: Config, volume: string): boolean {
  return keyOf(config, volume, VOLUME_KEY) !== undefined;
}

export function snapshotsHolding(snapshots: Snapshot[], volumes: string[]): string[] {
  const holding = snapshots.filter(({ config }) => volumes.some((volume) => refersTo(config, volume)));
  return holding.map(describeSnapshot);
}

/**
 * The other VMs in sight that refer to one of these volumes, also through a snapshot. A clone has its source's ISOs.
 * The list of VMs is fresh. What each one holds may be a few seconds old, so that a fleet isn't read once for each VM.
 */
export async function otherUsers(
  cluster: Cluster,
  { vmId }: Place,
  volumes: string[],
  onNode?: string,
): Promise<string[]> {
  if (volumes.length === 0) return [];
  const [nodes, guests] = await Promise.all([cluster.onlineNodes(), cluster.guests.fresh()]);
  const others = [...guests.values()].filter(
    ({ type, vmid, node }) =>
      type === "qemu" && String(vmid) !== vmId && nodes.includes(node) && node === (onNode ?? node),
  );
  const found = others.map(async ({ node, vmid }) => {
    const holdings = cluster.holdingsOf(vmPath({ node, vmId: String(vmid) }));
    const holds = (configs: Config[]): boolean =>
      configs.some((config) => volumes.some((volume) => refersTo(config, volume)));
    return holds(await holdings.recent()) && holds(await holdings.fresh()) ? [vmid] : [];
  });
  const ids = (await Promise.all(found)).flat();
  const rows = ids.length > 0 ? await liveRows(cluster, true) : [];
  return ids.map((id) => `${rows.find(({ vmid }) => vmid === id)?.name ?? "VM"} (${id})`);
}

/** In words, the VM's own snapshots and the other VMs that need one of these volumes. */
export async function usersOfVolumes(cluster: Cluster, vm: Place, volumes: string[]): Promise<string[]> {
  if (volumes.length === 0) return [];
  const [snapshots, others] = await Promise.all([
    readSnapshots(cluster.api, vmPath(vm)),
    otherUsers(cluster, vm, volumes),
  ]);
  return [...snapshotsHolding(snapshots, volumes), ...others];
}
