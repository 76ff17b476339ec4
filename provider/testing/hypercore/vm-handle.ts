import { randomUUID } from "node:crypto";
import type { NicFields } from "./bodies";
import type { Cluster } from "./cluster";
import { changeDiskLive, dropDisk, plugDisk } from "./disks";
import { reportedAddresses } from "./guest";
import type { CloudInit, Guest, Hardware, PowerEvent, Settings, Snapshot, Vm, VmState } from "./model";
import { makeNic } from "./nics";
import { crash, powerOff, powerOn, requestShutdown } from "./power";
import { diskFromSeed, type DiskSeed, type VmEdit } from "./seeds";
import { addSnapshot } from "./snapshots";
import { applyFields, removeVm } from "./vms";

/**
 * One VM, seen and changed without the API: no request, no task, no clash. Each property is a copy of how things stand
 * when it is read. A handle outlives its VM, so the history of a deleted one can still be read.
 */
export class HypercoreVm {
  readonly uuid: string;

  constructor(
    private readonly cluster: Cluster,
    private readonly record: Vm,
  ) {
    this.uuid = record.uuid;
  }

  private get vm(): Vm {
    this.cluster.timeline.catchUp();
    return this.record;
  }

  get exists(): boolean {
    return this.cluster.vms.has(this.vm.uuid);
  }

  get name(): string {
    return this.vm.stored.name;
  }

  get state(): VmState {
    return this.vm.state;
  }

  /** What the next cold start would use. */
  get stored(): Settings {
    return structuredClone(this.vm.stored);
  }

  /** What it really runs with, which the API can't show. Missing while it is off. */
  get running(): Hardware | undefined {
    return structuredClone(this.vm.run?.hardware);
  }

  get nodeUUID(): string | undefined {
    return this.vm.run?.nodeUUID;
  }

  /** The content of the disk that it booted from. Missing if it is off, or RUNNING with nothing to boot. */
  get bootedFrom(): string | undefined {
    const { run } = this.vm;
    return run?.hardware.disks.find((disk) => disk.uuid === run.bootedFrom)?.content;
  }

  /** Missing once its cloud-init CD has been removed or ejected, since the CD is never rebuilt. */
  get cloudInit(): CloudInit | undefined {
    const { stored, cloudInit } = this.vm;
    return stored.disks.some((disk) => disk.content.startsWith("cloud-init-")) ? structuredClone(cloudInit) : undefined;
  }

  get addresses(): string[] {
    return [...reportedAddresses(this.cluster, this.vm).values()].flat();
  }

  get snapshots(): Snapshot[] {
    return structuredClone(this.vm.snapshots);
  }

  get history(): PowerEvent[] {
    return structuredClone(this.vm.history);
  }

  /** How many cold starts it has had. */
  get boots(): number {
    return this.vm.history.filter(({ event }) => event === "boot").length;
  }

  /** Changes how its guest behaves. Clones made from now on inherit it. */
  setGuest(guest: Guest): void {
    Object.assign(this.vm.guest, guest);
  }

  /** Throws if it can't start. */
  start(): void {
    powerOn(this.cluster, this.vm);
  }

  /** Off at once. "graceful" is a shutdown from inside the guest. */
  stop(how: "graceful" | "forced" = "graceful"): void {
    powerOff(this.cluster, this.vm, how);
  }

  /** An ACPI request, which the guest may take its time over or ignore. */
  requestShutdown(): void {
    requestShutdown(this.cluster, this.vm);
  }

  crash(): void {
    crash(this.cluster, this.vm);
  }

  /** Puts a running VM into one of the states in which its guest does nothing. */
  suspend(state: "PAUSED" | "BLOCKED" = "PAUSED"): void {
    if (!this.vm.run) throw new Error(`VM "${this.name}" is off, so it can't be ${state}.`);
    this.vm.state = state;
  }

  /** Changes stored settings. A running VM keeps its hardware until the next cold start. */
  edit(fields: VmEdit): void {
    applyFields(this.vm.stored, fields);
  }

  /** Returns the disk's UUID. */
  attachDisk(seed: DiskSeed = {}): string {
    const disk = diskFromSeed(this.cluster, this.vm.stored.disks, seed);
    plugDisk(this.vm, disk);
    return disk.uuid;
  }

  /** Stands for a guest writing to the disk, or a person growing it. */
  editDisk(uuid: string, fields: Pick<DiskSeed, "content" | "bootable" | "capacity" | "tieringPriorityFactor">): void {
    if (!this.vm.stored.disks.some((disk) => disk.uuid === uuid))
      throw new Error(`VM "${this.name}" has no disk ${uuid}.`);
    changeDiskLive(this.vm, uuid, (disk) => Object.assign(disk, fields));
  }

  /** Returns the NIC's UUID. */
  attachNic(fields: NicFields = {}): string {
    const nic = makeNic(this.cluster, fields);
    this.vm.stored.nics.push(nic);
    return nic.uuid;
  }

  /** A disk or a NIC. */
  removeDevice(uuid: string): void {
    const { stored, run } = this.vm;
    for (const hardware of run ? [stored, run.hardware] : [stored]) {
      dropDisk(hardware, uuid);
      hardware.nics = hardware.nics.filter((nic) => nic.uuid !== uuid);
    }
  }

  takeSnapshot(label: string): void {
    addSnapshot(this.cluster, this.vm, randomUUID(), { label });
  }

  deleteSnapshot(uuid: string): void {
    this.vm.snapshots = this.vm.snapshots.filter((snapshot) => snapshot.uuid !== uuid);
  }

  delete(): void {
    this.stop("forced");
    removeVm(this.cluster, this.vm);
  }
}
