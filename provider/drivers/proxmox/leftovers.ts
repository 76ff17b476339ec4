// What finished changes leave behind: detached disks and replaced seeds.
import { type Leftover, volumeOf } from "../model";
import { route } from "./api";
import type { Cluster } from "./cluster";
import { DRIVE_KEY, isOn, keyOf, ownerOf, storageOf, VOLUME_KEY } from "./config";
import { cancelDelivery, eraseNotedVolume, hasSize, notedVolume, stagingSlotFor } from "./delivery";
import { Editor } from "./editor";
import type { ProxmoxVm } from "./observe";
import { VOLUMES } from "./replies";
import { removeUnusedSeeds, seedsOf } from "./seeds";
import { usersOfVolumes } from "./usage";

/** The disk volumes that a leftover names, and that are in no drive. */
function disksOf(editor: Editor, leftover: Leftover): string[] {
  const { current, stored } = editor;
  if ("swap" in leftover && leftover.swap.part === "seed") return [];
  const undone = "swap" in leftover && !leftover.swap.accepted ? notedVolume(editor).volume : undefined;
  const named = [volumeOf(leftover), undone];
  const isAttached = (volume: string): boolean => [current, stored].some((config) => keyOf(config, volume, DRIVE_KEY));
  return named.filter((volume) => volume !== undefined).filter((volume) => !isAttached(volume));
}

/** The volumes that erasing these would remove. */
export async function provenDisksOf(editor: Editor, leftovers: Leftover[]): Promise<string[]> {
  const proven: string[] = [];
  for (const leftover of leftovers) {
    const known =
      "disk" in leftover
        ? leftover.disk
        : { volume: leftover.swap.previous, size: leftover.swap.previousSize ?? leftover.swap.disk?.size ?? 0 };
    for (const volume of disksOf(editor, leftover)) {
      const { size } = volume === known.volume ? known : notedVolume(editor);
      if (await hasSize(editor, volume, size)) proven.push(volume);
    }
  }
  return proven;
}

export async function usersOf(cluster: Cluster, vm: ProxmoxVm, leftover: Leftover): Promise<string[]> {
  const editor = await Editor.open(cluster, vm);
  const disks = disksOf(editor, leftover);
  const seeds = "swap" in leftover && leftover.swap.part === "seed" ? seedsOf(editor, leftover.swap) : [];
  const protection = disks.length > 0 && isOn(editor.current.protection) ? ["the VM's protection"] : [];
  return [...(await usersOfVolumes(cluster, vm, [...disks, ...seeds])), ...protection];
}

export async function erase(cluster: Cluster, vm: ProxmoxVm, leftovers: Leftover[]): Promise<void> {
  const editor = await Editor.open(cluster, vm);
  for (const leftover of leftovers) {
    if ("disk" in leftover) {
      if (!leftover.disk.volume) await cancelDelivery(editor, stagingSlotFor(leftover.disk));
    } else if (leftover.swap.part === "boot") {
      await cancelDelivery(editor, stagingSlotFor(leftover.swap));
      await eraseNotedVolume(editor);
    } else await removeUnusedSeeds(editor);
    for (const volume of await provenDisksOf(editor, [leftover])) await eraseDisk(editor, volume);
  }
}

async function eraseDisk(editor: Editor, volume: string): Promise<void> {
  if (ownerOf(volume) !== editor.vm.vmId) return;
  await listAsUnused(editor, volume);
  await editor.erase(volume);
}

/** A volume can drop out of the config and stay on its storage. Erasing it through the VM needs no further privilege. */
async function listAsUnused(editor: Editor, volume: string): Promise<void> {
  const { cluster, vm, current, stored } = editor;
  if ([current, stored].some((config) => keyOf(config, volume, VOLUME_KEY))) return;
  const storage = (await cluster.storagesOn(vm.node).recent()).find((row) => row.storage === storageOf(volume));
  if (!storage) return;
  const path = route`/nodes/${vm.node}/storage/${storage.storage}/content`;
  const volumes = await cluster.api.get(path, VOLUMES, { content: "images", vmid: vm.vmId });
  if (!volumes.some(({ volid }) => volid === volume)) return;
  let index = 0;
  while (current[`unused${index}`]) index++;
  await editor.write({ [`unused${index}`]: volume });
}
