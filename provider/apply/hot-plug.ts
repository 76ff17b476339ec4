import type { Online } from "../drivers/contract";
import type { ObservedVm } from "../drivers/model";
import { failedAs, SteadyError } from "../errors";
import { formatSize } from "../schema/scalars";
import { NotYet, SECOND, waitUntil } from "../time";
import type { Job } from "./job";

const TIMEOUT = 10 * SECOND;

/** Guests often leave new CPUs and memory offline. One that goes on doing so gets a warning, since the VM has them. */
export async function bringOnline({ vms, clock, reporter }: Job, vm: ObservedVm): Promise<void> {
  let lacking: string | undefined;
  let askedAt = -Infinity;
  const look = async (): Promise<boolean> => !(lacking = shortfall(vm, (await vms.online?.(vm)) ?? {}));
  const probe = async (): Promise<true | NotYet> => {
    if (await look()) return true;
    // The guest may not have noticed them yet when it is first asked.
    if (clock.now() - askedAt < SECOND / 2) return new NotYet(`it uses ${lacking}`);
    askedAt = clock.now();
    await vms.bringOnline?.(vm).catch((error: unknown) => {
      if (!(error instanceof SteadyError)) throw error;
    });
    return (await look()) || new NotYet(`it uses ${lacking}`);
  };

  const wait = { clock, what: "the guest to take what is new", timeout: TIMEOUT, progress: reporter.progress };
  await waitUntil(wait, probe).catch((error: unknown) => {
    if (!failedAs(error, "timeout") || !lacking) throw error;
    const remedy = "Bring the rest online in the guest, as with `chcpu -e` and `chmem -e`, or reboot it";
    reporter.warn(`the VM has been resized, but its guest uses only ${lacking}. ${remedy}.`);
  });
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
