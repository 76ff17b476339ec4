import type { Disk, Leftover } from "../drivers/model";
import { newPendingUpdate, type OwnerRecord } from "../record/record";
import { recordOn } from "../record/record-format";
import type { Situation } from "./desired";
import { findDisk, findProvenDisk, unkeyedDisks } from "./differences/disk-identity";
import { stoppingUntil } from "./power";
import { type Plan, type Progress, type Step, stepIf } from "./steps";

/** The keyed disks, and those that came with a clone. A disk that someone else attached is never among them. */
export function ownDisks({ vm, record }: Pick<Situation, "vm" | "record">): Disk[] {
  const keyed = Object.keys(record.disks).flatMap((key) => findProvenDisk(vm.stored, record, key) ?? []);
  const cloned = record.adopted ? [] : unkeyedDisks({ vm, record });
  // Going back to a snapshot can bring back a disk that was waiting to be erased.
  const trashed = record.trash?.flatMap((leftover) => ("disk" in leftover ? leftover.disk : [])) ?? [];
  const isBack = (disk: Disk): boolean => trashed.some(({ id, volume }) => id === disk.id && volume === disk.volume);
  return vm.stored.disks.filter((disk) => keyed.includes(disk) || cloned.includes(disk) || isBack(disk));
}

/** What unfinished changes have left detached. */
function leftoversOf({ pendingUpdate, trash = [], cutLoose = [], disks }: OwnerRecord): Leftover[] {
  const erasable = (pendingUpdate?.erasable ?? []).flatMap((key) =>
    disks[key] ? [{ disk: { ...disks[key], size: 0, settings: {} } }] : [],
  );
  return [...trash, ...cutLoose, ...erasable, ...(pendingUpdate?.swaps ?? []).map((swap) => ({ swap }))];
}

/** Whether a deletion that was cut short has already taken a disk. */
export function isHalfDeleted({ vm, record }: Pick<Situation, "vm" | "record">): boolean {
  return Boolean(record.deleting) && Object.keys(record.disks).some((key) => !findDisk(vm.stored, record, key)?.size);
}

/** The steps that remove a VM and its own disks. */
export function planDestroy(situation: Situation, progress: Progress): Plan {
  const { vm } = situation;
  // Some platforms take no write while a VM's memory is saved.
  const announces = vm.power !== "saved" && !recordOn(vm)?.deleting;
  const record = announces ? markedAsDeleting(situation, progress.now) : situation.record;
  const steps: Step[] = [
    ...stepIf(announces, { do: "writeRecord" }),
    ...stepIf(vm.power !== "stopped" && vm.power !== "saved", {
      do: howToStop(situation),
      hazards: [{ kind: "stop" }],
    }),
    { do: "destroy", disks: ownDisks(situation), leftovers: leftoversOf(record), hazards: [{ kind: "delete disk" }] },
  ];
  const nothingElse = { differences: [], deferred: [], refused: [], problems: [] };
  return {
    ...nothingElse,
    steps: progress.done?.has("destroy") ? [] : steps,
    record,
    begins: vm.power,
    ends: "stopped",
  };
}

/** If the deletion is called off, the next update finds here that the VM has to come back. */
function markedAsDeleting({ desired, record, vm }: Situation, now: number): OwnerRecord {
  if (vm.power === "stopped") return { ...record, deleting: true };
  const pending = record.pendingUpdate ?? newPendingUpdate("running");
  return {
    ...record,
    deleting: true,
    pendingUpdate: { ...pending, stoppingUntil: stoppingUntil(desired, now), awaitsReady: true },
  };
}

/** A guest whose disks all go with it has nothing to save, so it is asked to shut down only if the program says how. */
function howToStop(situation: Situation): "stop" | "forceOff" {
  const keepsDisks = ownDisks(situation).length < situation.vm.stored.disks.length;
  return situation.desired.lifecycle.shutdown || keepsDisks ? "stop" : "forceOff";
}
