import type { VmDriver } from "../drivers/contract";
import { diskAddress, type Leftover, type ObservedVm } from "../drivers/model";
import { isAmong } from "../plan/erasure";
import type { Context } from "./job";

/**
 * Erases the leftovers that nothing else needs, by a fresh look, and gives those that have gone. An earlier run has
 * warned of those that are `kept` already.
 */
export async function eraseUnneeded(
  { vms, reporter }: Context,
  vm: ObservedVm,
  leftovers: Leftover[],
  kept?: Leftover[],
): Promise<Leftover[]> {
  const unneeded: Leftover[] = [];
  for (const leftover of leftovers) {
    const users = (await vms.usersOf?.(vm, leftover, { toErase: true })) ?? [];
    if (users.length === 0) unneeded.push(leftover);
    else if (!isAmong(leftover, kept))
      reporter.warn(
        `kept ${describe(leftover)} for ${users.join(", ")}. The first \`pulumi up\` after that has gone erases it.`,
      );
  }
  if (unneeded.length > 0) await vms.erase(vm, unneeded, reporter);
  return unneeded;
}

/** The leftovers that something else still needs. */
export async function stillNeeded(vms: VmDriver, vm: ObservedVm, leftovers: Leftover[] = []): Promise<Leftover[]> {
  const users = await Promise.all(leftovers.map(async (leftover) => vms.usersOf?.(vm, leftover)));
  return leftovers.filter((_leftover, index) => users[index]?.length);
}

function describe(leftover: Leftover): string {
  if ("disk" in leftover) return `the detached disk ${leftover.disk.volume ?? diskAddress(leftover.disk)}`;
  return leftover.swap.part === "boot" ? "the replaced boot disk" : "the replaced cloud-init seed";
}
