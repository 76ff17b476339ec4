import { SteadyError } from "../../errors";
import type { ObservedVm, Power } from "../model";
import { cdromsOf, dataDisks, idOf, toDisk, toNic } from "./devices";
import { notesOf } from "./notes";
import type { VmFacts } from "./platform";
import { type Names, readSettings } from "./settings";
import { describeTask, isInTheWay } from "./tasks";
import type { Domain } from "./wire";

/** It is kept in state, so it holds no cloud-init data. */
export type Vm = ObservedVm & VmFacts;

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

export function toVm(domain: Domain, names: Names): Vm {
  const { uuid, latestTaskTag: task } = domain;
  const [disks, attachments] = [dataDisks(domain), cdromsOf(domain)];
  return {
    uuid,
    vmId: uuid,
    power: powerOf(domain),
    stored: {
      settings: readSettings(domain, names),
      disks: disks.map(toDisk),
      nics: domain.netDevs.map(toNic),
      ...(attachments.length > 0 && { attachments }),
    },
    record: notesOf(domain).record,
    busy: isInTheWay(task) ? `busy with "${describeTask(task)}"` : undefined,
    cdSlots: domain.blockDevs.filter(({ type }) => type === "IDE_CDROM").map(({ slot }) => slot),
    unsnapshotted: disks.filter((disk) => disk.disableSnapshotting).map(idOf),
    secureWithUefi: domain.useUEFISecureBoot,
  };
}
