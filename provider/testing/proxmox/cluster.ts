import { randomBytes } from "node:crypto";
import { pause } from "../clock";
import type { SimulatorServer, TaskFault } from "../server";
import { Access } from "./access";
import { ApiError, fail } from "./errors";
import type { Firewall } from "./firewall";
import type { GuestBehaviour } from "./guest";
import type { DeviceKind, Mapping } from "./hardware";
import { type LockRequest, Locks, type Sleep } from "./locks";
import {
  type NodeOptions,
  PACES,
  type ProxmoxOptions,
  type ProxmoxVersion,
  type StorageOptions,
  type Timings,
} from "./options";
import type { Values } from "./schema";
import { StatusBoard } from "./status";
import { splitVolid, Store } from "./storage";
import { Task, type TaskIdentity, type Worker } from "./tasks";
import type { Vm } from "./vm";

export interface ClusterNode extends Required<NodeOptions> {
  online: boolean;
  stores: Map<string, Store>;
}

export interface ForkOptions {
  fault?: TaskFault;
  /** Undoes what the request prepared, if the work fails or never begins. */
  abandon?: () => void;
}

/** All the state of a simulated installation, and the time, locks and tasks that everything in it shares. */
export class Cluster {
  readonly name: string;
  /** Of the installation's own certificate authority, which tells it from every other. */
  readonly authorityFingerprint = randomBytes(32)
    .toString("hex")
    .toUpperCase()
    .replace(/..(?!$)/g, "$&:");
  readonly version: ProxmoxVersion;
  readonly qemu: string;
  readonly timings: Timings;
  readonly guest: GuestBehaviour;
  readonly access: Access;
  readonly nodes = new Map<string, ClusterNode>();
  readonly vms = new Map<number, Vm>();
  readonly pools = new Map<string, { comment?: string; storages: Set<string> }>();
  readonly mappings: Record<DeviceKind, Map<string, Mapping>> = { pci: new Map(), usb: new Map() };
  /** 9.2 has only rules, and 8.4 only groups. */
  readonly haRules = new Map<string, Values>();
  readonly haGroups = new Map<string, Values>();
  /** By VM id. */
  readonly firewalls = new Map<number, Firewall>();
  readonly firewallEnabled: boolean;
  readonly tasks = new Map<string, Task>();
  readonly activeTasks = new Set<Task>();
  /** The destroy tasks that have already made a list of VMs fail. */
  readonly brokeAListing = new WeakSet<Task>();
  /** Files that the nodes can download, by URL. */
  readonly published = new Map<string, Buffer>();
  /** Each returns QEMU's complaint, if this config must not start. */
  readonly startObstacles = new Set<(config: Values, vmid: number) => string | undefined>();
  readonly locks = new Locks();
  readonly board: StatusBoard;
  readonly activity = new Set<Promise<void>>();
  readonly bootTime: number;
  /** For work done inside a request, which has no log. */
  readonly inline: Worker;
  private lastPid = 1000;

  constructor(
    readonly server: SimulatorServer,
    readonly storages: StorageOptions[],
    options: ProxmoxOptions,
  ) {
    const pace = PACES[options.pace ?? "quick"];
    this.name = options.clusterName ?? "simulated";
    this.version = options.version ?? "9.2";
    this.qemu = options.qemu ?? (this.version === "9.2" ? "11.0.0" : "9.2.0");
    this.firewallEnabled = options.firewall ?? false;
    this.timings = { ...pace.timings, ...options.timings };
    this.guest = { ...pace.guest, ...options.guests };
    this.access = new Access(this.version, (path) => this.poolAt(path));
    this.board = new StatusBoard(this);
    this.bootTime = this.now();
    this.inline = { sleep: this.sleep, print: () => {}, warn: () => {} };
  }

  now(): number {
    return this.server.clock.now();
  }

  seconds(): number {
    return Math.floor(this.now() / 1000);
  }

  nextPid(): number {
    return ++this.lastPid;
  }

  freeVmid(): number {
    let vmid = 100;
    while (this.vms.has(vmid)) vmid++;
    return vmid;
  }

  readonly sleep: Sleep = async (ms, signal) => {
    const { clock, signal: closing } = this.server;
    const either = new AbortController();
    const abort = (): void => either.abort();
    const sources = signal ? [closing, signal] : [closing];
    for (const source of sources) source.throwIfAborted();
    for (const source of sources) source.addEventListener("abort", abort);
    try {
      await pause(clock, ms, either.signal);
    } finally {
      for (const source of sources) source.removeEventListener("abort", abort);
    }
    this.board.catchUp();
  };

  addNode(node: NodeOptions): void {
    const { name, cpus = 64, memoryMib = 512 * 1024, kvm = true, vlanAware = true } = node;
    const { bridges = ["vmbr0"], disks = [], pci = [], usb = [] } = structuredClone(node);
    const stores = new Map<string, Store>();
    for (const options of this.storages.filter(({ nodes }) => nodes?.includes(name) ?? true)) {
      const shared = this.allStores().find((store) => store.name === options.name && store.shared);
      stores.set(options.name, shared ?? new Store(options, name, () => this.seconds()));
    }
    this.nodes.set(name, { name, cpus, memoryMib, bridges, vlanAware, kvm, disks, pci, usb, online: true, stores });
  }

  node(name: string): ClusterNode {
    return this.nodes.get(name) ?? fail(`no such cluster node '${name}'`);
  }

  allStores(): Store[] {
    return [...new Set([...this.nodes.values()].flatMap((node) => [...node.stores.values()]))];
  }

  store(node: string, name: string): Store {
    if (!this.storages.some((storage) => storage.name === name)) fail(`storage '${name}' does not exist`);
    return this.node(node).stores.get(name) ?? fail(`storage '${name}' is not available on node '${node}'`);
  }

  storeOf(node: string, volid: string): Store {
    return this.store(node, splitVolid(volid)[0]);
  }

  /** A VM on another node looks the same as one that does not exist. */
  vm(node: string, vmid: number): Vm {
    const vm = this.vms.get(vmid);
    return vm?.node === node ? vm : fail(`Configuration file 'nodes/${node}/qemu-server/${vmid}.conf' does not exist`);
  }

  /** The same, in the words of the calls that first ask whether the VM is running. */
  probeVm(node: string, vmid: number): Vm {
    const vm = this.vms.get(vmid);
    return vm?.node === node ? vm : fail(`unable to find configuration file for VM ${vmid} on node '${node}'`);
  }

  firewallOf(vmid: number): Firewall {
    const firewall = this.firewalls.get(vmid) ?? { options: {}, rules: [] };
    this.firewalls.set(vmid, firewall);
    return firewall;
  }

  guestOf(vm: Vm): GuestBehaviour {
    return { ...this.guest, ...vm.guest };
  }

  hasBooted(vm: Vm, extra = 0): boolean {
    const { process } = vm;
    return (
      process !== undefined && !process.paused && this.now() >= process.bootedFrom + this.guestOf(vm).bootTime + extra
    );
  }

  lockVm<T>(worker: Worker, vmid: number, work: () => T | Promise<T>, request: Partial<LockRequest> = {}): Promise<T> {
    const complaint = `can't lock file '/var/lock/qemu-server/lock-${vmid}.conf' - got timeout`;
    return this.locks.hold(
      `vm ${vmid}`,
      complaint,
      { sleep: worker.sleep, timeout: this.timings.lockTimeout, ...request },
      work,
    );
  }

  /** Volumes on one storage are made one at a time. */
  allocating<T>(worker: Worker, store: Store, work: () => T): Promise<T> {
    const complaint = store.shared
      ? `cfs-lock 'storage-${store.name}' error: got lock request timeout`
      : `can't lock file '/var/lock/pve-manager/pve-storage-${store.name}' - got timeout`;
    const request = { sleep: worker.sleep, timeout: this.timings.lockTimeout };
    return this.locks.hold(storageLock(store), complaint, request, async () => {
      await worker.sleep(this.timings.allocate);
      return work();
    });
  }

  /** Runs something that no request waits for. */
  background(work: () => Promise<void>): void {
    const running = work()
      .catch((error: unknown) => this.server.reportCrash(error))
      .finally(() => this.activity.delete(running));
    this.activity.add(running);
  }

  fork(identity: TaskIdentity, work: (task: Task) => unknown, { fault, abandon }: ForkOptions = {}): Task {
    const task = new Task(identity, this.nextPid(), this.seconds(), this.sleep);
    this.tasks.set(task.upid, task);
    this.activeTasks.add(task);
    this.background(async () => {
      let failure = fault?.message;
      try {
        await task.sleep(this.timings.task);
        if (fault && !fault.afterEffect) fail(fault.message);
        await work(task);
      } catch (error) {
        abandon?.();
        failure = error instanceof ApiError ? error.exitStatus : "unexpected status";
        if (!(error instanceof ApiError)) throw error;
      } finally {
        this.activeTasks.delete(task);
        task.finish(this.seconds(), failure);
      }
    });
    return task;
  }

  private poolAt(path: string): string | undefined {
    const [, kind, name = ""] = path.split("/");
    if (kind === "vms") return this.vms.get(Number(name))?.pool;
    return kind === "storage" ? [...this.pools].find(([, pool]) => pool.storages.has(name))?.[0] : undefined;
  }
}

export function storageLock(store: Store): string {
  return `storage ${store.name} ${store.node}`;
}
