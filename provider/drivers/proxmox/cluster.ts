import type { z } from "zod";
import { failedAs } from "../../errors";
import type { Clock } from "../../time";
import { Listing, listings } from "../listing";
import { Api, route } from "./api";
import type { Config } from "./config";
import type { ProxmoxConnection } from "./connection";
import { ignoring, refusal } from "./failures";
import * as replies from "./replies";
import type { Grants, GuestRow, HaResourceRow, MemberRow, NodeRow, StorageRow, TaskRow, VmRow } from "./replies";
import { readHoldings } from "./snapshots";
import { Tasks } from "./tasks";

/** Where a VM's API is. It moves when the VM does. */
export interface Place {
  node: string;
  vmId: string;
}

export function vmPath({ node, vmId }: Place, rest = ""): string {
  return route`/nodes/${node}/qemu/${vmId}` + rest;
}

/** For a look-up that only improves a message or a choice, and that a login with few privileges may not make. */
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
  readonly members: Listing<MemberRow[]>;
  readonly version: Listing<string>;
  readonly haResources: Listing<HaResourceRow[]>;
  readonly haRules: Listing<z.infer<typeof replies.HA_RULES>>;
  readonly haGroups: Listing<z.infer<typeof replies.HA_GROUPS>>;
  /** By the path of a storage's content. */
  readonly isosOn: (path: string) => Listing<z.infer<typeof replies.VOLUMES>>;
  readonly vmsOn: (node: string) => Listing<VmRow[]>;
  readonly tasksOn: (node: string) => Listing<TaskRow[]>;
  readonly storagesOn: (node: string) => Listing<StorageRow[]>;
  readonly bridgesOn: (node: string) => Listing<z.infer<typeof replies.BRIDGES>>;
  readonly machinesOn: (node: string) => Listing<{ version: string }[]>;
  /** By a VM's path, every config through which it can refer to a volume. */
  readonly holdingsOf: (path: string) => Listing<Config[]>;
  /** Privileges by path. The empty path gives every path at which the login has any. */
  readonly grantsAt: (path: string) => Listing<Grants>;
  /** The ids that this process has tried to make a VM under. */
  readonly triedIds = new Set<number>();
  /** The disks of a host that this process has planned to attach, each with its VM's name. */
  readonly promisedDisks = new Map<string, string>();
  /** The marks of the undone disks that this process has itself detached. */
  readonly ownMarks = new Set<string>();
  private readonly holdings = new Map<string, Listing<Config[]>>();

  constructor(
    readonly connection: ProxmoxConnection,
    readonly clock: Clock,
  ) {
    const api = (this.api = new Api(connection, clock));
    this.tasks = new Tasks(api, clock);
    this.guests = new Listing(clock, async () => {
      const rows = await api.get("/cluster/resources", replies.GUESTS, { type: "vm" });
      return new Map(rows.map((row) => [String(row.vmid), row]));
    });
    this.nodes = new Listing(clock, () => api.get("/nodes", replies.NODES));
    this.pools = new Listing(clock, () => api.get("/pools", replies.POOLS));
    this.members = new Listing(clock, () => api.get("/cluster/status", replies.MEMBERS));
    this.version = new Listing(clock, async () => (await api.get("/version", replies.VERSION)).version);
    this.haResources = new Listing(clock, () => api.get("/cluster/ha/resources", replies.HA_RESOURCES));
    this.haRules = new Listing(clock, () => api.get("/cluster/ha/rules", replies.HA_RULES));
    this.haGroups = new Listing(clock, () => api.get("/cluster/ha/groups", replies.HA_GROUPS));
    this.isosOn = listings(clock, (path) => api.get(path, replies.VOLUMES, { content: "iso" }));
    this.vmsOn = listings(clock, (node) => api.get(route`/nodes/${node}/qemu`, replies.VMS));
    this.tasksOn = listings(clock, (node) => this.tasks.list(node, { source: "active" }));
    this.storagesOn = listings(clock, (node) =>
      api.get(route`/nodes/${node}/storage`, replies.STORAGES, { enabled: true }),
    );
    this.bridgesOn = listings(clock, (node) =>
      api.get(route`/nodes/${node}/network`, replies.BRIDGES, { type: "any_bridge" }),
    );
    this.machinesOn = listings(clock, (node) =>
      api.get(route`/nodes/${node}/capabilities/qemu/machines`, replies.MACHINES),
    );
    this.holdingsOf = listings(clock, (path) => readHoldings(api, path), this.holdings);
    this.grantsAt = listings(clock, (path) =>
      api.get("/access/permissions", replies.GRANTS, { path: path || undefined }),
    );
  }

  /** Each installation makes its own certificate authority, and the nodes of a cluster share one. */
  async identity(): Promise<string> {
    const files = await this.api.get("/nodes/localhost/certificates/info", replies.CERTIFICATES);
    const authority = files.find(({ filename }) => filename === "pve-root-ca.pem");
    if (!authority?.fingerprint)
      throw refusal(`${this.api.label} has no pve-root-ca.pem. Run \`pvecm updatecerts\` on it.`);
    return authority.fingerprint;
  }

  async onlineNodes(): Promise<string[]> {
    // A node reads "unknown" whenever its statistics are late, and its API works all the same.
    const online = (await this.nodes.recent()).filter(({ status }) => status !== "offline");
    return online.map(({ node }) => node).sort();
  }

  /** The node for a VM that has no source: the declared node, or else the one that answers. */
  async defaultNode(): Promise<string> {
    if (this.connection.node) return this.connection.node;
    const [first = "", ...others] = await this.onlineNodes();
    const members = others.length > 0 ? await this.members.recent().catch(unlessDenied) : undefined;
    return members?.find(({ local }) => local)?.name ?? first;
  }

  /** Lists hide the VMs that the login may not see. This call doesn't. */
  async isFree(vmId: string | number): Promise<boolean> {
    const free = await this.api
      .get("/cluster/nextid", replies.NEXT_ID, { vmid: vmId })
      .catch(ignoring(/already exists/));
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

  forgetHoldings(): void {
    this.holdings.clear();
  }

  /** Call it when a VM has been made, moved, renamed or removed. */
  forget(...nodes: string[]): void {
    this.guests.forget();
    for (const node of nodes) this.vmsOn(node).forget();
  }
}
