import type { Online } from "../drivers/contract";
import type { ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { formatSize } from "../schema/scalars";
import { SECOND } from "../time";
import type { Job } from "./job";

const TIMEOUT = 10 * SECOND;
const PAUSE = SECOND / 4;

/** Guests often leave new CPUs and memory offline. One that goes on doing so gets a warning, since the VM has them. */
export async function bringOnline({ vms, clock, reporter }: Job, vm: ObservedVm): Promise<void> {
  const until = clock.now() + TIMEOUT;
  for (let tries = 0; ; tries++) {
    const used = shortfall(vm, (await vms.online?.(vm)) ?? {});
    if (!used) return;
    if (clock.now() >= until) {
      const remedy = "Bring the rest online in the guest, as with `chcpu -e` and `chmem -e`, or reboot it";
      return reporter.warn(`the VM has been resized, but its guest uses only ${used}. ${remedy}.`);
    }
    reporter.progress(`waiting for the guest, which uses ${used}`);
    // The guest may not have noticed them yet when it was first asked.
    if (tries > 0) await clock.sleep(PAUSE);
    await vms.bringOnline?.(vm).catch((error: unknown) => {
      if (!(error instanceof SteadyError)) throw error;
    });
  }
}

/** As in "2 of 4 cores". */
function shortfall({ running }: ObservedVm, { cores = Infinity, memory = Infinity }: Online): string | undefined {
  const [allCores, allMemory] = [Number(running?.settings.cores), Number(running?.settings.memory)];
  const parts = [
    ...(cores < allCores ? [`${cores} of ${allCores} cores`] : []),
    ...(memory < allMemory ? [`${formatSize(memory)} of ${formatSize(allMemory)} of memory`] : []),
  ];
  return parts.join(", and ") || undefined;
}
