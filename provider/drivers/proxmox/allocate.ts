import { randomInt } from "node:crypto";
import { failedAs, SteadyError } from "../../errors";
import { SECOND } from "../../time";
import type { Reporter } from "../contract";
import { type Params, route } from "./api";
import { type Cluster, type Place, vmPath } from "./cluster";
import { Editor } from "./editor";
import { LOCK_TIMEOUT, refusal, says } from "./failures";
import { migrate } from "./migrate";
import { readConfigs, uuidOf } from "./observe";
import { uploadedSeed } from "./seeds";
import type { CloneRoute } from "./sources";

// Bringing a VM into being. Proxmox reserves no ids, so two callers can pick the same one, and one of them loses.

export interface Identity {
  name: string;
  /** Tells the VM from any other that takes its id. */
  description: string;
  pool?: string;
  /** Default: a free one. */
  vmId?: number;
}

const MAX_TRIES = 12;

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

/** `skip` passes over that many free ids, so that two runs which collided don't go on in step. */
async function freeId(cluster: Cluster, skip: number): Promise<number> {
  const [lowest, listed] = await Promise.all([cluster.api.get<string>("/cluster/nextid"), cluster.guests.recent()]);
  for (let id = Number(lowest), left = skip; ; id++) {
    if (cluster.triedIds.has(id) || (id > Number(lowest) && listed.has(String(id))) || left-- > 0) continue;
    cluster.triedIds.add(id);
    if (id === Number(lowest) || (await cluster.isFree(id))) return id;
  }
}

/** A failed task leaves nothing, so it is safe to try again. One whose outcome is unknown is left to the caller's `find`. */
async function claim(
  cluster: Cluster,
  node: string,
  { vmId: wanted, description }: Identity,
  reporter: Reporter | undefined,
  make: (vmId: number) => Promise<void>,
): Promise<Editor> {
  let vmId = wanted ?? (await freeId(cluster, 0));
  for (let tries = 1; ; tries++) {
    try {
      await make(vmId).finally(() => cluster.forget(node));
      break;
    } catch (error) {
      const taken = says(error, /^unable to create VM.* already exists/);
      if (taken && wanted) throw refusal(idTaken(wanted));
      if (!taken && !says(error, LOCK_TIMEOUT)) throw error;
      if (tries >= MAX_TRIES)
        throw failedAs(error, "busy") ? error : new SteadyError("busy", "Others keep taking the free ids.");
      if (!taken) await cluster.clock.sleep(randomInt(Math.min(50 * 2 ** tries, 15 * SECOND)));
      // The lock that timed out may have been the winner's.
      if (!wanted && (taken || !(await cluster.isFree(vmId)))) vmId = await freeId(cluster, randomInt(4 * tries));
    }
  }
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
  return claim(cluster, node, identity, reporter, (vmid) => {
    const params = { ...BLANK, ...config, vmid, name, description, pool };
    return cluster.tasks.run("POST", route`/nodes/${node}/qemu`, params, { what: "the new VM", reporter });
  });
}

/** The clone may still be on its source's node: `bringHome` sees to that. */
export function makeClone(cluster: Cluster, way: CloneRoute, identity: Identity, reporter?: Reporter): Promise<Editor> {
  const { source, full, direct } = way;
  const { name, description, pool } = identity;
  const node = direct ? way.node : source.node;
  const placement = full ? { storage: way.storageAtSource ? way.storage : undefined, format: way.format } : {};
  return claim(cluster, node, identity, reporter, (newid) => {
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

/** Finishes a clone, however far it got. */
export async function bringHome(editor: Editor, { node, storage, storageAtSource }: CloneRoute): Promise<void> {
  // With its source's seed, it would take on the source's name and addresses.
  const inherited = uploadedSeed(editor.stored);
  if (inherited) await editor.write({ [inherited.key]: undefined });
  await migrate(editor, {}, { node, storage: storageAtSource ? undefined : storage });
}
