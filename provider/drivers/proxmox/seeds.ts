import { seedFiles } from "../../cloud-init/files";
import { buildSeedIso } from "../../cloud-init/iso";
import type { Seed } from "../../cloud-init/seed";
import type { ReseedChange, Swap, VmRef } from "../model";
import { type Config, DRIVE_KEY, isOn, keyOf, storageOf, volumeIn } from "./config";
import { readDisks, SEED_PREFIX, seedKey } from "./devices";
import type { Editor } from "./editor";
import { refusal } from "./failures";
import { filesNamed, removeFiles, storageForFile, upload } from "./files";
import { hasOwnDrive, keysFor, restoringKeys, usesOwnDrive } from "./own-drive";
import { usersOfVolumes } from "./usage";

// A seed is an uploaded ISO, since the API takes no snippets. It goes into the slot of Proxmox's own cloud-init drive,
// so that the guest never finds two. Proxmox builds that drive from config keys. They stay, so a rollback can
// bring the drive back.

export const EMPTY_CD = "none,media=cdrom";

export function seedPrefix({ uuid }: VmRef): string {
  return `${SEED_PREFIX}${uuid}-`;
}

function nameFor(vm: VmRef, { generation }: Swap): string {
  return `${seedPrefix(vm)}${generation}.iso`;
}

/** Kernels built for clouds have no driver for IDE or SATA. The last SCSI slot is the least likely to be wanted. */
function freeSlot(config: Config): string {
  const scsi = config.scsihw?.startsWith("virtio-scsi") ? ["scsi30", "scsi29"] : [];
  const key = [...scsi, "ide2", "ide0", "sata5", "sata4", "ide3", "ide1"].find((each) => !config[each]);
  if (!key) throw refusal("cloudInit: needs a free slot for its CD drive. Free ide2.");
  return key;
}

export async function reseed(editor: Editor, { swap, seed }: ReseedChange): Promise<void> {
  const { cluster, vm, reporter } = editor;
  if (usesOwnDrive(seed, editor.stored)) return fillOwnDrive(editor, seed);
  const name = nameFor(vm, swap);
  const key = seedKey(editor.stored) ?? freeSlot(editor.stored);
  if (volumeIn(editor.stored, key)?.endsWith(name)) return;

  const image = buildSeedIso(seedFiles(seed));
  const storage = await storageForFile(cluster, vm.node, "iso");
  const file = { name, length: image.length, bytes: (): Buffer[] => [image] };
  await writeDrive(editor, key, `${await upload(cluster, [vm.node, storage], "iso", file, reporter)},media=cdrom`);
}

/** The drive goes beside the boot disk, so it is shared if that is. */
async function fillOwnDrive(editor: Editor, seed: Seed): Promise<void> {
  const { cluster, vm, stored } = editor;
  await editor.write(keysFor(seed, stored));
  if (hasOwnDrive(stored)) return;
  const storage = storageOf(readDisks(stored, vm)[0]?.volume) ?? (await cluster.defaultStorage(vm.node));
  await writeDrive(editor, seedKey(stored) ?? freeSlot(stored), `${storage}:cloudinit`);
}

/** Proxmox adds a CD drive to the boot order whenever it is written. */
export async function writeDrive(editor: Editor, key: string, drive: string | undefined): Promise<void> {
  const { boot } = editor.stored;
  await editor.write({ [key]: drive });
  if (drive) await editor.write({ boot });
}

function previousOf({ previous }: Swap): { volume?: string; keys: string[] } {
  const [volume, ...keys] = previous?.replace(/^\w+=/, "").split(" ") ?? [];
  return { volume, keys };
}

export async function restoreSeed(editor: Editor, swap: Swap): Promise<void> {
  const { stored, vm } = editor;
  const { volume, keys } = previousOf(swap);
  if (hasOwnDrive(stored) && keys.length > 0) return editor.write(restoringKeys(keys, stored));
  const key = seedKey(stored);
  if (!key || !(hasOwnDrive(stored) || volumeIn(stored, key)?.endsWith(nameFor(vm, swap)))) return;
  // A protected VM can't lose a drive.
  const none = isOn(stored.protection) ? EMPTY_CD : undefined;
  await writeDrive(editor, key, volume ? (volume.endsWith(":cloudinit") ? volume : `${volume},media=cdrom`) : none);
}

/** The seed of ours that a swap replaced, unless it is back in its drive. */
export function seedsOf({ vm, stored }: Editor, swap: Swap): string[] {
  const { volume } = previousOf(swap);
  return volume?.includes(seedPrefix(vm)) && !keyOf(stored, volume, DRIVE_KEY) ? [volume] : [];
}

/** Removes this VM's seeds that are in none of its drives, and that no snapshot or other VM needs. */
export async function removeUnusedSeeds(editor: Editor, node = editor.vm.node): Promise<void> {
  const { cluster, vm, stored, current } = editor;
  for (const seed of await filesNamed(cluster, node, "iso", seedPrefix(vm))) {
    if ([stored, current].some((config) => keyOf(config, seed, DRIVE_KEY))) continue;
    if ((await usersOfVolumes(cluster, vm, [seed])).length === 0) await removeFiles(cluster, node, [seed]);
  }
}

/** The drive that holds an ISO of ours: this VM's seed, or on a fresh clone its source's. */
export function uploadedSeed(config: Config): { key: string; volume: string } | undefined {
  const key = seedKey(config);
  const volume = key && volumeIn(config, key);
  return key && volume?.includes(SEED_PREFIX) ? { key, volume } : undefined;
}
