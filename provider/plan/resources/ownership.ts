import type { ObservedVm } from "../../drivers/model";
import { SteadyError } from "../../errors";
import { parseVmId } from "../../record/ids";
import type { VmMemory } from "../../record/memory";
import { newRecord, type OwnerRecord } from "../../record/record";
import { decodeRecord, recordOn } from "../../record/record-format";
import type { VmSpec } from "../../schema/vm";
import { withSlotsResolved } from "../differences/disk-identity";
import type { Declaration } from "./declaration";
import { withWhatCameLater } from "./reverts";

/** The VM's record if it is still ours. One that someone has wiped is restored from state. */
export function ownRecord(vm: ObservedVm, { id, memory }: { id: string; memory: VmMemory }): OwnerRecord | undefined {
  const { claim } = parseVmId(id);
  const stored = recordOn(vm);
  const remembered = decodeRecord(memory.vm.record);
  if (stored?.claim === claim) {
    if (remembered?.claim !== claim) return stored;
    if (isOutdated(stored, remembered, vm)) return remembered;
    return withWhatCameLater(
      { vm, record: withSlotsResolved(stored, memory.vm) },
      { vm: memory.vm, record: remembered },
    );
  }
  const record = stored ?? remembered;
  // A creation that failed may not have got its claim onto the VM that it resumed.
  const resumed =
    record?.creation === "unfinished" &&
    remembered?.creation === "failed" &&
    record.claim === record.salt &&
    record.salt === remembered.salt;
  return record && (record.claim === claim || resumed) ? { ...record, claim } : undefined;
}

/** Someone has restored old notes, but not the disks of that time. */
function isOutdated(stored: OwnerRecord, remembered: OwnerRecord, vm: ObservedVm): boolean {
  const attachedOf = ({ disks }: OwnerRecord): number =>
    Object.values(disks).filter((place) => vm.stored.disks.some(({ volume }) => volume === place.volume)).length;
  const isOlder = stored.run !== remembered.run && stored.generation <= remembered.generation && !stored.pendingUpdate;
  return isOlder && remembered.claim === stored.claim && attachedOf(remembered) > attachedOf(stored);
}

export function takenOver(): SteadyError {
  const remedy = "To let it go, remove it from the program. To take it back, run `pulumi refresh` and set adopt";
  return new SteadyError("refused", `Another resource or stack has taken it over, so it was not touched. ${remedy}.`);
}

/** A VM that another resource holds is taken over with all that its record knows, and that resource lets go of it. */
export function adoptedRecord({ owner, spec }: Declaration<VmSpec>, vm: ObservedVm, claim: string): OwnerRecord {
  const earlier = recordOn(vm);
  const known = { ...(earlier ?? newRecord(owner, claim)), claim, vm: vm.uuid };
  const declared = ([key]: [string, unknown]): boolean => key === "boot" || key in (spec.disks ?? {});
  const disks = Object.fromEntries(Object.entries(known.disks).filter(declared));
  // What an earlier owner added now counts as having come with the VM, so that leaving it out doesn't remove it.
  const kept = earlier?.owner === owner ? {} : { disks, nics: {}, tags: [], inherited: undefined };
  const managesPower = vm.power === "running" || earlier?.pendingUpdate?.power === "running";
  return { ...known, ...kept, managesPower, creation: "unfinished", adopted: true };
}
