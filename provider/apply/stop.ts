import type { ObservedVm } from "../drivers/model";
import { failedAs, SteadyError } from "../errors";
import { DEFAULT_SHUTDOWN } from "../schema/lifecycle";
import { formatDuration, MINUTE, NotYet, SECOND, waitUntil } from "../time";
import { capped, type Job } from "./job";

/** A guest that is still booting misses the request, and says nothing. */
const ASK_AGAIN_AFTER = 3 * SECOND;
const FORCE_TIMEOUT = 2 * MINUTE;

/** The guest is still up, and there is no request left for it to obey. */
export class ShutdownRefused extends SteadyError {}

/** Takes the VM down: politely until the deadline, then by force if that is allowed. */
export async function stop(job: Job, first: ObservedVm, look: () => Promise<ObservedVm>): Promise<void> {
  const { vms, clock, reporter } = job;
  const { timeout, force } = job.desired.lifecycle.shutdown ?? DEFAULT_SHUTDOWN;
  const allowed = Math.max(capped(job, timeout), Math.min(timeout, 10 * SECOND));
  let vm = first;

  const untilOff = (limit: number, nudge?: () => Promise<void>): Promise<true> => {
    const wake = vms.nextEvent && ((signal: AbortSignal): Promise<void> => vms.nextEvent!(vm, signal));
    const wait = { clock, what: "the VM to stop", timeout: limit, progress: reporter.progress, maxPause: 150, wake };
    return waitUntil(wait, async () => {
      await nudge?.();
      vm = await look();
      return vm.power === "stopped" || (nudge && vm.power === "crashed") ? true : new NotYet(`it is ${vm.power}`);
    });
  };

  let askedAt = -Infinity;
  let mayObey = false;
  let refusal: SteadyError | undefined;
  const ask = async (): Promise<void> => {
    // The first refusal may only mean that the VM had just gone off, so it counts once a look has shown otherwise.
    if (refusal && !mayObey) throw new ShutdownRefused(refusal.kind, refusal.message);
    if (clock.now() - askedAt < ASK_AGAIN_AFTER) return;
    askedAt = clock.now();
    try {
      await (vm.power === "paused" ? vms.resume(vm, reporter) : vms.requestShutdown(vm, force ? allowed : Infinity));
      mayObey = true;
    } catch (error) {
      if (failedAs(error, "refused", "denied") && vm.power !== "stopping") refusal = error;
      else if (error instanceof SteadyError) mayObey = true;
      else throw error;
    }
  };

  reporter.progress("shutting down");
  try {
    if (vm.power !== "crashed") {
      // The guest's time runs from when it was asked, which may be late where a request has to wait its turn.
      await ask();
      vm = await look();
    }
    if (vm.power !== "crashed" && vm.power !== "stopped") await untilOff(allowed, ask);
  } catch (error) {
    if (!failedAs(error, "timeout")) throw error;
    if (!force) {
      const remedy = "Raise shutdown.timeout, or allow shutdown.force. The guest may still obey late";
      throw new ShutdownRefused("timeout", `It did not shut down within ${formatDuration(allowed)}. ${remedy}.`);
    }
  }
  if (vm.power === "stopped") return;

  const why = vm.power === "crashed" ? "had crashed" : `did not shut down within ${formatDuration(allowed)}`;
  reporter.warn(`forced off: the guest ${why}.`);
  await vms.forceOff(vm);
  await untilOff(FORCE_TIMEOUT);
}
