import type { Reporter } from "../contract";
import { type Disk, diskAddress, type Leftover } from "../model";
import { route } from "./api";
import { type Cluster, unlessDenied, vmPath } from "./cluster";
import { isBase, isOn, keysLike, ownerOf, storageOf, UNUSED_KEY, volumeIn } from "./config";
import { isStagingSlot } from "./delivery";
import { Editor, movedAway } from "./editor";
import { NO_SUCH_VM, refusal, says } from "./failures";
import { filesNamed, removeFiles } from "./files";
import { detachedFirmwareVolumes } from "./firmware";
import { HaEntry } from "./ha-settings";
import { provenDisksOf } from "./leftovers";
import { liveRows, type ProxmoxVm } from "./observe";
import { RAW } from "./raw-settings";
import { VOLUMES } from "./replies";
import { EMPTY_CD, seedPrefix, uploadedSeed } from "./seeds";
import { otherUsers } from "./usage";

/** Proxmox erases every volume that is named after the VM and listed in its config, whoever put it there. */
function foreignDisksAtRisk({ stored, vmId }: ProxmoxVm, ours: Disk[]): Disk[] {
  return stored.disks.filter(({ id, volume }) => ownerOf(volume) === vmId && !ours.some((disk) => disk.id === id));
}

export async function validateDestroy(
  cluster: Cluster,
  vm: ProxmoxVm,
  ours: Disk[],
  leftovers: Leftover[] = [],
): Promise<string | undefined> {
  if (isOn(vm.stored.settings[`${RAW}protection`]?.toString())) {
    return `It is protected. Set proxmox.protection to false first, or turn that off with \`qm set ${vm.vmId} --protection 0\` on ${vm.node}.`;
  }
  const foreign = foreignDisksAtRisk(vm, ours).map(diskAddress);
  if (foreign.length > 0 && (ours.length === 0 || vm.power === "saved")) {
    return `Proxmox would erase ${foreign.join(", ")} with it, which someone else attached. Reassign or remove that first.`;
  }
  const editor = leftovers.length > 0 && (await Editor.open(cluster, vm));
  const detached = editor ? await provenDisksOf(editor, leftovers) : [];
  const erased = [...ours.flatMap(({ volume }) => volume ?? []), ...detached].filter(
    (volume) => ownerOf(volume) === vm.vmId,
  );
  const borrowers = await otherUsers(cluster, vm, erased);
  if (borrowers.length > 0)
    return `Its disks are used by ${borrowers.slice(0, 10).join(", ")}. Detach them there first.`;
  const clones = await linkedClones(cluster, vm.node, vm.stored.disks);
  return clones.length > 0
    ? `Linked clones depend on it: ${clones.slice(0, 10).join(", ")}. Delete those first.`
    : undefined;
}

/** A linked clone's volume begins with its base's. On LVM-thin it doesn't, and there it needs no base. */
export async function linkedClones(cluster: Cluster, node: string, disks: Disk[]): Promise<string[]> {
  const found = disks
    .filter(({ volume }) => isBase(volume))
    .map(async ({ volume }) => {
      const path = route`/nodes/${node}/storage/${storageOf(volume) ?? ""}/content`;
      const volumes = await cluster.api.get(path, VOLUMES, { content: "images" });
      return volumes.filter(({ volid }) => volid.startsWith(`${volume}/`)).map(({ vmid }) => String(vmid));
    });
  const ids = [...new Set((await Promise.all(found)).flat())];
  const vms = ids.length > 0 ? await liveRows(cluster, false) : [];
  return ids.map((id) => `${vms.find(({ vmid }) => String(vmid) === id)?.name ?? "VM"} (${id})`);
}

export async function destroy(
  cluster: Cluster,
  vm: ProxmoxVm,
  ours: Disk[],
  reporter: Reporter,
  leftovers: Leftover[] = [],
): Promise<void> {
  await cluster.tasks.idle(vm, reporter);
  const editor = await Editor.open(cluster, vm, reporter);
  const seed = uploadedSeed(editor.stored);
  // A hibernated VM takes no writes.
  if (vm.power !== "saved") {
    await spareForeignDisks(editor, vm, ours, leftovers);
    // Eject the seed before it is deleted. If the destroy then fails, the VM can still start.
    if (seed) await editor.write({ [seed.key]: EMPTY_CD });
  }
  // An empty drive may have held a seed, on any node that the VM has been on.
  const ejected = Object.values(editor.stored).includes(EMPTY_CD);
  for (const node of ejected && !seed ? await cluster.onlineNodes() : seed || leftovers.length > 0 ? [vm.node] : []) {
    for (const file of await filesNamed(cluster, node, "iso", seedPrefix(vm))) {
      const users = await otherUsers(cluster, vm, [file]);
      if (users.length === 0) await removeFiles(cluster, node, [file]);
      else
        reporter.warn(
          `left its seed, ${file}, which ${users.join(", ")} needs to start. Delete it once that has ejected it.`,
        );
    }
  }
  try {
    // Without `purge`, a VM under HA can't be removed, and its backup jobs would apply to the next VM with its id.
    await cluster.tasks.run("DELETE", vmPath(vm), { purge: true }, { what: "the VM to be removed", reporter });
  } catch (error) {
    throw says(error, NO_SUCH_VM) ? movedAway(vm) : error;
  } finally {
    cluster.forget(vm.node);
  }
  if (vm.ha) await new HaEntry(cluster, vm.vmId).removeOwnGroup().catch(unlessDenied);
}

/**
 * Detaching a volume lists it as unused, and deleting that entry erases it. Overwriting the entry with a volume of our
 * own is the one way to make the VM forget it.
 */
async function spareForeignDisks(editor: Editor, vm: ProxmoxVm, ours: Disk[], leftovers: Leftover[]): Promise<void> {
  const firmware = await detachedFirmwareVolumes(editor);
  await editor.write(Object.fromEntries(foreignDisksAtRisk(vm, ours).map((disk) => [diskAddress(disk), undefined])));
  // A leftover that is still here is held by a snapshot, and goes together with that.
  const own = [...ours.map(({ volume }) => volume), ...(await provenDisksOf(editor, leftovers))];
  const { current } = editor;
  const unused = keysLike(current, UNUSED_KEY).filter(
    (key) => !isStagingSlot(key) && !own.includes(volumeIn(current, key)),
  );
  const foreign = unused.filter((key) => !firmware.includes(key));
  const volumes = foreign.map((key) => volumeIn(current, key)).join(", ");
  if (foreign.length === 0) return;
  if (!own[0])
    throw refusal(`Proxmox would erase ${volumes} with it, which is detached. Reassign or remove that first.`);
  await editor.write(Object.fromEntries(foreign.map((key) => [key, own[0]])));
  editor.reporter?.warn(
    `spared ${volumes}, which this resource doesn't manage. It is still named after VM ${vm.vmId}.`,
  );
}
