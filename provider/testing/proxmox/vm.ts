import { createHash } from "node:crypto";
import { drivesIn, isDriveKey, isUnusedKey, parseDrive, printDrive } from "./devices";
import { fail } from "./errors";
import type { ExecResult, GuestBehaviour } from "./guest";
import type { Values } from "./schema";

export interface PowerEvent {
  /** On the simulator's clock. */
  time: number;
  /** `shutdown` is the guest powering off by itself or on request; `stop` is the plug pulled. */
  event:
    "start" | "failed-start" | "shutdown" | "stop" | "crash" | "reset" | "pause" | "resume" | "hibernate" | "migrate";
  node: string;
  /** The applied config at that moment. */
  config: Values;
}

/** A running QEMU. */
export class QemuProcess {
  paused = false;
  /** A run state to report in place of "running" or "paused". */
  state?: string;
  bootedFrom: number;
  addressQueries = 0;
  /** The addresses of the PCI devices that it holds. */
  pci: string[] = [];
  /** The config as it was when the guest last brought all its CPUs and memory online. */
  online: Values;
  readonly commands = new Map<number, ExecResult & { began: number }>();
  readonly exited: Promise<void>;
  exit = (): void => {};

  constructor(
    readonly pid: number,
    readonly started: number,
    /** What the guest has: the config at its start, and everything hot-plugged since. */
    readonly config: Values,
    /** The cloud-init settings that the guest read when it booted. */
    public cloudInit: Values,
  ) {
    this.bootedFrom = started;
    this.online = { ...config };
    this.exited = new Promise((resolve) => (this.exit = resolve));
  }
}

export interface HaResource {
  requested: string;
  /** What the HA manager has got round to. */
  state: string;
  /** As the file has them: `state` is missing until somebody sets it. */
  settings: Values;
  /** Seconds that a guest is given to shut down. */
  stopTimeout?: number;
  migrateTo?: string;
  /** The manager has held its node against its rule or group. */
  placed?: boolean;
  busy?: boolean;
}

export interface Snapshot {
  description?: string;
  snaptime: number;
  /** With its `parent`, and with `vmstate` if the memory was saved. */
  config: Values;
}

export class Vm {
  pending: Values = {};
  /** Staged deletions; true if the disk is to be erased. */
  readonly pendingDelete = new Map<string, boolean>();
  readonly snapshots = new Map<string, Snapshot>();
  readonly history: PowerEvent[] = [];
  /** The settings that the cloud-init drive was last built from. */
  cloudInitDrive?: Values;
  process?: QemuProcess;
  pool?: string;
  ha?: HaResource;
  guest: Partial<GuestBehaviour> = {};
  /** QEMU's complaints for the coming starts. */
  readonly startFailures: string[] = [];
  raceNextStart = false;

  constructor(
    readonly vmid: number,
    public node: string,
    public config: Values,
  ) {}

  get isTemplate(): boolean {
    return this.config.template === "1";
  }

  get haManaged(): boolean {
    return this.ha !== undefined && this.ha.requested !== "ignored";
  }

  /** The config with its staged changes, which is what a plain read shows. */
  get staged(): Values {
    const entries = Object.entries({ ...this.config, ...this.pending });
    return Object.fromEntries(entries.filter(([key]) => !this.pendingDelete.has(key)));
  }

  get digest(): string {
    const sections = [Object.entries(this.config), Object.entries(this.pending), [...this.pendingDelete]];
    const lines = sections.map((entries) => entries.map((entry) => entry.join(": ")).sort());
    return createHash("sha1")
      .update(JSON.stringify([lines, [...this.snapshots]]))
      .digest("hex");
  }

  checkUnlocked(): void {
    if (this.config.lock) fail(`VM is locked (${this.config.lock})`);
  }

  checkUnprotected(action: string): void {
    if (this.config.protection === "1") fail(`${action} - protection mode enabled`);
  }

  checkDigest(digest?: string, prefix = ""): void {
    if (digest && digest !== this.digest)
      fail(`${prefix}detected modified configuration - file changed by other user? Try again.`);
  }

  /** Sets or removes an applied value, as the config file would read back. */
  write(key: string, value: string | undefined): void {
    const text = key === "description" ? value?.trimEnd() || undefined : value;
    const had = this.process?.config[key];
    for (const config of this.process ? [this.config, this.process.config] : [this.config]) {
      if (text === undefined) delete config[key];
      else config[key] = text;
    }
    if (!this.process || !isDriveKey(key) || !had || !text) return;
    // Proxmox takes a disk's new serial number for applied, but QEMU keeps the old one.
    const [old, drive] = [parseDrive(had), parseDrive(text)];
    if (old.file === drive.file && old.serial !== drive.serial)
      this.process.config[key] = printDrive({ ...drive, serial: old.serial });
  }

  unusedKeyOf(volid: string): string | undefined {
    return Object.keys(this.config).find((key) => isUnusedKey(key) && this.config[key] === volid);
  }

  /** The names of the snapshots that have the volume as a disk. */
  snapshotsHolding(volid: string): string[] {
    const holds = ({ config }: Snapshot): boolean =>
      drivesIn(config).some(([, drive]) => drive.file === volid && drive.media !== "cdrom");
    return [...this.snapshots].flatMap(([name, snapshot]) => (holds(snapshot) ? [name] : []));
  }

  /** Whenever Proxmox saves a config, it drops the `unusedN` of a volume that is in a drive. */
  dropAttachedFromUnused(): void {
    const attached = [...drivesIn(this.config), ...drivesIn(this.pending)].map(([, { file }]) => file);
    for (const [key, volid] of Object.entries(this.config))
      if (isUnusedKey(key) && attached.includes(volid)) this.write(key, undefined);
  }

  addUnused(volid: string): void {
    if (this.unusedKeyOf(volid)) return;
    let index = 0;
    while (`unused${index}` in this.config) index++;
    this.write(`unused${index}`, volid);
  }
}
