import { newPendingUpdate, type OwnerRecord } from "../record/record";
import { recordOn } from "../record/record-format";
import type { Situation } from "./desired";
import { findDisk } from "./differences/disk-identity";
import { erasedWithVm } from "./erasure";
import { askedToStop } from "./power";
import { type Plan, type Progress, type Step, stepIf } from "./steps";

/** Whether a deletion that was cut short has already taken a disk. */
export function isHalfDeleted({ vm, record }: Pick<Situation, "vm" | "record">): boolean {
  return (
    Boolean(record.deleting) &&
    Object.entries(record.disks).some(([key, { device }]) => !device && !findDisk(vm.stored, record, key)?.size)
  );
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
    { do: "destroy", ...erasedWithVm(situation), hazards: [{ kind: "delete disk" }] },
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
function markedAsDeleting(situation: Situation, now: number): OwnerRecord {
  const { record, vm } = situation;
  if (vm.power === "stopped") return { ...record, deleting: true };
  const pending = record.pendingUpdate ?? newPendingUpdate("running");
  return {
    ...record,
    deleting: true,
    pendingUpdate: { ...pending, ...askedToStop(situation, now), awaitsReady: true },
  };
}

/** A guest whose disks all go with it has nothing to save, so it is asked to shut down only if the program says how. */
function howToStop(situation: Situation): "stop" | "forceOff" {
  const keepsDisks = erasedWithVm(situation).disks.length < situation.vm.stored.disks.length;
  return situation.desired.lifecycle.shutdown || keepsDisks ? "stop" : "forceOff";
}
