import { type Disk, diskAddress, type ObservedVm } from "../../drivers/model";
import type { OwnerRecord } from "../../record/record";
import { splitPath } from "../../schema/paths";
import { formatSize } from "../../schema/scalars";
import { findDisk } from "../differences/disk-identity";
import type { Forecast, Hazard } from "./forecast";

/** The key of the disk that a hazard takes from the guest. */
function diskKeyOf({ kind, path }: Hazard): string | undefined {
  const [argument, key] = splitPath(path);
  if (kind === "reimage") return "boot";
  return kind === "delete disk" && argument === "disks" ? key : undefined;
}

export function takesDisk({ hazards = [] }: Forecast): boolean {
  return hazards.some(diskKeyOf);
}

export function listSnapshots(names: string[]): string {
  return `the ${names.length > 1 ? "snapshots" : "snapshot"} ${names.map((name) => JSON.stringify(name)).join(", ")}`;
}

/** Adds what each erasure takes with it: the disk's size, and the snapshots that have it. */
export function withLosses(
  forecast: Forecast,
  { vm, record, isCertain }: { vm: ObservedVm; record: OwnerRecord; isCertain: boolean },
  existing: { name: string; volumes: string[] }[],
): Forecast {
  const notes = new Set(forecast.notes);
  const hazards = forecast.hazards?.map((hazard): Hazard => {
    const key = diskKeyOf(hazard);
    const disk = key && findDisk(vm.running ?? vm.stored, record, key);
    if (!disk) return hazard;
    const snapshots = existing.filter(({ volumes }) => volumes.includes(disk.volume ?? "")).map(({ name }) => name);
    const subject = key === "boot" ? `The old boot disk (${formatSize(disk.size)})` : `disks.${key}`;
    if (snapshots.length > 0) notes.add(`${subject} stays in ${listSnapshots(snapshots)}.`);
    else if (key === "boot") notes.add(`${subject} ${forecast.snapshot ? "stays in that snapshot" : "is erased"}.`);
    const isKept = snapshots.length > 0 || forecast.snapshot !== undefined;
    return { ...hazard, size: disk.size, snapshots, kept: isKept || (isCertain ? false : undefined) };
  });
  return { ...forecast, hazards, notes: [...notes] };
}

/** Someone else's disks that only the running guest has, as after `virsh attach-disk` without `--persistent`. */
export function droppedByStop(
  { hazards = [] }: Forecast,
  { running, stored }: ObservedVm,
  record: OwnerRecord,
): string[] {
  if (!running || !hazards.some(({ kind }) => kind === "restart" || kind === "stop")) return [];
  const keyed = Object.keys(record.disks).map((key) => findDisk(running, record, key));
  const isStored = ({ volume }: Disk): boolean => stored.disks.some((each) => each.volume === volume);
  const dropped = running.disks.filter((disk) => !keyed.includes(disk) && !isStored(disk));
  return dropped.map(
    (disk) =>
      `The stop detaches ${disk.volume ?? diskAddress(disk)}, which is not in the VM's stored settings. Its data stays.`,
  );
}
