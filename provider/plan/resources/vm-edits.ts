import { isDeepStrictEqual } from "node:util";
import { nameOf, type ObservedVm } from "../../drivers/model";
import { isWithinAny } from "../../schema/paths";
import type { Problem } from "../../schema/problem";
import { formatSize } from "../../schema/scalars";
import type { VmSpec } from "../../schema/vm";
import type { Desired } from "../desired";
import { findDisk } from "../differences/disk-identity";
import type { Plan } from "../steps";

/** The edits since the last applied arguments that would otherwise be accepted and have no effect. */
export function ineffectiveEdits(spec: VmSpec, last: VmSpec, vm: ObservedVm, desired: Desired, plan: Plan): Problem[] {
  const reimages = plan.differences.some(({ change }) => change.kind === "reimage");
  const problems = Object.entries(spec.disks ?? {}).flatMap(([key, { size }]): Problem[] => {
    const before = Math.min(last.disks?.[key]?.size ?? 0, findDisk(vm.stored, plan.record, key)?.size ?? 0);
    if (!size || size >= before || (key === "boot" && reimages)) return [];
    const message = `${formatSize(size)} is less than its ${formatSize(before)}, and a disk can't shrink. Put the size back`;
    return [{ path: `disks.${key}.size`, message }];
  });
  const refuse = (path: string, message: string): void => void problems.push({ path, message });
  const edited = (key: "clone" | "storage" | "adopt"): boolean => spec[key] !== undefined && spec[key] !== last[key];

  const boot = reimages ? undefined : findDisk(vm.stored, plan.record, "boot");
  const mode = boot?.linked === undefined ? last.clone : boot.linked ? "linked" : "full";
  if (boot && edited("clone") && spec.clone !== mode) {
    refuse("clone", "is decided when the boot disk is made. Put it back, or change it together with source");
  }
  if (boot && edited("storage") && boot.settings.storage !== spec.storage && !spec.disks?.boot?.storage) {
    const remedy = "Put it back, or pin the existing disks with disks.boot.storage and the like";
    refuse("storage", `says where disks are made, and doesn't move them. ${remedy}`);
  }
  if (edited("adopt") && ![vm.uuid, vm.vmId, nameOf(vm)].includes(spec.adopt ?? "")) {
    refuse("adopt", "names another VM than this resource holds. Declare a new resource for that one");
  }

  const { seed, untouched } = desired;
  const unread = seed && !seed.cloudInit.onChange && seed.digest !== plan.record.seed && !reimages;
  if (unread && isWithinAny("cloudInit", untouched) && !isDeepStrictEqual(addressesIn(spec), addressesIn(last))) {
    const remedy = "Take cloudInit out of ignoreChanges, and set cloudInit.onChange";
    refuse("nics", `a guest reads its static addresses only at its first boot. ${remedy}`);
  }
  return problems.filter(({ path }) => !isWithinAny(path, untouched));
}

function addressesIn({ nics = [] }: VmSpec): unknown[] {
  return nics.flatMap(({ ipv4, ipv6 }) => ((ipv4 ?? ipv6) ? [{ ipv4, ipv6 }] : []));
}
