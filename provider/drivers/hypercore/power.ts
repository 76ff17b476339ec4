import { failedAs, SteadyError } from "../../errors";
import { NotYet, SECOND } from "../../time";
import type { Reporter } from "../contract";
import type { ObservedVm, Power } from "../model";
import type { Write } from "./api";
import { powerOf } from "./observe";
import type { Site } from "./site";

/** How long after its task has ended a VM may take to show as running. */
const START_TIMEOUT = 30 * SECOND;

/** Sends the action unless `reached` holds already: clusters differ on whether they tolerate one that is needless. */
async function act(
  site: Site,
  vm: ObservedVm,
  actionType: string,
  reached: (power: Power) => boolean,
  options: Pick<Write, "what" | "retry" | "acceptanceSuffices" | "progress">,
): Promise<void> {
  const isDone = async (): Promise<boolean> => reached(powerOf(await site.current(vm)));
  await site.api.write({
    ...options,
    role: "VM Power Controls",
    method: "POST",
    path: "/VirDomain/action",
    compose: async () => ((await isDone()) ? undefined : [{ virDomainUUID: vm.uuid, actionType }]),
    isDone,
  });
}

/** It also wakes a paused VM. */
export async function start(site: Site, vm: ObservedVm, { progress }: Reporter): Promise<void> {
  if (vm.stored.settings.template) {
    throw new SteadyError("refused", "It is a template, with no vCPUs. To run it, set template: false and cores.");
  }
  const options = { what: "start the VM", acceptanceSuffices: true, progress };
  await act(site, vm, "START", (power) => power === "running", options);
  try {
    await site.api.tasks.poll("the VM to run", { timeout: START_TIMEOUT, progress }, async () => {
      const domain = await site.current(vm);
      return powerOf(domain) === "running" || new NotYet(`it is ${domain.state}`);
    });
  } catch (error) {
    if (!failedAs(error, "timeout")) throw error;
    const advice = "It gives no reason: check that a node has enough free memory, and read the cluster's log.";
    throw new SteadyError("refused", `${site.api.label} accepted the start, but the VM did not run. ${advice}`);
  }
}

export function requestShutdown(site: Site, vm: ObservedVm): Promise<void> {
  const options = { what: "shut the VM down", acceptanceSuffices: true, retry: false };
  return act(site, vm, "SHUTDOWN", (power) => power !== "running", options);
}

export async function forceOff(site: Site, vm: ObservedVm): Promise<void> {
  try {
    await act(site, vm, "STOP", (power) => power === "stopped", { what: "power the VM off" });
  } catch (error) {
    // A STOP that meets a guest on its way down ends in an error, though the VM is off.
    if (!failedAs(error, "refused") || powerOf(await site.current(vm)) !== "stopped") throw error;
  }
}
