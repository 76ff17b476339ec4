import type { Reporter } from "./contract";
import type { Change, Disk, ObservedVm } from "./model";

export interface Snapshot {
  name: string;
  /** In milliseconds since 1970. */
  takenAt: number;
  /** The `volume` of each disk that the VM had. */
  volumes: string[];
  /** The record that the VM had then, if the snapshot carries it. */
  record?: string;
  /** It was never finished, or its deletion has begun. */
  partial?: boolean;
}

export interface NewSnapshot {
  name: string;
  /** For people who look at it with the platform's own tools. */
  description: string;
}

/** What a snapshot is wanted for. */
export interface SnapshotRequest {
  /** "later" is some future run, once `changes` are made. Otherwise it comes just before them. */
  when: "off" | "running" | "later";
  changes: Change[];
}

/** Where a snapshot lives inside each disk, it stays there when the disk is copied or its VM is deleted. */
export interface InsideDisks {
  names: string[];
  /** Whether there is a disk that we can't look into. */
  unread: boolean;
}

export interface SnapshotDriver<Vm extends ObservedVm = ObservedVm> {
  /** Whether a restore that fails leaves the VM as it was. */
  readonly restoresAtOnce: boolean;
  /** All that the VM has, whoever took them, by a fresh look. */
  list(vm: Vm): Promise<Snapshot[]>;
  /** What its disks hold, listed or not. A second snapshot with one of these names would restore as the first. */
  insideDisks?(vm: Vm): Promise<InsideDisks>;
  /** Why there can be no such snapshot, and what would make it possible. `vm` may be a draft. */
  validate(vm: Vm, request: SnapshotRequest): Promise<string | undefined>;
  /** The snapshot carries `vm.record`. It fails if the name is taken, or else passes over it. */
  take(vm: Vm, snapshot: NewSnapshot, reporter: Reporter): Promise<void>;
  /** It passes over one that is gone. A volume that only this snapshot needed stays, for `erase`. */
  delete(vm: Vm, name: string, reporter: Reporter): Promise<void>;
  /** Why `restore` would fail, or would put a disk at risk that is not in `ours`, with the remedy. */
  validateRestore(vm: Vm, name: string, ours: Disk[]): Promise<string | undefined>;
  /**
   * Gives a VM that is off the settings and the disks' content that it had. It stays off, and keeps its record. A disk
   * that was added since may stay attached, and is never erased.
   */
  restore(vm: Vm, name: string, reporter: Reporter): Promise<void>;
}
