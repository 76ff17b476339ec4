// Which disk of a VM that is being adopted is its boot disk.
import type { VmRules } from "../../drivers/contract";
import { type Disk, diskAddress, keyTag, type ObservedVm, SOME_KEY } from "../../drivers/model";

/** The first in the boot order, passing over those that an earlier resource of ours made as data disks. */
export function bootDiskAmong(disks: Disk[], vm: ObservedVm, rules: VmRules): Disk | undefined {
  const order = (vm.stored.settings.bootOrder as string[] | undefined) ?? [];
  const holdsData = (disk: Disk): boolean =>
    disk.madeFor ? ![keyTag("boot"), SOME_KEY].includes(disk.madeFor) : Boolean(rules.isNamedAsData?.(disk, vm));
  return disks.find((disk) => order.includes(diskAddress(disk)) && !holdsData(disk)) ?? disks[0];
}
