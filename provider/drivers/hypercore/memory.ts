import { formatSize } from "../../schema/scalars";
import type { Settings } from "../model";
import type { Vm } from "./observe";
import type { Site } from "./site";
import type { ClusterNode } from "./wire";

/** Why a VM that runs now could not start again with `settings`. It refuses only a rise that fits on no allowed node. */
export async function memoryProblem(site: Site, vm: Vm, settings: Settings): Promise<string | undefined> {
  const { node, memory } = vm.stored.settings;
  const [held, needed] = [Number(memory ?? 0), Number(settings.memory ?? 0)];
  if (vm.power === "stopped" || needed <= held) return undefined;

  const pinned = [settings["hypercore.affinity.preferredNode"], settings["hypercore.affinity.backupNode"]];
  const isAllowed = ({ lanIP }: ClusterNode): boolean =>
    !settings["hypercore.affinity.strict"] || pinned.includes(lanIP);
  // The stop frees what the VM holds on its own node.
  const hasRoom = ({ lanIP, memSize = Infinity, totalMemUsageBytes = 0 }: ClusterNode): boolean =>
    memSize - totalMemUsageBytes + (lanIP === node ? held : 0) >= needed;
  if ((await site.api.list("Node")).filter(isAllowed).some(hasRoom)) return undefined;
  return `needs ${formatSize(needed)} of memory, and no node that the VM may run on has that free`;
}
