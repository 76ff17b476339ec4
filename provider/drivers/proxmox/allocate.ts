import { randomInt } from "node:crypto";
import { SteadyError } from "../../errors";
import { retry, type RetryPolicy } from "../../retry";
import type { Reporter } from "../contract";
import { type Params, route } from "./api";
import { type Cluster, type Place, vmPath } from "./cluster";
import { Editor } from "./editor";
import { LOCK_TIMEOUT, NO_WORKER, refusal, says } from "./failures";
import { migrate } from "./migrate";
import { readConfigs, uuidOf } from "./observe";
import { NEXT_ID } from "./replies";
import { uploadedSeed } from "./seeds";
import type { CloneRoute } from "./sources";

// Making a VM. Proxmox reserves no ids, so two callers can pick the same one, and one of them loses.

export interface Identity {
  name: string;
  /** Tells the VM from any other that takes its id. */
  description: string;
  pool?: string;
  /** Default: a free one. */
  vmId?: number;
}

const ID_TAKEN = /^unable to create VM.* already exists/;
const RETRY: RetryPolicy = {
  tries: 12,
  firstPause: 100,
  jitter: true,
  when: (error) => [ID_TAKEN, LOCK_TIMEOUT, NO_WORKER].some((cause) => says(error, cause)),
};

/** Proxmox's own defaults suit no current guest. Cloud images also expect a serial console. */
export const BLANK = {
  scsihw: "virtio-scsi-single",
  ostype: "l26",
  cpu: "x86-64-v2-AES",
  agent: "1",
  serial0: "socket",
};

export function idTaken(vmId: number): string {
  return `proxmox.vmId: ${vmId} is taken. Choose another, or leave it out to get a free one.`;
}

/** It has no record, so nothing proves it ours, and only root can remove a locked VM. */
function emptyVmLeft(vmId: number): string {
  return `Proxmox failed to start a task, and may have left an empty, locked VM ${vmId}. If so, remove it by hand.`;
}

/** `skip` passes over that many free ids, so that two runs that picked the same id don't do so again. */
async function freeId(cluster: Cluster, skip: number): Promise<number> {
  const [lowest, listed] = await Promise.all([cluster.api.get("/cluster/nextid", NEXT_ID), cluster.guests.recent()]);
  for (let id = lowest, left = skip; ; id++) {
    if (cluster.triedIds.has(id) || (id > lowest && listed.has(String(id))) || left-- > 0) continue;
    cluster.triedIds.add(id);
    if (id === lowest || (await cluster.isFree(id))) return id;
  }
}

/**
 * A failed task leaves nothing, so it is safe to try again. One whose outcome is unknown is left to the caller's
 * `find`.
 */
async function makeUnderFreeId(
  cluster: Cluster,
  node: string,
  { vmId: wanted, description }: Identity,
  reporter: Reporter | undefined,
  make: (vmId: number) => Promise<void>,
): Promise<Editor> {
  let vmId = wanted ?? (await freeId(cluster, 0));
  let failures = 0;
  const attempt = async (again: boolean): Promise<void> => {
    if (again && !wanted && !(await cluster.isFree(vmId))) vmId = await freeId(cluster, randomInt(4 * ++failures));
    try {
      await make(vmId).finally(() => cluster.forget(node));
    } catch (error) {
      if (wanted && says(error, ID_TAKEN)) throw refusal(idTaken(wanted));
      if (says(error, NO_WORKER) && !(await cluster.isFree(vmId))) reporter?.warn(emptyVmLeft(vmId));
      throw error;
    }
  };
  await retry(cluster.clock, RETRY, attempt).catch((error: unknown) => {
    throw says(error, ID_TAKEN) ? new SteadyError("busy", "Others keep taking the free ids.") : error;
  });
  const place: Place = { node, vmId: String(vmId) };
  const configs = await readConfigs(cluster, place);
  const { current } = configs;
  if (current.description?.trim() !== description)
    throw new SteadyError("busy", `VM ${vmId} is not the one that was made.`);
  return new Editor(cluster, { ...place, uuid: uuidOf(current, place.vmId) }, configs, reporter);
}

export function makeBlank(
  cluster: Cluster,
  node: string,
  identity: Identity,
  config: Params,
  reporter: Reporter,
): Promise<Editor> {
  const { name, description, pool } = identity;
  return makeUnderFreeId(cluster, node, identity, reporter, (vmid) => {
    const params = { ...BLANK, ...config, vmid, name, description, pool };
    return cluster.tasks.run("POST", route`/nodes/${node}/qemu`, params, { what: "the new VM", reporter });
  });
}

/** The clone may still be on its source's node: `finishClone` sees to that. */
export function makeClone(
  cluster: Cluster,
  cloning: CloneRoute,
  identity: Identity,
  reporter?: Reporter,
): Promise<Editor> {
  const { source, full, direct } = cloning;
  const { name, description, pool } = identity;
  const node = direct ? cloning.node : source.node;
  const placement = full
    ? { storage: cloning.storageAtSource ? cloning.storage : undefined, format: cloning.format }
    : {};
  return makeUnderFreeId(cluster, node, identity, reporter, (newid) => {
    const params = {
      newid,
      name,
      description,
      pool,
      full,
      ...placement,
      target: node === source.node ? undefined : node,
    };
    return cluster.tasks.run("POST", vmPath(source, "/clone"), params, {
      what: `the clone of ${source.name}`,
      reporter,
    });
  });
}

/** Removes an inherited seed, and moves the clone to its node. It can be run again after a failure. */
export async function finishClone(editor: Editor, { node, storage, storageAtSource }: CloneRoute): Promise<void> {
  // With its source's seed, it would take on the source's name and addresses.
  const inherited = uploadedSeed(editor.stored);
  if (inherited) await editor.write({ [inherited.key]: undefined });
  await migrate(editor, {}, { node, storage: storageAtSource ? undefined : storage });
}
