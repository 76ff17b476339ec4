import type { Reporter } from "../contract";
import { type Disk, diskAddress, type ReimageChange, type Swap } from "../model";
import { finishClone, makeClone } from "./allocate";
import { vmPath } from "./cluster";
import { DRIVE_KEY, keyOf, ownerOf, UNUSED_KEY, volumeIn } from "./config";
import { printDisk, readDisks, SLOTS } from "./devices";
import { Editor } from "./editor";
import { refusal } from "./failures";
import { find, observe } from "./observe";
import { type CloneRequest, type ProxmoxSource, routeFor } from "./sources";

/*
 * Giving an existing VM a copy of a source's disk. Proxmox links disks and crosses nodes only for whole VMs, so the
 * source is cloned into a short-lived carrier, which hands its disk over and is destroyed. The disk then waits under
 * an `unusedN` key. Its number is computed from the disk's purpose, so a later run can find the disk again.
 */

/** The keys from here on are ours: first one for each slot, then one for each of a hundred generations. */
const FIRST_STAGING_SLOT = 99;
const ADDRESSES = Object.entries(SLOTS).flatMap(([bus, count]) =>
  Array.from({ length: count }, (_, slot) => bus + slot),
);
const SILENT: Reporter = { progress: () => {}, warn: () => {} };

export function stagingSlotFor(purpose: Swap | Disk): string {
  const index =
    "generation" in purpose ? ADDRESSES.length + (purpose.generation % 100) : ADDRESSES.indexOf(diskAddress(purpose));
  return `unused${FIRST_STAGING_SLOT + index}`;
}

export function isStagingSlot(key: string): boolean {
  return Number(UNUSED_KEY.exec(key)?.[1]) >= FIRST_STAGING_SLOT;
}

function carrierOf({ vm }: Editor, stagingSlot: string): { name: string; description: string } {
  const name = `steadyvm-carrier-${vm.vmId}-${stagingSlot.slice("unused".length)}`;
  return { name, description: `Brings a disk to the VM ${vm.uuid}, and is then removed.` };
}

async function findCarrier(editor: Editor, stagingSlot: string): Promise<Editor | undefined> {
  const { cluster, reporter } = editor;
  const { name, description } = carrierOf(editor, stagingSlot);
  const holders = await find(cluster, name, { afterCreations: reporter ?? SILENT });
  const carrier = holders.find(({ stored }) => stored.settings.description === description);
  if (!carrier) return undefined;
  await cluster.tasks.idle(carrier, reporter);
  return Editor.open(cluster, carrier, reporter);
}

async function removeCarrier(carrier: Editor | undefined): Promise<void> {
  if (!carrier) return;
  const { cluster, vm, reporter } = carrier;
  await carrier.write({ protection: undefined });
  await cluster.tasks.run("DELETE", vmPath(vm), { purge: true }, { what: "the carrier VM to be removed", reporter });
  cluster.forget(vm.node);
}

/** Puts a copy of the source's boot disk in the staging slot, unless it is there, and gives its volume. */
export async function deliver(
  editor: Editor,
  stagingSlot: string,
  source: ProxmoxSource,
  wanted: CloneRequest,
): Promise<string> {
  try {
    return await carry(editor, stagingSlot, source, wanted);
  } catch (error) {
    // If someone has deleted the VM, no later run will look for its carrier, so remove it now.
    const cleanUp = async (): Promise<unknown> =>
      (await observe(editor.cluster, editor.vm)) ?? removeCarrier(await findCarrier(editor, stagingSlot));
    await cleanUp().catch(() => {});
    throw error;
  }
}

async function carry(
  editor: Editor,
  stagingSlot: string,
  source: ProxmoxSource,
  wanted: CloneRequest,
): Promise<string> {
  const { cluster, vm, reporter } = editor;
  let carrier = await findCarrier(editor, stagingSlot);
  await editor.reload();
  if (!editor.current[stagingSlot]) {
    const cloning = await routeFor(cluster, source, { ...wanted, node: vm.node });
    const { pool } = (await cluster.guests.recent()).get(vm.vmId) ?? {};
    carrier ??= await makeClone(cluster, cloning, { ...carrierOf(editor, stagingSlot), pool }, reporter);
    await finishClone(carrier, cloning);
    const [disk] = readDisks(carrier.current, carrier.vm);
    if (!disk) throw refusal(`source: ${source.name} has no disk.`);
    const params = {
      disk: diskAddress(disk),
      "target-vmid": vm.vmId,
      "target-disk": stagingSlot,
      digest: carrier.digest,
    };
    await carrier.task("POST", "/move_disk", params, "the new disk");
    await editor.reload();
  }
  await removeCarrier(carrier);
  return volumeIn(editor.current, stagingSlot) ?? "";
}

/** Removes the carrier and the waiting disk of a delivery that is no longer wanted. */
export async function cancelDelivery(editor: Editor, stagingSlot: string): Promise<void> {
  await removeCarrier(await findCarrier(editor, stagingSlot));
  await editor.reload();
  await editor.write({ [stagingSlot]: undefined });
}

/** Proxmox lists a detached volume as unused only if the VM owns it. */
export function isDetached({ current, vm }: Editor, volume: string | undefined): boolean {
  return ownerOf(volume) === vm.vmId ? Boolean(keyOf(current, volume, UNUSED_KEY)) : !keyOf(current, volume, DRIVE_KEY);
}

export async function prepareBootDisk(
  editor: Editor,
  { swap, source, clone, storage }: ReimageChange<ProxmoxSource>,
): Promise<string | undefined> {
  return isDetached(editor, swap.previous)
    ? undefined
    : deliver(editor, stagingSlotFor(swap), source, { clone, storage });
}

/** One write puts the new disk in the slot and leaves the old one unused. */
export async function reimage(editor: Editor, change: ReimageChange<ProxmoxSource>): Promise<void> {
  const volume = await prepareBootDisk(editor, change);
  if (!volume) return;
  const { previous } = change.swap;
  const old = readDisks(editor.current, editor.vm).find((disk) => disk.volume === previous);
  if (!old) throw refusal(`source: the boot disk, ${previous}, was moved or removed during the swap.`);
  await editor.write({ [diskAddress(old)]: printDisk(old, volume) });
}
