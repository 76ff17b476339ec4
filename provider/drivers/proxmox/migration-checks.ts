import { type Change, pathOf } from "../model";
import type { Cluster } from "./cluster";
import { isLinked, keysLike, storageOf, VOLUME_KEY, volumeIn } from "./config";
import { linkedClones } from "./destroy";
import { isCd, isCloudInitDrive } from "./devices";
import { type ProxmoxVm, readConfigs } from "./observe";
import { uploadedSeed } from "./seeds";
import { isHostDevice, RAW } from "./raw-settings";

/** What ties a VM to its node, so that Proxmox would refuse to migrate it, whether it runs or not. */
export async function migrationObstacle(
  cluster: Cluster,
  vm: ProxmoxVm,
  changes: Change[],
): Promise<string | undefined> {
  const [{ current }, storages] = await Promise.all([readConfigs(cluster, vm), cluster.storagesOn(vm.node).recent()]);
  const isLocal = (volume: string | undefined): boolean =>
    storages.some(({ storage, shared }) => !shared && storage === storageOf(volume));
  const local = keysLike(current, VOLUME_KEY).filter((key) => isLocal(volumeIn(current, key)));
  const isKept = (key: string): boolean => !changes.some((change) => pathOf(change) === RAW + key);

  const linked = local.filter((key) => isLinked(volumeIn(current, key)));
  if (linked.length > 0) {
    return (
      `Proxmox can't migrate ${linked.join(", ")}, since this is a linked clone on a storage that only ${vm.node} has. ` +
      "First move that to another storage, which makes it a full copy: change the disk's `storage` in an `up` of its " +
      'own, or use Move Storage with "Delete source" in the web interface. For new VMs, set clone: "full"'
    );
  }

  // A seed of ours is ejected for the move.
  const cd = local
    .filter((key) => isKept(key) && key !== uploadedSeed(current)?.key)
    .find((key) => isCd(key, current[key]) && !isCloudInitDrive(volumeIn(current, key)));
  if (cd)
    return `Proxmox can't migrate a VM with ${volumeIn(current, cd)} in ${cd}, which only ${vm.node} has. Eject it first`;

  const device = Object.keys(current).find((key) => isKept(key) && isHostDevice(key, current[key]));
  if (device)
    return `Proxmox can't migrate a VM with ${device}, a device of ${vm.node}. Remove it first, or use a mapping`;

  const clones = await linkedClones(
    cluster,
    vm.node,
    vm.stored.disks.filter(({ volume }) => isLocal(volume)),
  );
  if (clones.length === 0) return undefined;
  return `Proxmox can't migrate a template away from its linked clones: ${clones.slice(0, 10).join(", ")}`;
}
