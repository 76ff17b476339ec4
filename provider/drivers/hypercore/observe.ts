import { SteadyError } from "../../errors";
import type { ObservedVm, Power } from "../model";
import { bootOrderOf, dataDisks, idOf, toDisk, toNic } from "./devices";
import { traitsOf } from "./machine-types";
import { notesOf } from "./notes";
import { describeTask, isInTheWay } from "./tasks";
import type { ClusterNode, Domain, Named } from "./wire";

/** A VM, with what the rules have to know beyond its configuration. It is kept in state, so it holds no cloud-init data. */
export interface Vm extends ObservedVm {
  /** IDE disks share their slots with these. */
  cdSlots: number[];
  /** The ids of the disks that snapshots leave out. */
  unsnapshotted: string[];
}

/** What UUIDs stand for. */
export interface Names {
  nodes: ClusterNode[];
  schedules: Named[];
}

/** A crashed VM takes changes and START just as one that is off does, and may refuse STOP. */
const POWER: Record<string, Power> = {
  RUNNING: "running",
  BLOCKED: "running",
  SHUTOFF: "stopped",
  CRASHED: "stopped",
  SHUTDOWN: "stopping",
  PAUSED: "paused",
};

/** By `state` alone: `desiredDisposition` and tasks say what was asked for, and not what came of it. */
export function powerOf({ name, state }: Domain): Power {
  const power = POWER[state];
  if (power) return power;
  const advice = "Check the VM in HyperCore's web interface. If the state lasts, report it to pulumi-steadyvm.";
  throw new SteadyError("refused", `HyperCore gives VM "${name}" the unknown power state "${state}". ${advice}`);
}

export function toVm(domain: Domain, { nodes, schedules }: Names): Vm {
  const { uuid, machineType, affinityStrategy: affinity, snapshotScheduleUUID = "", latestTaskTag: task } = domain;
  const { record, ...notes } = notesOf(domain);
  const address = (node = ""): string => nodes.find((each) => each.uuid === node)?.lanIP ?? node;
  const schedule = schedules.find((each) => each.uuid === snapshotScheduleUUID);
  const tags = domain.tags.split(",").map((tag) => tag.trim());
  const disks = dataDisks(domain);

  const settings = {
    name: domain.name,
    node: address(domain.nodeUUID || domain.lastSeenRunningOnNodeUUID) || undefined,
    memory: domain.mem || undefined,
    ...notes,
    ...traitsOf(machineType),
    bootOrder: bootOrderOf(domain),
    tags: tags.filter(Boolean),
    autostart: true,
    "hypercore.machineType": machineType,
    "hypercore.operatingSystem": domain.operatingSystem,
    "hypercore.affinity.strict": affinity?.strictAffinity ?? false,
    "hypercore.affinity.preferredNode": address(affinity?.preferredNodeUUID),
    "hypercore.affinity.backupNode": address(affinity?.backupNodeUUID),
    "hypercore.snapshotSchedule": schedule?.name ?? snapshotScheduleUUID,
  };
  return {
    uuid,
    vmId: uuid,
    power: powerOf(domain),
    stored: { settings, disks: disks.map(toDisk), nics: domain.netDevs.map(toNic) },
    record,
    busy: isInTheWay(task) ? `busy with "${describeTask(task)}"` : undefined,
    cdSlots: domain.blockDevs.filter(({ type }) => type === "IDE_CDROM").map(({ slot }) => slot),
    unsnapshotted: disks.filter((disk) => disk.disableSnapshotting).map(idOf),
  };
}
