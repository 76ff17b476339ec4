import type { ObservedVm } from "../../drivers/model";
import { failedAs, SteadyError } from "../../errors";
import { addressesOf, firstAddress, type GuestInterface, interfacesOf, mainAddress } from "../../plan/addresses";
import { isNew } from "../../record/record";
import { MINUTE, NotYet, SECOND, waitUntil } from "../../time";
import { Abandoned, capped, type Job } from "../job";
import type { Tracker } from "../tracker";
import { checkGuest, needsAddress } from "./guest";
import { runHook } from "./hooks";

/** The VM's addresses right now. Without `strict`, a platform that won't say counts as one that doesn't know. */
export async function currentInterfaces(
  job: Pick<Job, "vms" | "desired" | "record">,
  vm: ObservedVm,
  strict = false,
): Promise<GuestInterface[]> {
  const asked = vm.power === "running" ? job.vms.addresses(vm) : Promise.resolve({});
  const reported = await asked.catch((error: unknown) => {
    if (error instanceof SteadyError && !(strict && failedAs(error, "denied"))) return {};
    throw error;
  });
  return interfacesOf(vm, reported, addressesOf(job.desired), job.record);
}

export function waitsForGuest({ desired: { lifecycle } }: Job): boolean {
  return needsAddress(lifecycle) || lifecycle.restartGroup?.healthy !== undefined;
}

/** Waits for what `waitFor` and `restartGroup.healthy` ask. It resolves to false if the VM goes down meanwhile. */
export async function awaitReady(job: Job, tracker: Tracker): Promise<boolean> {
  const { clock, reporter } = job;
  const { lifecycle } = job.desired;
  const { waitFor, restartGroup } = lifecycle;
  const { record } = tracker;

  async function until(what: string, limit: number, check: (left: number) => Promise<true | NotYet>): Promise<boolean> {
    const timeout = capped(job, limit);
    const end = clock.now() + timeout;
    return waitUntil({ clock, what, timeout, progress: reporter.progress, maxPause: 250 }, async () => {
      if (await job.abandoned()) throw new Abandoned();
      if ((await tracker.look()).power !== "running") return false;
      return check(Math.max(end - clock.now(), SECOND));
    });
  }

  async function guestIsReady(left: number): Promise<true | NotYet> {
    const wanted = (interfaces: GuestInterface[]): string | undefined =>
      typeof waitFor?.ip === "string" ? firstAddress(interfaces, waitFor.ip) : mainAddress(interfaces);
    const host =
      wanted(interfacesOf(tracker.vm, {}, addressesOf(job.desired), record)) ??
      wanted(await currentInterfaces({ ...job, record }, tracker.vm, true));
    if (!host) return new NotYet("it has reported no address", "Is its guest agent running?");
    return checkGuest(host, lifecycle, clock, left);
  }

  if (needsAddress(lifecycle) && !(await until("the guest", waitFor?.timeout ?? 5 * MINUTE, guestIsReady)))
    return false;

  const healthy = restartGroup?.healthy;
  if (!healthy || isNew(record)) return true;
  return until("restartGroup.healthy", restartGroup.timeout, async (left) => {
    const failure = await runHook(healthy, tracker.vm, await currentInterfaces({ ...job, record }, tracker.vm), left);
    return failure ? new NotYet(`it ${failure}`) : true;
  });
}

export async function drain(job: Job, vm: ObservedVm): Promise<void> {
  const { drain: command, timeout = 0 } = job.desired.lifecycle.restartGroup ?? {};
  if (!command) return;
  job.reporter.progress("draining");
  const failure = await runHook(command, vm, await currentInterfaces(job, vm), capped(job, timeout));
  if (failure) throw new SteadyError("refused", `restartGroup.drain ${failure}.`);
}
