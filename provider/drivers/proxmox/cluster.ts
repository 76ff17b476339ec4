import { failedAs } from "../../errors";
import type { ProxmoxConnection } from "../../spec/connection";
import type { Clock } from "../../time";
import { Listing, listings } from "../listing";
import { Api, route } from "./api";
import { ignoring, refusal } from "./failures";
import { type TaskRow, Tasks } from "./tasks";

/** Where a VM's API is. It moves when the VM does. */
export interface Place {
  node: string;
  vmId: string;
}

/** A row of `/cluster/resources`. Its name lags, and may be that of an earlier VM with the same id. */
export interface GuestRow {
  type: string;
  vmid: number;
  node: string;
  pool?: string;
  name?: string;
  hastate?: string;
}

export interface NodeRow {
  node: string;
  status: string;
  /** Only with Sys.Audit. */
  maxcpu?: number;
}

/** A row of a node's own list, which is live. */
export interface VmRow {
  vmid: number;
  name?: string;
  lock?: string;
  template?: number;
}

export interface StorageRow {
  storage: string;
  type: string;
  content: string;
  shared?: number;
  active?: number;
}

export function vmPath({ node, vmId }: Place, rest = ""): string {
  return route`/nodes/${node}/qemu/${vmId}` + rest;
}

/** For a look-up that only improves a message or a choice, and that a narrow login may not make. */
export function unlessDenied(error: unknown): undefined {
  if (failedAs(error, "denied")) return undefined;
  throw error;
}

/** The API, and what a run has learnt about the cluster behind it. */
export class Cluster {
  readonly api: Api;
  readonly tasks: Tasks;
  readonly guests: Listing<Map<string, GuestRow>>;
  readonly nodes: Listing<NodeRow[]>;
  readonly pools: Listing<{ poolid: string }[]>;
  readonly members: Listing<{ name: string; type: string; local?: number; ip?: string }[]>;
  readonly vmsOn: (node: string) => Listing<VmRow[]>;
  readonly tasksOn: (node: string) => Listing<TaskRow[]>;
  readonly storagesOn: (node: string) => Listing<StorageRow[]>;
  readonly bridgesOn: (node: string) => Listing<{ iface: string }[]>;
  /** Privileges by path. The empty path gives every path at which the login has any. */
  readonly grantsAt: (path: string) => Listing<Record<string, Record<string, number>>>;
  /** The ids that this process has tried to make a VM under. */
  readonly triedIds = new Set<number>();

  constructor(
    readonly connection: ProxmoxConnection,
    readonly clock: Clock,
  ) {
    const api = (this.api = new Api(connection, clock));
    this.tasks = new Tasks(api, clock);
    this.guests = new Listing(clock, async () => {
      const rows = await api.get<GuestRow[]>("/cluster/resources", { type: "vm" });
      return new Map(rows.map((row) => [String(row.vmid), row]));
    });
    this.nodes = new Listing(clock, () => api.get("/nodes"));
    this.pools = new Listing(clock, () => api.get("/pools"));
    this.members = new Listing(clock, () => api.get("/cluster/status"));
    this.vmsOn = listings(clock, (node) => api.get(route`/nodes/${node}/qemu`));
    this.tasksOn = listings(clock, (node) => this.tasks.list(node, { source: "active" }));
    this.storagesOn = listings(clock, (node) => api.get(route`/nodes/${node}/storage`, { enabled: true }));
    this.bridgesOn = listings(clock, (node) => api.get(route`/nodes/${node}/network`, { type: "any_bridge" }));
    this.grantsAt = listings(clock, (path) => api.get("/access/permissions", { path: path || undefined }));
  }

  /** Each installation makes its own certificate authority, and the nodes of a cluster share one. */
  async identity(): Promise<string> {
    const files = await this.api.get<{ filename: string; fingerprint: string }[]>("/nodes/localhost/certificates/info");
    const authority = files.find(({ filename }) => filename === "pve-root-ca.pem");
    if (!authority) throw refusal(`${this.api.label} has no pve-root-ca.pem. Run \`pvecm updatecerts\` on it.`);
    return authority.fingerprint;
  }

  async onlineNodes(): Promise<string[]> {
    // A node reads "unknown" whenever its statistics are late, and its API works all the same.
    const online = (await this.nodes.recent()).filter(({ status }) => status !== "offline");
    return online.map(({ node }) => node).sort();
  }

  /** For what has no source to follow: the declared node, or else the one that answers. */
  async defaultNode(): Promise<string> {
    if (this.connection.node) return this.connection.node;
    const [first = "", ...others] = await this.onlineNodes();
    const members = others.length > 0 ? await this.members.recent().catch(unlessDenied) : undefined;
    return members?.find(({ local }) => local)?.name ?? first;
  }

  /** The one answer about an id that permissions don't filter. */
  async isFree(vmId: string | number): Promise<boolean> {
    const free = await this.api.get("/cluster/nextid", { vmid: vmId }).catch(ignoring(/already exists/));
    return free !== undefined;
  }

  async may(path: string, privilege: string): Promise<boolean> {
    return privilege in ((await this.grantsAt(path).recent())[path] ?? {});
  }

  /** The storages of a node that take this kind of content, by name. */
  async storagesFor(node: string, content: "images" | "iso" | "import"): Promise<StorageRow[]> {
    const usable = (await this.storagesOn(node).recent()).filter((row) => row.content.split(",").includes(content));
    return usable.sort((one, other) => one.storage.localeCompare(other.storage));
  }

  async defaultStorage(node: string): Promise<string> {
    const active = (await this.storagesFor(node, "images")).filter((row) => row.active);
    const [only, ...others] = active.map(({ storage }) => storage);
    // These are what the installer makes for disks.
    const usual = active.find(({ storage }) => ["local-lvm", "local-zfs"].includes(storage))?.storage;
    const chosen = others.length === 0 ? only : usual;
    if (chosen) return chosen;
    const offer = only ? `Choose one of ${[only, ...others].join(", ")}` : "This login sees none that takes disks";
    throw refusal(`storage: is required on ${node}. ${offer}.`);
  }

  /** Call it when a VM has been made, moved, renamed or removed. */
  forget(...nodes: string[]): void {
    this.guests.forget();
    for (const node of nodes) this.vmsOn(node).forget();
  }
}
