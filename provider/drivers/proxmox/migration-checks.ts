import { type Change, isAttachmentChange, pathOf } from "../model";
import { plugsUsb, readAttachments } from "./attachments";
import type { Cluster } from "./cluster";
import { isLinked, keysLike, storageOf, VOLUME_KEY, volumeIn } from "./config";
import { linkedClones } from "./destroy";
import { OTHER } from "./device-settings";
import { isCd, isCloudInitDrive } from "./devices";
import { type ProxmoxVm, readConfigs } from "./observe";
import { isHostDevice, RAW } from "./raw-settings";
import { uploadedSeed } from "./seeds";
import { mappingObstacle } from "./validate-devices";

/** What ties a VM to its node, so that Proxmox would refuse to migrate it, whether it runs or not. */
export async function migrationObstacle(
  cluster: Cluster,
  vm: ProxmoxVm,
  target: string,
  changes: Change[],
): Promise<string | undefined> {
  const [{ current }, storages] = await Promise.all([readConfigs(cluster, vm), cluster.storagesOn(vm.node).recent()]);
  const isLocal = (volume: string | undefined): boolean =>
    storages.some(({ storage, shared }) => !shared && storage === storageOf(volume));
  const local = keysLike(current, VOLUME_KEY).filter((key) => isLocal(volumeIn(current, key)));
  const isKept = (key: string): boolean =>
    !changes.some(
      (change) => pathOf(change) === RAW + key || (isAttachmentChange(change) && change.from?.place === key),
    );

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

  // A running VM is moved before the restart that takes a device from it.
  const comesAlong = (key: string): boolean =>
    isKept(key) || (vm.running !== undefined && !(key.startsWith("usb") && plugsUsb(vm)));
  const device = Object.keys(current).find((key) => comesAlong(key) && isHostDevice(key, current[key]));
  if (device)
    return `Proxmox can't migrate a VM with ${device}, a device of ${vm.node}. Remove it first, or use a mapping`;

  for (const mapped of readAttachments(current).filter(
    ({ place, settings }) => settings.mapping && comesAlong(place),
  )) {
    const problem = await mappingObstacle(cluster, target, mapped, vm.running !== undefined);
    if (problem) return problem;
  }

  const disk = vm.stored.disks.find(({ settings }) => settings.device && !/\bshared=1/.test(String(settings[OTHER])));
  if (disk) return `Proxmox can't migrate a VM with ${disk.volume}, a disk of ${vm.node}. Remove it first`;

  const clones = await linkedClones(
    cluster,
    vm.node,
    vm.stored.disks.filter(({ volume }) => isLocal(volume)),
  );
  if (clones.length === 0) return undefined;
  return `Proxmox can't migrate a template away from its linked clones: ${clones.slice(0, 10).join(", ")}`;
}
