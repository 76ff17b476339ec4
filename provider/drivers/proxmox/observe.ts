import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";
import { failedAs, SteadyError } from "../../errors";
import { NotYet, SECOND, withDeadline } from "../../time";
import type { ListedVm, Reporter, Search } from "../contract";
import { lazily } from "../listing";
import type { ObservedVm, Power, VmConfig, VmRef } from "../model";
import { route } from "./api";
import { readAttachments } from "./attachments";
import { type Cluster, type Place, vmPath } from "./cluster";
import { type Config, keysLike, parseProperties, storageOf, UNUSED_KEY, volumeIn } from "./config";
import { readDisks, readNics, seedKey } from "./devices";
import { NO_SUCH_VM, ProxmoxError, says } from "./failures";
import { splitNotes } from "./notes";
import { hasOwnDrive, savedKeys } from "./own-drive";
import type { VmFacts } from "./platform";
import { type GuestRow, PENDING, type Status, STATUS, type VmRow, VMS } from "./replies";
import type { Whereabouts } from "./setting";
import { readSettings } from "./settings";
import { LONGEST_TASK } from "./tasks";

export interface ProxmoxVm extends ObservedVm, VmFacts {
  /** Of the config as it was seen, so that a write planned on it fails if it has changed since. */
  digest: string;
}

/** A config file's applied and staged values. */
export interface Configs {
  current: Config;
  /** With what is staged, which is also what a plain `GET config` shows. */
  stored: Config;
  digest: string;
}

/** By QEMU's run state. While it saves, loads or migrates, the guest stands still only for a moment. */
const POWER: Record<string, Power> = {
  running: "running",
  colo: "running",
  inmigrate: "running",
  "finish-migrate": "running",
  postmigrate: "running",
  "save-vm": "running",
  "restore-vm": "running",
  debug: "paused",
  watchdog: "paused",
  paused: "paused",
  suspended: "paused",
  prelaunch: "paused",
  "io-error": "paused",
  shutdown: "stopping",
  "internal-error": "crashed",
  "guest-panicked": "crashed",
};
/** A backup needs a QEMU. It starts one for a VM that is off, keeps one whose guest goes off, and ends it afterwards. */
const GUEST_IS_OFF = ["prelaunch", "shutdown"];
/** A task that has just begun may not have written its VM's config yet. */
const TASK_HEAD_START = 2 * SECOND;
const MAX_MOVES = 3;
const STATUSES_TIMEOUT = 10 * SECOND;

/**
 * The raw configs of each observed VM. They are not fields of it, because an observed VM is stored in Pulumi's state.
 */
export const rawConfigs = new WeakMap<object, Configs>();

export async function readConfigs({ api }: Cluster, place: Place): Promise<Configs> {
  const rows = await api.get(vmPath(place, "/pending"), PENDING);
  const side = (pick: (row: (typeof rows)[number]) => string | undefined): Config =>
    Object.fromEntries(rows.flatMap((row) => (pick(row) === undefined ? [] : [[row.key, pick(row)]])));
  const current = side(({ value }) => value);
  const stored = side((row) => (row.delete ? undefined : (row.pending ?? row.value)));
  return { current, stored, digest: current.digest ?? "" };
}

/** A VM that has no SMBIOS UUID gets one made from its id and its time of creation. */
export function uuidOf(config: Config, vmId: string): string {
  const hash = (): string => createHash("sha256").update(`${vmId} ${config.meta}`).digest("hex");
  const uuid = parseProperties(config.smbios1).uuid?.toLowerCase();
  return uuid ?? hash().replace(/^(.{8})(.{4})(.{4})(.{4})(.{12}).*/, "$1-$2-$3-$4-$5");
}

/** As `key=volume`. Proxmox's own drive is given as the request that makes it again, and then its keys. */
function seedIn(config: Config): string | undefined {
  const key = seedKey(config);
  if (!key) return undefined;
  const volume = volumeIn(config, key);
  return `${key}=${hasOwnDrive(config) ? `${storageOf(volume)}:cloudinit ${savedKeys(config)}` : volume}`;
}

export function modelOf(config: Config, whereabouts: Whereabouts): VmConfig {
  const attachments = readAttachments(config);
  const seed = seedIn(config);
  const devices = { disks: readDisks(config, whereabouts), nics: readNics(config) };
  const detached = keysLike(config, UNUSED_KEY).flatMap((key) => volumeIn(config, key) ?? []);
  return {
    settings: readSettings(config, whereabouts),
    ...devices,
    ...(attachments.length > 0 && { attachments }),
    ...(seed && { seed }),
    ...(detached.length > 0 && { detached }),
  };
}

function powerOf(vmId: string, { status, qmpstatus = status, ha }: Status, { lock }: Config): Power {
  if (status === "stopped") return lock === "suspended" ? "saved" : "stopped";
  const state = status === "running" ? qmpstatus : status;
  if (lock === "backup" && GUEST_IS_OFF.includes(state)) return "stopped";
  const power = POWER[state];
  if (!power) {
    const problem = `VM ${vmId} is in the state "${state}", and we can't tell whether that is running or stopped.`;
    throw new SteadyError("busy", `${problem} Look at it in the web interface.`);
  }
  return power === "running" && ha?.state === "request_stop" ? "stopping" : power;
}

async function read(cluster: Cluster, { node, vmid, pool }: GuestRow, listed?: Status): Promise<ProxmoxVm> {
  const place = { node, vmId: String(vmid) };
  const [configs, status] = await Promise.all([
    readConfigs(cluster, place),
    listed ?? cluster.api.get(vmPath(place, "/status/current"), STATUS),
  ]);
  const { current, stored, digest } = configs;
  const { lock } = current;
  const ha = status.ha?.managed ? (status.ha.state ?? "queued") : undefined;
  const busy =
    lock && lock !== "suspended"
      ? `locked (${lock})`
      : ha && /^(migrate|relocate|fence|recovery)$/.test(ha) && `in the HA state ${ha}`;
  const whereabouts = { ...place, pool, underHa: ha !== undefined };
  const model = modelOf(stored, whereabouts);
  const guest = (): VmConfig => (isDeepStrictEqual(current, stored) ? model : modelOf(current, whereabouts));
  const power = powerOf(place.vmId, status, current);
  const hasGuest = status.status === "running" && power !== "stopped";
  const vm = {
    ...place,
    uuid: uuidOf(current, place.vmId),
    digest,
    ha,
    power,
    boot: hasGuest ? status.pid : undefined,
    stored: model,
    running: hasGuest ? guest() : undefined,
    record: splitNotes(stored.description).record,
    busy: busy || undefined,
  };
  rawConfigs.set(vm, configs);
  return vm;
}

/** With an empty `uuid`, whichever VM has the id. */
export async function observe(cluster: Cluster, { uuid, vmId }: VmRef): Promise<ProxmoxVm | undefined> {
  try {
    const vm = await follow(cluster, vmId);
    return !uuid || vm?.uuid === uuid ? vm : undefined;
  } catch (error) {
    // A read can't be wrong in itself, so another try may work.
    throw error instanceof ProxmoxError && failedAs(error, "refused") ? new SteadyError("busy", error.message) : error;
  }
}

/** A VM that has moved, one that is hidden from us and one that is gone all get the same answers from a node. */
async function follow(cluster: Cluster, vmId: string): Promise<ProxmoxVm | undefined> {
  for (let tries = 0; tries <= MAX_MOVES; tries++) {
    const row = (await cluster.guests.get(tries > 0)).get(vmId);
    if (!row) {
      if (await cluster.isFree(vmId)) return undefined;
      if (tries < MAX_MOVES) continue;
      const login = await cluster.api.caller();
      throw new SteadyError(
        "denied",
        `A guest with the id ${vmId} exists, but ${login} lacks VM.Audit on /vms/${vmId}.`,
      );
    }
    if (row.type !== "qemu" && tries > 0) return undefined;
    try {
      return await read(cluster, row);
    } catch (error) {
      const mayBeElsewhere = tries === 0 && error instanceof ProxmoxError && failedAs(error, "denied", "unreachable");
      if (!mayBeElsewhere && !says(error, NO_SUCH_VM)) throw error;
    }
  }
  throw new SteadyError("busy", `VM ${vmId} is not on the node that the cluster lists it on.`);
}

export async function liveRows(cluster: Cluster, fresh: boolean): Promise<VmRow[]> {
  const nodes = await cluster.onlineNodes();
  return (await Promise.all(nodes.map((node) => cluster.vmsOn(node).get(fresh)))).flat();
}

/** A node gives the status of all its VMs in one call. That leaves out the HA state, so VMs under HA are read alone. */
export async function list(cluster: Cluster): Promise<ListedVm<ProxmoxVm>[]> {
  const [nodes, guests] = await Promise.all([cluster.onlineNodes(), cluster.guests.fresh()]);
  const rows = [...guests.values()].filter(({ type }) => type === "qemu").sort((one, other) => one.vmid - other.vmid);
  const statuses = new Map(nodes.map((node) => [node, lazily(() => statusesOn(cluster, node))]));
  return rows
    .filter(({ node }) => statuses.has(node))
    .map((row) => {
      const vm = { uuid: "", vmId: String(row.vmid) };
      // Reading one VM alone follows it if it has moved, and works even if the node's list failed.
      const alone = (): Promise<ProxmoxVm | undefined> => observe(cluster, vm);
      const look: ListedVm<ProxmoxVm>["look"] = async (options) => {
        const status = row.hastate || options?.few ? undefined : (await statuses.get(row.node)?.())?.get(row.vmid);
        if (!status?.qmpstatus) return alone();
        return read(cluster, row, status).catch((error: Error) =>
          error instanceof ProxmoxError ? alone() : Promise.reject(error),
        );
      };
      return { vmId: vm.vmId, look };
    });
}

/** This call asks every QEMU on the node, so one that hangs can make it time out. Each VM is then read alone. */
async function statusesOn({ api, clock }: Cluster, node: string): Promise<Map<number, Status>> {
  const ask = (): Promise<VmRow[]> => api.get(route`/nodes/${node}/qemu`, VMS, { full: true });
  const rows = await withDeadline(clock, STATUSES_TIMEOUT, () => new Error("late"), ask).catch(() => []);
  return new Map(rows.map((row) => [row.vmid, row]));
}

export async function templateNames(cluster: Cluster): Promise<string[]> {
  return (await liveRows(cluster, false)).flatMap(({ template, name }) => (template && name ? name : [])).sort();
}

/** A clone has no name or description until its first disk is copied. Until then, it may be the VM that we look for. */
async function rowsOnceCreationsEnd(cluster: Cluster, name: string, reporter: Reporter): Promise<VmRow[]> {
  const { tasks, clock } = cluster;
  const nodes = await cluster.onlineNodes();
  const began = clock.now();
  let unknownTasks: string[] | undefined;
  return tasks.until({ what: "a clone that may be this VM", reporter }, LONGEST_TASK, async () => {
    const active = (await Promise.all(nodes.map((node) => cluster.tasksOn(node).fresh()))).flat();
    const creating = active.filter(({ type, upid }) => /^qm(clone|create)$/.test(type) && !tasks.watched.has(upid));
    unknownTasks = creating.map(({ upid }) => upid).filter((upid) => unknownTasks?.includes(upid) ?? true);
    const rows = await liveRows(cluster, true);
    const unfinished = rows.find((row) => row.lock && [name, undefined, `VM ${row.vmid}`].includes(row.name));
    if (unknownTasks.length === 0 || (!unfinished && clock.now() - began > TASK_HEAD_START)) return rows;
    return new NotYet(unfinished ? `VM ${unfinished.vmid} is still being made` : "its task has just begun");
  });
}

export async function find(
  cluster: Cluster,
  nameOrId: string,
  { afterCreations, trustListing }: Search = {},
): Promise<ProxmoxVm[]> {
  if (afterCreations)
    return findAmong(cluster, nameOrId, await rowsOnceCreationsEnd(cluster, nameOrId, afterCreations));
  const found = await findAmong(cluster, nameOrId, await liveRows(cluster, false));
  return found.length > 0 || trustListing ? found : findAmong(cluster, nameOrId, await liveRows(cluster, true));
}

async function findAmong(cluster: Cluster, nameOrId: string, rows: VmRow[]): Promise<ProxmoxVm[]> {
  // What a node that is down last reported may be stale, but reading the VM gives an error that says why.
  const online = await cluster.onlineNodes();
  const onOfflineNodes = [...(await cluster.guests.recent()).values()].filter(({ node }) => !online.includes(node));
  const isUuid = /^[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}$/i.test(nameOrId);
  const named = [...rows, ...onOfflineNodes].filter(({ vmid, name }) => name === nameOrId || String(vmid) === nameOrId);
  const ids = new Set((isUuid && named.length === 0 ? rows : named).map(({ vmid }) => String(vmid)));
  const found = await Promise.all([...ids].map((vmId) => observe(cluster, { uuid: "", vmId })));
  return found
    .filter((vm) => vm !== undefined)
    .filter((vm) => [vm.stored.settings.name, vm.vmId].includes(nameOrId) || vm.uuid === nameOrId.toLowerCase());
}
