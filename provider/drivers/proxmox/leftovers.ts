// What finished changes leave behind: detached disks and replaced seeds.
import { MIB } from "../../schema/scalars";
import type { Reporter } from "../contract";
import { type Leftover, volumeOf } from "../model";
import type { Cluster } from "./cluster";
import { isOn, keyOf, ownerOf, VOLUME_KEY } from "./config";
import { cancelDelivery, stagingSlotFor } from "./delivery";
import { Editor } from "./editor";
import { listedVolume, sizeOf } from "./files";
import type { ProxmoxVm } from "./observe";
import { removeUnusedSeeds, seedsOf } from "./seeds";
import { giveUpMarked, isProven, marksOf, mayBeProven, unmarkIfErased } from "./undone-disks";
import { usersOfVolumes } from "./usage";

/** A storage rounds a size up by less than this. */
const ROUNDING = 64 * MIB;

/** The disk that the record names for a leftover, if that is in no drive. */
function namedDisk(editor: Editor, leftover: Leftover): string[] {
  if ("swap" in leftover) {
    const { swap } = leftover;
    // An undone reimage has put its old disk back, so that is not left over, whatever becomes of it. In a record from
    // release 0.2.0, only the mark shows that it was undone.
    const isUndone = swap.undone ?? (!swap.accepted && marksOf(editor, leftover).length > 0);
    if (swap.part === "seed" || isUndone) return [];
  }
  const volume = volumeOf(leftover);
  return volume && !editor.isAttached(volume) ? [volume] : [];
}

/** The name of a volume that was erased by hand may be another disk's now. A size of 0 stands for any. */
async function hasItsSize({ cluster, vm }: Editor, leftover: Leftover, volume: string): Promise<boolean> {
  const size = "disk" in leftover ? leftover.disk.size : (leftover.swap.previousSize ?? leftover.swap.disk?.size ?? 0);
  const found = size && ownerOf(volume) === vm.vmId ? await sizeOf(cluster, vm.node, volume) : undefined;
  return found === undefined || Math.abs(found - size) < ROUNDING;
}

/** The volumes that erasing these would remove. */
export async function provenDisksOf(editor: Editor, leftovers: Leftover[]): Promise<string[]> {
  const proven: string[] = [];
  for (const leftover of leftovers) {
    for (const volume of namedDisk(editor, leftover))
      if (await hasItsSize(editor, leftover, volume)) proven.push(volume);
    for (const mark of marksOf(editor, leftover)) if (await isProven(editor, mark)) proven.push(mark.volume);
  }
  return proven;
}

export async function usersOf(cluster: Cluster, vm: ProxmoxVm, leftover: Leftover): Promise<string[]> {
  const editor = await Editor.open(cluster, vm);
  // A disk that can never be proven ours has nothing to wait for.
  const marked = marksOf(editor, leftover).filter((mark) => mayBeProven(editor, mark));
  const disks = [...namedDisk(editor, leftover), ...marked.map(({ volume }) => volume)];
  const seeds = "swap" in leftover && leftover.swap.part === "seed" ? seedsOf(editor, leftover.swap) : [];
  const protection = disks.length > 0 && isOn(editor.current.protection) ? ["the VM's protection"] : [];
  return [...(await usersOfVolumes(cluster, vm, [...disks, ...seeds])), ...protection];
}

export async function erase(
  cluster: Cluster,
  vm: ProxmoxVm,
  leftovers: Leftover[],
  reporter?: Reporter,
): Promise<void> {
  const editor = await Editor.open(cluster, vm);
  for (const leftover of leftovers) {
    if ("disk" in leftover) {
      if (!leftover.disk.volume) await cancelDelivery(editor, stagingSlotFor(leftover.disk));
    } else if (leftover.swap.part === "boot") await cancelDelivery(editor, stagingSlotFor(leftover.swap));
    else await removeUnusedSeeds(editor);

    const marked = marksOf(editor, leftover).map(({ volume }) => volume);
    const proven = await provenDisksOf(editor, [leftover]);
    for (const volume of proven) await eraseDisk(editor, volume);
    for (const volume of marked)
      await (proven.includes(volume) ? unmarkIfErased(editor, volume) : giveUpMarked(editor, volume, reporter));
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
  if (!(await listedVolume(cluster, vm, volume))) return;
  let index = 0;
  while (current[`unused${index}`]) index++;
  await editor.write({ [`unused${index}`]: volume });
}
