import { failedAs } from "../../errors";
import { NotYet } from "../../time";
import { vmPath } from "./cluster";
import { storageOf } from "./config";
import type { Editor } from "./editor";
import { askHa, untilSeen } from "./ha";
import type { ProxmoxVm } from "./observe";
import { EMPTY_CD, removeUnusedSeeds, seedPrefix, uploadedSeed } from "./seeds";
import { LONGEST_TASK } from "./tasks";

export interface Destination {
  node: string;
  /** For local disks: one storage, or `from:to` pairs. Default: those of the same names. */
  storage?: string;
}

/** Moves a VM with its local disks, live if it runs. The editor follows it. */
export async function migrate(
  editor: Editor,
  state: Pick<ProxmoxVm, "running" | "ha">,
  to: Destination,
): Promise<void> {
  const { cluster, vm, reporter } = editor;
  if (vm.node === to.node) return;
  const seed = await localSeed(editor);
  if (seed) await editor.write({ [seed.key]: EMPTY_CD });

  const online = state.running !== undefined;
  const params = { target: to.node, targetstorage: to.storage, ...(online && { online, "with-local-disks": true }) };
  const waiting = { what: `the move to ${to.node}`, reporter };
  const request = (): Promise<void> => cluster.tasks.run("POST", vmPath(vm, "/migrate"), params, waiting);
  try {
    if (state.ha) {
      const failed = await askHa(cluster, vm, "qmigrate", request);
      await untilSeen(cluster, vm, waiting, LONGEST_TASK, async ({ node, busy }) => {
        if (node === to.node && !busy) return true;
        const error = await failed();
        if (error) throw error;
        return new NotYet(`it is on ${node}`);
      });
    } else await request();
  } catch (error) {
    if (seed) await editor.write({ [seed.key]: `${seed.volume},media=cdrom` }).catch(() => {});
    if (failedAs(error, "unreachable", "busy")) await cluster.tasks.idle(vm, reporter);
    throw error;
  } finally {
    cluster.forget(vm.node, to.node);
  }

  editor.vm = { ...vm, node: to.node };
  await editor.reload();
  if (!seed?.volume.includes(seedPrefix(vm))) return;
  reporter?.warn(`its cloud-init seed was on ${vm.node} alone, and was ejected. The guest keeps its configuration.`);
  await removeUnusedSeeds(editor, vm.node);
}

/** Proxmox won't move a VM whose CD is on a local storage, and has no call to copy an ISO. */
async function localSeed({ cluster, vm, current }: Editor): Promise<ReturnType<typeof uploadedSeed>> {
  const seed = uploadedSeed(current);
  const storages = seed ? await cluster.storagesOn(vm.node).recent() : [];
  return storages.some(({ storage, shared }) => shared && storage === storageOf(seed?.volume)) ? undefined : seed;
}
