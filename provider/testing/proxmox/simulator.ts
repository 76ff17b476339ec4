import type { LoggedRequest } from "../exchange";
import type { FaultRule, Faults } from "../faults";
import type { Listener, SimulatorServer } from "../server";
import { ROOT, type AclEntry, type Token } from "./access";
import { storageLock, type Cluster } from "./cluster";
import { ContentMeter } from "./content";
import type { GuestBehaviour } from "./guest";
import { mapEntryFor, type DeviceKind } from "./hardware";
import { dispatch, ProxmoxHttp } from "./http";
import type { HostHardware, NodeOptions, ProxmoxVersion, Timings } from "./options";
import type { Values } from "./schema";
import { seedVm, type VmSeed } from "./seeds";
import type { Volume } from "./storage";
import { Task, type TaskIdentity } from "./tasks";
import { ProxmoxVm } from "./vm-handle";

export interface ProxmoxNode {
  name: string;
  listener: Listener;
}

export interface StartFailure {
  /** Given the config that the VM would start with. Default: every start. */
  when?: (config: Values, vmid: number) => boolean;
  /** Default 1; `Infinity` is allowed. */
  times?: number;
  reason?: string;
}

export interface TaskRecord extends TaskIdentity {
  upid: string;
  /** Undefined while it runs. */
  exitstatus?: string;
  log: string[];
}

/** A running installation, and the means to look into it and meddle with it from outside its API. */
export class ProxmoxSimulator {
  readonly username = ROOT;
  /** The name and id of the template that the default set-up has. */
  readonly template = "template";
  readonly templateId = 9000;
  readonly version: ProxmoxVersion;
  readonly server: SimulatorServer;
  readonly nodes: ProxmoxNode[] = [];
  readonly ca: string;
  readonly fingerprint: string;
  readonly faults: Faults;
  readonly requests: LoggedRequest[];
  /** These two can be changed at any time. */
  readonly timings: Timings;
  /** What every guest does, unless `setGuest` said otherwise. */
  readonly guests: GuestBehaviour;

  constructor(
    private readonly cluster: Cluster,
    readonly password: string,
    /** Where the template's disks are. */
    readonly storage: string,
  ) {
    const { server } = cluster;
    this.server = server;
    this.version = cluster.version;
    this.ca = server.ca;
    this.fingerprint = server.fingerprint;
    this.faults = server.faults;
    this.requests = server.requests;
    this.timings = cluster.timings;
    this.guests = cluster.guest;
  }

  get urls(): string[] {
    return this.nodes.map((node) => node.listener.url);
  }

  /** The first node's address, name and bridge. */
  get url(): string {
    return this.urls[0] ?? "";
  }

  get node(): string {
    return this.nodes[0]?.name ?? "";
  }

  get network(): string {
    return this.cluster.node(this.node).bridges[0] ?? "";
  }

  async addNode(node: string | NodeOptions): Promise<void> {
    const options = typeof node === "string" ? { name: node } : node;
    this.cluster.addNode(options);
    const listener = await this.server.listen(options.name, new ProxmoxHttp(this.cluster));
    this.nodes.push({ name: options.name, listener });
  }

  /** Templates included. */
  vms(): ProxmoxVm[] {
    return [...this.cluster.vms.values()].map((vm) => new ProxmoxVm(this.cluster, vm));
  }

  /** Throws unless exactly one VM has that name or id, so that a duplicate can't pass unnoticed. */
  vm(nameOrId: string | number): ProxmoxVm {
    const [vm, ...others] = this.vms().filter(({ name, vmid }) => name === nameOrId || vmid === nameOrId);
    if (vm && others.length === 0) return vm;
    throw new Error(`Expected one VM called "${nameOrId}", found ${vm ? others.length + 1 : 0}.`);
  }

  addVm(seed: VmSeed): ProxmoxVm {
    const { node = this.node, storage = this.storage } = seed;
    return new ProxmoxVm(this.cluster, seedVm(this.cluster, { ...seed, node, storage }));
  }

  /** Makes QEMU exit at start, with the reason only in the task's log. */
  failStarts({ when, times = 1, reason = "kvm: simulated start failure" }: StartFailure = {}): FaultRule {
    const obstacle = (config: Values, vmid: number): string | undefined => {
      if (rule.hits >= times || when?.(config, vmid) === false) return undefined;
      rule.hits++;
      return reason;
    };
    const rule = { hits: 0, remove: () => void this.cluster.startObstacles.delete(obstacle) };
    this.cluster.startObstacles.add(obstacle);
    return rule;
  }

  /** Every disk and file. `node` is undefined on shared storage. */
  volumes(): (Volume & { node?: string })[] {
    return this.cluster
      .allStores()
      .flatMap(({ volumes, shared, node }) =>
        volumes.map((volume) => ({ ...volume, node: shared ? undefined : node })),
      );
  }

  /** Puts a file such as `local:iso/tools.iso` or `local:snippets/user.yaml` on a storage. */
  addFile(volid: string, bytes: Buffer, node = this.node): void {
    this.cluster.storeOf(node, volid).addFile(volid, new ContentMeter().add(bytes).finish());
  }

  /** Puts a small CD image on a storage, by default `local`. Gives its volume id, such as `local:iso/tools.iso`. */
  addIso(name: string, { storage = "local", node = this.node } = {}): string {
    const volid = `${storage}:iso/${name}`;
    const bytes = Buffer.alloc(64 * 1024);
    bytes.write(`\x01CD001\x01\0${name}`, 0x8000);
    this.addFile(volid, bytes, node);
    return volid;
  }

  /** A node's own devices. Change the lists to plug one in or pull one out. */
  hardware(node = this.node): HostHardware {
    const { disks, pci, usb } = this.cluster.node(node);
    return { disks, pci, usb };
  }

  /** Gives devices a name in the cluster. For each node: PCI addresses, or a USB device's id or port. */
  addMapping(kind: DeviceKind, name: string, devices: Record<string, string | string[]>): void {
    const map = Object.entries(devices).flatMap(([node, places]) =>
      [places].flat().map((place) => mapEntryFor(kind, this.cluster.node(node), place)),
    );
    this.cluster.mappings[kind].set(name, { map, settings: {} });
  }

  /** By name. On 8.4 these are the groups. */
  haRules(): Record<string, Values> {
    return structuredClone(Object.fromEntries([...this.cluster.haRules, ...this.cluster.haGroups]));
  }

  /** Lets the nodes download these bytes from that URL. Otherwise they reach only loopback. */
  publish(url: string, bytes: Buffer): void {
    this.cluster.published.set(url, bytes);
  }

  /** Blocks every allocation on a storage. Returns the release. */
  holdStorageLock(storage: string, node = this.node): () => void {
    return this.cluster.locks.seize(storageLock(this.cluster.store(node, storage)));
  }

  /** Oldest first. */
  tasks(): TaskRecord[] {
    return [...this.cluster.tasks.values()].map(({ identity, upid, exitstatus, log }) => ({
      ...identity,
      upid,
      exitstatus,
      log: [...log],
    }));
  }

  /** Resolves once no task, HA round or guest shutdown is under way. */
  async idle(): Promise<void> {
    while (this.cluster.activity.size > 0) await Promise.all(this.cluster.activity);
  }

  /** Any API call as root@pam, past the faults and the log. It waits for the task, and rejects if that fails. */
  async api(method: string, path: string, params: Record<string, unknown> = {}): Promise<unknown> {
    const { data } = await dispatch(this.cluster, { listener: this.node, method, path, raw: params, callerId: ROOT });
    if (!(data instanceof Task)) return data;
    await data.ended;
    if (data.failed) throw new Error(`${method} ${path} failed: ${data.exitstatus}`);
    return data.upid;
  }

  addUser(userid: string, password?: string): void {
    this.cluster.access.addUser(userid, { password });
  }

  addRole(roleid: string, privileges: string[]): void {
    this.cluster.access.setRole(roleid, privileges);
  }

  /** Gives a user, or a token as `user@realm!name`, a role on a path and all below it. */
  grant(ugid: string, path: string, roleid: string): void {
    const { access } = this.cluster;
    if (!access.roles.has(roleid)) throw new Error(`There is no role "${roleid}". Make it with addRole.`);
    access.grant({ path: access.checkPath(path), ugid, roleid, propagate: 1 });
  }

  acl(): AclEntry[] {
    return this.cluster.access.entries();
  }

  /** Returns `user@realm!name=secret`. Unless `privsep` is 1, it has its user's privileges. */
  addToken(tokenid = `${ROOT}!test`, fields: Partial<Token> = {}): string {
    return `${tokenid}=${this.cluster.access.addToken(tokenid, { privsep: 0, ...fields }).secret}`;
  }

  tokens(): (Token & { tokenid: string })[] {
    return [...this.cluster.access.users].flatMap(([userid, { tokens }]) =>
      [...tokens].map(([name, token]) => ({ ...token, tokenid: `${userid}!${name}` })),
    );
  }

  deleteToken(tokenid: string): void {
    this.cluster.access.removeToken(tokenid);
  }

  expireLogins(): void {
    this.cluster.access.tickets.clear();
  }

  /** An offline node refuses connections, and the others answer 595 for it. Its VMs run on. */
  async setOnline(name: string, online: boolean): Promise<void> {
    this.cluster.node(name).online = online;
    await this.nodes.find((node) => node.name === name)?.listener[online ? "up" : "down"]();
  }

  /** Every node refuses connections. The VMs run on. */
  down(): Promise<void> {
    return this.server.down();
  }

  up(): Promise<void> {
    return this.server.up();
  }

  /** Rejects if a hook or the simulator itself threw. */
  close(): Promise<void> {
    return this.server.close();
  }
}
