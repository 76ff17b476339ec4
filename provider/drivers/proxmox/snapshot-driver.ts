import { SECOND } from "../../time";
import type { Reporter } from "../contract";
import { type Change, type Disk, diskAddress, pathOf } from "../model";
import { settingsIn } from "../setting-table";
import { joinDescription, splitDescription } from "../shared-text";
import type { NewSnapshot, Snapshot, SnapshotDriver, SnapshotRequest } from "../snapshot-contract";
import { type Method, type Params, route } from "./api";
import { type Cluster, vmPath } from "./cluster";
import { type Config, DRAFT, storageOf } from "./config";
import { readDisks } from "./devices";
import { Editor } from "./editor";
import { ignoring } from "./failures";
import { noteFirmwareLeaving } from "./firmware";
import { crowdedForRestore } from "./notes-room";
import type { ProxmoxVm } from "./observe";
import { writersPrivileges } from "./privileges";
import { FEATURE } from "./replies";
import { readSnapshots } from "./snapshots";
import { validateStop } from "./validate-stop";

/** On these, only a qcow2 volume can hold a snapshot. */
const NEED_QCOW2 = ["dir", "nfs", "cifs", "glusterfs", "lvm"];
const BETTER_STORAGE = "a storage that has snapshots, such as LVM-thin, ZFS or Ceph";

export class Snapshots implements SnapshotDriver<ProxmoxVm> {
  readonly restoresAtOnce = true;

  constructor(private readonly cluster: Cluster) {}

  async list(vm: ProxmoxVm): Promise<Snapshot[]> {
    return (await readSnapshots(this.cluster.api, vmPath(vm))).map((snapshot) => ({
      name: snapshot.name,
      takenAt: (snapshot.snaptime ?? 0) * SECOND,
      volumes: volumesIn(snapshot.config, vm),
      record: splitDescription(snapshot.description).record,
      partial: snapshot.snapstate !== undefined,
    }));
  }

  async validate(vm: ProxmoxVm, { when, changes }: SnapshotRequest): Promise<string | undefined> {
    const held = await writersPrivileges(this.cluster);
    if (held && !held.includes("VM.Snapshot")) return "takes VM.Snapshot, which this login lacks. Grant it on /vms";
    if (when === "later") return this.obstacleAfter(vm, changes);
    const blocked = changes.find(isBlockedBySnapshot);
    if (blocked)
      return `Proxmox can't change ${pathOf(blocked)} on a VM with a new snapshot. Make that change in an \`up\` of its own`;
    return this.obstacleAfter(vm, []);
  }

  /** A snapshot has no memory, so one of a running VM is as good as its disks are after a power cut. */
  take(vm: ProxmoxVm, { name, description }: NewSnapshot, reporter: Reporter): Promise<void> {
    const params = { snapname: name, description: joinDescription({ description, record: vm.record }) };
    return this.task(vm, "POST", "/snapshot", params, reporter);
  }

  async delete(vm: ProxmoxVm, name: string, reporter: Reporter): Promise<void> {
    await this.task(vm, "DELETE", route`/snapshot/${name}`, {}, reporter).catch(
      ignoring(/snapshot '.*' does not exist/),
    );
    this.cluster.forgetHoldings();
  }

  async validateRestore(vm: ProxmoxVm, name: string): Promise<string | undefined> {
    const { cluster } = this;
    const held = await writersPrivileges(cluster);
    if (!held?.some((privilege) => privilege.startsWith("VM.Snapshot")))
      return "That takes VM.Snapshot, which this login lacks. Grant it on /vms";
    const crowded = crowdedForRestore(vm);
    if (crowded) return crowded;

    const [all, storages] = await Promise.all([
      readSnapshots(cluster.api, vmPath(vm)),
      cluster.storagesOn(vm.node).recent(),
    ]);
    const { config = {}, snaptime = 0 } = all.find((each) => each.name === name) ?? {};
    const obstacle =
      vm.power === "stopped" ? undefined : await validateStop(cluster, vm, { restarts: true, changes: [] }, config);
    if (obstacle) return obstacle.replace(/\.$/, "");

    const onZfs = volumesIn(config, vm).filter((volume) =>
      storages.some(({ storage, type }) => storage === storageOf(volume) && type.startsWith("zfs")),
    );
    const newer = all
      .filter((each) => (each.snaptime ?? 0) > snaptime || each.config.parent === name)
      .filter((each) => volumesIn(each.config, vm).some((volume) => onZfs.includes(volume)));
    if (newer.length === 0) return undefined;
    return `ZFS goes back only to a disk's newest snapshot. Delete ${newer.map((each) => each.name).join(", ")} first`;
  }

  async restore(vm: ProxmoxVm, name: string, reporter: Reporter): Promise<void> {
    const snapshot = (await readSnapshots(this.cluster.api, vmPath(vm))).find((each) => each.name === name);
    if (snapshot) await noteFirmwareLeaving(await Editor.open(this.cluster, vm, reporter), snapshot.config);
    await this.task(vm, "POST", route`/snapshot/${name}/rollback`, {}, reporter);
    this.cluster.forget(vm.node);
  }

  /** After a failure the task may still be running, as when only its reply was lost. */
  private async task(vm: ProxmoxVm, method: Method, rest: string, params: Params, reporter: Reporter): Promise<void> {
    const { tasks } = this.cluster;
    await tasks.run(method, vmPath(vm, rest), params, { what: "the snapshot", reporter }).catch(async (error) => {
      await tasks.idle(vm, reporter, /^qm(snapshot|delsnapshot|rollback)$/);
      throw error;
    });
  }

  /** Proxmox says only whether it can. Which disk is in the way, and what a change would bring, we work out. */
  private async obstacleAfter(vm: ProxmoxVm, changes: Change[]): Promise<string | undefined> {
    const { cluster } = this;
    const edits = changes.filter((change) => change.kind === "disk");
    const { tpm } = settingsIn(changes);
    const isAsked = vm.uuid !== DRAFT && !edits.some(({ from }) => from) && tpm !== false;
    const feature = isAsked && (await cluster.api.get(vmPath(vm, "/feature"), FEATURE, { feature: "snapshot" }));
    const isRefused = feature && !feature.hasFeature;

    // What a new VM's own disks will be like depends on how it is cloned.
    const suspects = [
      ...(isRefused ? vm.stored.disks : []),
      ...edits.flatMap(({ from, to }) => (from ? [] : (to ?? []))),
    ];
    for (const disk of suspects) {
      const problem = await this.problemOf(vm, disk);
      if (problem) return problem;
    }
    const home = (vm.stored.disks[0] ?? edits[0]?.to)?.settings.storage;
    const hasTpm = isRefused ? vm.stored.settings.tpm : tpm && (await this.needsQcow2(vm, home));
    if (hasTpm) return `Proxmox can't snapshot a TPM's state on this storage. Keep the VM on ${BETTER_STORAGE}`;
    return isRefused
      ? `Proxmox says that one of its volumes can't be snapshotted. Move each to ${BETTER_STORAGE}`
      : undefined;
  }

  private async problemOf(vm: ProxmoxVm, disk: Disk): Promise<string | undefined> {
    const { device, storage, "proxmox.format": format } = disk.settings;
    const subject = `Proxmox can't snapshot ${diskAddress(disk)}`;
    if (device) return `${subject}, which is a disk of the host. Use a disk on ${BETTER_STORAGE}`;
    if (format === "qcow2" || !(await this.needsQcow2(vm, storage))) return undefined;
    const asQcow2 = disk.volume
      ? `Convert it with \`qm disk move ${vm.vmId} ${diskAddress(disk)} ${String(storage)} --format qcow2\` on ${vm.node}`
      : 'Give it proxmox: { format: "qcow2" }';
    return `${subject}, which is ${String(format ?? "raw")} on a storage that needs qcow2 for that. ${asQcow2}, or use ${BETTER_STORAGE}`;
  }

  private async needsQcow2({ node }: ProxmoxVm, storage: unknown): Promise<boolean> {
    const name = storage ?? (await this.cluster.defaultStorage(node));
    const storages = await this.cluster.storagesOn(node).recent();
    return storages.some((row) => row.storage === name && NEED_QCOW2.includes(row.type));
  }
}

function volumesIn(config: Config, vm: ProxmoxVm): string[] {
  return readDisks(config, vm).flatMap(({ volume }) => volume ?? []);
}

function isBlockedBySnapshot(change: Change): boolean {
  if (change.kind === "setting") return change.key === "node";
  return (
    change.kind === "disk" &&
    Boolean(change.from && change.to && change.from.settings.storage !== change.to.settings.storage)
  );
}
