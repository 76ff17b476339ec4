import { cloudInitFiles, type CloudInitFiles } from "./cloud-init-files";
import type { Cluster } from "./cluster";
import { storedValue } from "./config-write";
import { drivesIn, isCd, isOnStorage, parseDrive } from "./devices";
import { removeVm } from "./disks";
import { storedRule, type Firewall } from "./firewall";
import type { GuestBehaviour } from "./guest";
import { requestHaState, wakeHa } from "./ha";
import { confine, haNodesOf, type HaNodes } from "./ha-placement";
import { installDevicesOf } from "./hardware";
import { relocate } from "./migration";
import { applyPending, settlePending } from "./pending";
import { beginBackup, powerOff, powerOn, reset, setPaused } from "./power";
import type { Values } from "./schema";
import { canSnapshot, deleteSnapshot, rollBack, takeSnapshot, type SnapshotRequest } from "./snapshots";
import type { Volume } from "./storage";
import type { PowerEvent, Vm } from "./vm";

export interface HaSeed {
  /** Where it may run, as a list or with priorities. This makes a rule, or on 8.4 a group. */
  nodes?: string[] | Record<string, number>;
  /** Default false. */
  strict?: boolean;
  /** Of the rule or the group, which several VMs can share. Default: one of its own. */
  name?: string;
  /** Such as `max_restart` or `comment`. */
  settings?: Record<string, string | number>;
}

const asText = (values: Record<string, string | number>): Values =>
  Object.fromEntries(Object.entries(values).map(([key, value]) => [key, String(value)]));

/** One VM as it really is, and what somebody at the node's console could do to it. Every action is immediate. */
export class ProxmoxVm {
  constructor(
    private readonly cluster: Cluster,
    private readonly state: Vm,
  ) {}

  private get vm(): Vm {
    this.cluster.board.catchUp();
    return this.state;
  }

  get vmid(): number {
    return this.vm.vmid;
  }

  get name(): string | undefined {
    return this.vm.config.name;
  }

  get node(): string {
    return this.vm.node;
  }

  get pool(): string | undefined {
    return this.vm.pool;
  }

  get exists(): boolean {
    return this.cluster.vms.get(this.vmid) === this.vm;
  }

  get power(): "running" | "paused" | "hibernated" | "stopped" {
    const { process, config } = this.vm;
    if (process) return process.paused ? "paused" : "running";
    return config.lock === "suspended" ? "hibernated" : "stopped";
  }

  /** The applied config. */
  get config(): Values {
    return { ...this.vm.config };
  }

  /** What the next cold start would use: the applied config with the staged changes. */
  get stored(): Values {
    return this.vm.staged;
  }

  /** What the guest has now, if it runs. */
  get running(): Values | undefined {
    return this.vm.process && { ...this.vm.process.config };
  }

  /** The staged changes. Null is a deletion. */
  get pending(): Record<string, string | null> {
    return { ...this.vm.pending, ...Object.fromEntries([...this.vm.pendingDelete.keys()].map((key) => [key, null])) };
  }

  /** The settings on the cloud-init drive when the running guest booted. */
  get cloudInit(): Values | undefined {
    return this.vm.process?.cloudInit;
  }

  get ha(): { requested: string; state: string } | undefined {
    const { ha } = this.vm;
    return ha && { requested: ha.requested, state: ha.state };
  }

  /** Its entry among the HA resources, with only the keys that were written. */
  get haEntry(): Values | undefined {
    return this.vm.ha && { ...this.vm.ha.settings };
  }

  /** The rule, or on 8.4 the group, that says where HA may run it. */
  get haNodes(): HaNodes | undefined {
    return haNodesOf(this.cluster, this.vm);
  }

  get firewall(): Firewall {
    return structuredClone(this.cluster.firewallOf(this.vmid));
  }

  /** What each CD drive holds now, by slot. Null is an empty drive. The cloud-init drive is left out. */
  get cds(): Record<string, string | null> {
    const drives = drivesIn(this.vm.config).filter(([, drive]) => isCd(drive));
    return Object.fromEntries(drives.map(([key, { file }]) => [key, file === "none" ? null : file]));
  }

  /** The files on Proxmox's cloud-init drive, as it was last built. Snippets are read as they are now. */
  get cloudInitFiles(): CloudInitFiles | undefined {
    const { cloudInitDrive } = this.vm;
    return cloudInitDrive && cloudInitFiles(this.cluster, this.vm, cloudInitDrive);
  }

  get history(): PowerEvent[] {
    return [...this.vm.history];
  }

  get starts(): number {
    return this.count("start");
  }

  /** Shutdowns and hard stops together. */
  get stops(): number {
    return this.count("shutdown") + this.count("stop");
  }

  /** By slot, with CDs and unused disks. */
  get volumes(): Record<string, Volume> {
    const drives = drivesIn(this.vm.config, { unused: true }).filter(([, { file }]) => isOnStorage(file));
    const found = drives.map(([key, { file }]) => [key, this.cluster.storeOf(this.node, file).find(file)] as const);
    return Object.fromEntries(found.flatMap(([key, volume]) => (volume ? [[key, { ...volume }]] : [])));
  }

  count(event: PowerEvent["event"]): number {
    return this.vm.history.filter((entry) => entry.event === event).length;
  }

  start(): void {
    powerOn(this.cluster, this.vm, this.cluster.inline);
    if (this.vm.haManaged) requestHaState(this.cluster, this.vm, "started");
  }

  /** As `qm stop` does: staged changes apply. */
  stop(): void {
    powerOff(this.cluster, this.vm, "stop");
    applyPending(this.cluster, this.vm);
    if (this.vm.haManaged) requestHaState(this.cluster, this.vm, "stopped");
  }

  /** The guest powers itself off, or crashes. Staged changes stay staged, and HA starts it again. */
  powerOff(how: "shutdown" | "crash" = "shutdown"): void {
    powerOff(this.cluster, this.vm, how);
    wakeHa(this.cluster, this.vm);
  }

  rebootGuest(): void {
    reset(this.cluster, this.vm);
  }

  pause(): void {
    setPaused(this.cluster, this.vm, true);
  }

  /** QEMU reports this run state, such as "io-error", until it exits. */
  reportState(state: string): void {
    if (this.vm.process) this.vm.process.state = state;
  }

  hibernate(): void {
    powerOff(this.cluster, this.vm, "hibernate");
    this.lock("suspended");
  }

  /**
   * As `qm set` does, so a running VM may only stage it. Null deletes a key. It makes no disks,
   * but the node gets the block devices and PCI addresses named here.
   */
  edit(changes: Record<string, string | number | null>): void {
    for (const [key, value] of Object.entries(changes)) {
      if (value === null) this.vm.pendingDelete.set(key, false);
      else this.vm.pending[key] = storedValue(key, String(value));
    }
    const written = Object.entries(this.vm.pending).filter(([key]) => key in changes);
    installDevicesOf(this.cluster.node(this.node), Object.fromEntries(written));
    settlePending(this.cluster, this.vm, new Set(Object.keys(changes)));
  }

  /** Oldest first, each with the config that it saved. */
  get snapshots(): { name: string; description?: string; config: Values }[] {
    return [...this.vm.snapshots].map(([name, { description, config }]) => ({
      name,
      description,
      config: { ...config },
    }));
  }

  /** False if a disk is on thick LVM, or is a file in another format than qcow2. */
  get canSnapshot(): boolean {
    return canSnapshot(this.cluster, this.vm);
  }

  /** As `qm snapshot` does. Like the next two, it throws where Proxmox refuses. */
  takeSnapshot(name: string, request?: SnapshotRequest): void {
    takeSnapshot(this.cluster, this.vm, name, request);
  }

  /** As `qm rollback` does: the notes and unused disks stay, and the VM ends stopped unless its memory was saved. */
  rollBack(name: string): void {
    rollBack(this.cluster, this.vm, name, this.cluster.inline);
    wakeHa(this.cluster, this.vm);
  }

  deleteSnapshot(name: string): void {
    deleteSnapshot(this.cluster, this.vm, name);
  }

  /** The guest writes to the disk in a slot, which changes the volume's `content`. */
  writeDisk(slot: string, content: string): void {
    const { file } = parseDrive(this.vm.config[slot] ?? "");
    this.cluster.storeOf(this.node, file).get(file).content = content;
  }

  /** Sets the config's `lock` key. */
  lock(reason = "backup"): void {
    this.vm.write("lock", reason);
  }

  unlock(): void {
    this.vm.write("lock", undefined);
  }

  /** Locks the VM as `vzdump` does. One that is off then reads as running, in the state "prelaunch". Returns the end. */
  beginBackup(): () => void {
    return beginBackup(this.cluster, this.vm);
  }

  /** Holds the lock file, which the API does not show. Returns the release. */
  holdLockFile(): () => void {
    return this.cluster.locks.seize(`vm ${this.vmid}`);
  }

  /** Its local disks go with it. */
  migrate(target: string): void {
    relocate(this.cluster, this.vm, { target });
  }

  manageWithHa(state = this.vm.process ? "started" : "stopped", seed: HaSeed = {}): void {
    const { nodes, strict = false, name = `rule-${this.vmid}`, settings = {} } = seed;
    this.vm.ha = { requested: state, state, settings: { ...asText(settings), state } };
    const ranked = Array.isArray(nodes) ? Object.fromEntries(nodes.map((node) => [node, 0])) : nodes;
    if (ranked) confine(this.cluster, this.vm, { name, nodes: ranked, strict });
    wakeHa(this.cluster, this.vm);
  }

  setFirewallOptions(options: Record<string, string | number>): void {
    Object.assign(this.cluster.firewallOf(this.vmid).options, asText(options));
  }

  /** Unlike one that is sent to the API, it goes last by default, and is on unless it says otherwise. */
  addFirewallRule(rule: Record<string, string | number>, position = Infinity): void {
    this.cluster.firewallOf(this.vmid).rules.splice(position, 0, storedRule(asText({ enable: 1, ...rule })));
  }

  delete(): void {
    powerOff(this.cluster, this.vm, "stop");
    removeVm(this.cluster, this.vm);
  }

  /** A clone's guest behaves like its source's. */
  setGuest(behaviour: Partial<GuestBehaviour>): void {
    Object.assign(this.vm.guest, behaviour);
  }

  failNextStart(complaint = "kvm: simulated start failure"): void {
    this.vm.startFailures.push(complaint);
  }

  /** After its next start, the node's cleanup holds the lock file for three lock timeouts, as 9.2 sometimes does. */
  raceNextStart(): void {
    this.vm.raceNextStart = true;
  }
}
