import { randomUUID } from "node:crypto";
import type { LoggedRequest } from "../exchange";
import type { FaultRule, Faults } from "../faults";
import type { Listener, SimulatorServer } from "../server";
import type { Accounts, RoleName } from "./accounts";
import type { HypercoreBehaviour, HypercoreTimings } from "./behaviour";
import type { Cluster } from "./cluster";
import { GiB, type Guest, type Image, type Iso, type Settings, type Vm } from "./model";
import { settingsFromSeed, type ShareSeed, type VmSeed } from "./seeds";
import { definitionPath } from "./shares";
import { HypercoreVm } from "./vm-handle";
import { makeVm } from "./vms";

export interface HypercoreNode {
  /** The `listener` of its requests in the log. */
  name: string;
  uuid: string;
  listener: Listener;
}

export interface UserSeed {
  username: string;
  password: string;
  roles: RoleName[];
  oidc?: boolean;
  sessionLimit?: number;
  /** Seconds. */
  sessionExpiration?: number;
}

export interface StartFailure {
  /** Given the settings that the VM would start with. Default: every start. */
  when?: (settings: Settings) => boolean;
  /** Default 1; `Infinity` is allowed. */
  times?: number;
  reason?: string;
}

/** A running cluster, and the means to look into it and meddle with it from outside its API. */
export class HypercoreSimulator {
  /** An administrator. */
  readonly username = "admin";
  readonly password = "simulated-password";
  /** The name of the stopped VM that the default set-up has. */
  readonly template = "template";
  readonly url: string;
  readonly urls: string[];
  readonly ca: string;
  readonly fingerprint: string;
  readonly faults: Faults;
  readonly requests: LoggedRequest[];
  /** These three can be changed at any time. */
  readonly behaviour: HypercoreBehaviour;
  readonly timings: HypercoreTimings;
  /** What every guest does, unless `setGuest` said otherwise. */
  readonly guests: Guest;

  constructor(
    readonly server: SimulatorServer,
    readonly nodes: HypercoreNode[],
    private readonly state: Cluster,
    private readonly accounts: Accounts,
  ) {
    this.urls = nodes.map((node) => node.listener.url);
    this.url = this.urls[0] ?? "";
    this.ca = server.ca;
    this.fingerprint = server.fingerprint;
    this.faults = server.faults;
    this.requests = server.requests;
    this.behaviour = state.behaviour;
    this.timings = state.timings;
    this.guests = state.guests;
  }

  private get cluster(): Cluster {
    this.state.timeline.catchUp();
    return this.state;
  }

  /** Setting it makes this look like another cluster at the same address. */
  get clusterUUID(): string {
    return this.cluster.uuid;
  }

  set clusterUUID(uuid: string) {
    this.cluster.uuid = uuid;
  }

  /** How many writes failed because they overlapped a task. */
  get clashes(): number {
    return this.cluster.tasks.clashes;
  }

  vms(): HypercoreVm[] {
    return [...this.cluster.vms.values()].map((vm) => new HypercoreVm(this.state, vm));
  }

  deletedVms(): HypercoreVm[] {
    return [...this.cluster.deletedVms.values()].map((vm) => new HypercoreVm(this.state, vm));
  }

  /** Throws unless exactly one VM has that name or UUID, so that a duplicate can't pass unnoticed. */
  vm(nameOrUUID: string): HypercoreVm {
    const matches = [...this.cluster.vms.values()].filter((vm) => [vm.uuid, vm.stored.name].includes(nameOrUUID));
    const [vm] = matches;
    if (!vm || matches.length > 1) throw new Error(`Expected one VM called "${nameOrUUID}", found ${matches.length}.`);
    return new HypercoreVm(this.state, vm);
  }

  addVm(seed: VmSeed): HypercoreVm {
    const vm = makeVm(this.cluster, settingsFromSeed(this.cluster, seed));
    vm.guest = { ...seed.guest };
    vm.sourceVirDomainUUID = seed.replicaOf ?? "";
    this.cluster.vms.set(vm.uuid, vm);
    const handle = new HypercoreVm(this.state, vm);
    if (seed.running) handle.start();
    return handle;
  }

  /** Makes starts fail, in the way that `behaviour.failedStart` says. */
  failStarts({ when, times = 1, reason = "simulated start failure" }: StartFailure = {}): FaultRule {
    const obstacle = (vm: Vm): string | undefined => {
      if (rule.hits >= times || when?.(vm.stored) === false) return undefined;
      rule.hits++;
      return reason;
    };
    const rule = { hits: 0, remove: () => void this.cluster.startObstacles.delete(obstacle) };
    this.cluster.startObstacles.add(obstacle);
    return rule;
  }

  /** Makes every finished task unknown. */
  expireTasks(): void {
    this.cluster.tasks.forgetFinished();
  }

  /** The VirtualDisks. */
  images(): Image[] {
    return structuredClone([...this.cluster.images.values()]);
  }

  /** Returns its UUID. A name such as `uploading-x.img` with `ready: false` is what a broken upload leaves. */
  addImage(seed: Partial<Omit<Image, "uuid">> & { name: string }): string {
    const uuid = randomUUID();
    this.cluster.images.set(uuid, {
      uuid,
      capacity: GiB,
      content: `os:${seed.name}`,
      bootable: true,
      ready: true,
      ...seed,
    });
    return uuid;
  }

  deleteImage(uuid: string): void {
    this.cluster.images.delete(uuid);
  }

  isos(): Iso[] {
    return structuredClone([...this.cluster.isos.values()]);
  }

  /** Returns its UUID. */
  addIso(name: string, { size = GiB, bootable = true } = {}): string {
    const uuid = randomUUID();
    this.cluster.isos.set(uuid, { uuid, name, size, bootable, readyForInsert: true, content: `os:${name}` });
    return uuid;
  }

  /** Returns its UUID. A schedule can be assigned, but takes no snapshots. */
  addSnapshotSchedule(name: string): string {
    const uuid = randomUUID();
    this.cluster.schedules.push({ uuid, name });
    return uuid;
  }

  /** It hides an earlier share at the same URI. */
  addShare({ exports = {}, uri, ...login }: ShareSeed): void {
    const definitions = new Map<string, Settings>();
    for (const [path, seed] of Object.entries(exports)) {
      definitions.set(path.endsWith(".xml") ? path : definitionPath(path), settingsFromSeed(this.cluster, seed));
    }
    this.cluster.shares.unshift({ uri: uri.replace(/\/$/, ""), ...login, definitions });
  }

  users(): (UserSeed & { uuid: string; fullName: string })[] {
    return [...this.accounts.users.values()].map((user) => ({ ...user, roles: this.accounts.rolesOf(user) }));
  }

  /** Returns the user's UUID. */
  addUser({ roles, oidc, ...fields }: UserSeed): string {
    const roleUUIDs = this.accounts.roles.filter((role) => roles.includes(role.name)).map((role) => role.uuid);
    return this.accounts.add({ ...fields, roleUUIDs }, oidc).uuid;
  }

  deleteUser(username: string): void {
    for (const user of this.accounts.users.values()) if (user.username === username) this.accounts.delete(user.uuid);
  }

  /** The user name behind each login that is still good. */
  sessions(): string[] {
    this.state.timeline.catchUp();
    return this.accounts.liveSessions().map((session) => session.user.username);
  }

  expireLogins(): void {
    this.accounts.endSessions(() => true);
  }

  /** A node that is being updated hangs, or answers with an HTML 502, until the rule is removed. */
  updateNode(index: number, symptom: "hang" | "502"): FaultRule {
    const node = this.nodes[index];
    if (!node) throw new Error(`There is no node ${index}: the cluster has ${this.nodes.length}, counted from 0.`);
    const match = { when: (request: LoggedRequest) => request.listener === node.name, times: Infinity };
    return symptom === "hang" ? this.faults.hang(match) : this.faults.refuse(match, 502);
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
