import { failedAs } from "../../errors";
import type { Problem } from "../../schema/problem";
import { type Change, pathOf, type SettingChange, type Settings } from "../model";
import { isoFor } from "./cdroms";
import { Disks } from "./disks";
import type { Vm } from "./observe";
import { firstFreeSlot, settingsAfter } from "./rules";
import type { Names } from "./settings";
import type { Site } from "./site";

const OPERATING_SYSTEMS = ["os_other", "os_windows_server_2012"];

/** Memory isn't checked: whether it fits depends on what else runs at the moment of the start. */
export async function validate(site: Site, vm: Vm, changes: Change[]): Promise<Problem[]> {
  const names = await site.names();
  const after = settingsAfter(vm, changes);
  const settings = changes.flatMap((change) => {
    const message = change.kind === "setting" && settingProblem(change, after, names);
    return message ? [{ path: pathOf(change), message }] : [];
  });
  const discs = changes.map(async (change): Promise<Problem[]> => {
    if (change.kind !== "cdrom" || !change.to) return [];
    return isoFor(site, change.to).then(
      () => [],
      (error: unknown) => {
        if (!failedAs(error, "refused")) throw error;
        return [{ path: `${pathOf(change)}.source`, message: error.message }];
      },
    );
  });
  return [
    ...settings,
    ...slotProblems(vm, changes),
    ...(await Promise.all(discs)).flat(),
    ...(await restoreProblems(site, vm, changes)),
  ];
}

/** A VM that is off is not refused, since the update that fails still starts it. */
async function restoreProblems(site: Site, vm: Vm, changes: Change[]): Promise<Problem[]> {
  const restore = changes.find((change) => change.kind === "restore");
  if (!restore || vm.power === "stopped" || (await new Disks(site, vm).canRestore(restore.swap))) return [];
  const problem = "an unfinished run replaced the boot disk, and the snapshot that held the old one has been deleted";
  return [{ path: "source", message: `${problem}. Declare that run's source again, and run \`pulumi up\`` }];
}

function noneOf(noun: string, wanted: unknown, offered: string[]): string | undefined {
  if (wanted === "" || offered.includes(String(wanted))) return undefined;
  const list = offered.map((each) => JSON.stringify(each)).join(", ") || "none";
  return `the cluster has no ${noun} ${JSON.stringify(wanted)}. It has ${list}`;
}

function settingProblem({ key, to }: SettingChange, after: Settings, { nodes, schedules }: Names): string | undefined {
  if (key === "cores") {
    const most = Math.max(...nodes.map(({ numThreads }) => numThreads || Infinity));
    return nodes.length > 0 && Number(to) > most ? `is more than the ${most} threads of the largest node` : undefined;
  }
  if (key === "hypercore.operatingSystem") return noneOf("operating system", to, OPERATING_SYSTEMS);
  if (key === "hypercore.snapshotSchedule")
    return noneOf(
      "schedule",
      to,
      schedules.map(({ name }) => name),
    );
  if (!key.startsWith("hypercore.affinity.")) return undefined;

  const affinity = (field: string): unknown => after[`hypercore.affinity.${field}`];
  if (affinity("strict") && !affinity("preferredNode") && !affinity("backupNode")) {
    return "a strict affinity with no node leaves the VM nowhere to start. Name a preferredNode";
  }
  return key.endsWith("Node")
    ? noneOf(
        "node at",
        to,
        nodes.map(({ lanIP }) => lanIP),
      )
    : undefined;
}

/** The cluster picks the slot of an IDE disk, and of any disk that changes bus. We count only on the first free one. */
function slotProblems(vm: Vm, changes: Change[]): Problem[] {
  let disks = vm.stored.disks;
  return changes.flatMap((change): Problem[] => {
    if (change.kind === "reimage" && change.swap.disk?.bus === "ide") {
      const { id, slot } = change.swap.disk;
      const moves =
        firstFreeSlot(
          "ide",
          vm,
          disks.filter((disk) => disk.id !== id),
        ) < slot;
      const message = 'a new IDE boot disk might not get the old one\'s slot. Set disks.boot.bus to "virtio" first';
      return moves ? [{ path: "source", message }] : [];
    }
    if (change.kind !== "disk") return [];
    const { from, to } = change;
    disks = disks.filter(({ id }) => !from || id !== from.id);
    if (!to) return [];
    const free = firstFreeSlot(to.bus, vm, disks);
    disks = [...disks, to];
    const clusterPicks = from ? from.bus !== to.bus : to.bus === "ide";
    const message = `can only be ${free}, the first free one, since HyperCore picks it. Leave it out`;
    return clusterPicks && to.slot !== free ? [{ path: `${pathOf(change)}.slot`, message }] : [];
  });
}
