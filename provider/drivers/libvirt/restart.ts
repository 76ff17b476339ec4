import { failedAs, SteadyError } from "../../errors";
import { NotYet, SECOND, waitUntil, withDeadline } from "../../time";
import type { Host } from "./host";

/** From `virDomainShutoffReason`. */
const CRASHED = 3;
const QUEUE_TIMEOUT = 10 * SECOND;

/**
 * Starts a domain that has just stopped. libvirtd can get two "QEMU exited" events for one stop, and handles the events
 * of all domains in one queue. If it handles the second event after our start, libvirt 9.0 kills the new QEMU.
 */
export async function startAgain(host: Host, uuid: string): Promise<void> {
  await awaitEarlierStops(host);
  try {
    await host.domains.start(uuid);
  } catch (error) {
    if (!failedAs(error, "refused")) throw error;
    // A start that QEMU itself refuses leaves the reason "failed".
    const killed = (await host.domains.stats(uuid)).get(uuid)?.["state.reason"] === CRASHED;
    throw killed ? new SteadyError("busy", error.message) : error;
  }
}

/** Lets that queue drain. Only the domains that are stopping now can be ahead of our event, so later ones are ignored. */
async function awaitEarlierStops({ domains, client: { clock } }: Host): Promise<void> {
  let ahead: string[] | undefined;
  const probe = async (): Promise<true | NotYet> => {
    const now = await domains.goingDown();
    ahead = (ahead ?? now).filter((uuid) => now.includes(uuid));
    return ahead.length === 0 || new NotYet(`${ahead.length} left`);
  };
  // A stuck domain can block the listing too. Other VMs must never keep this one off, so every failure is ignored.
  const late = (): Error => new SteadyError("timeout", "libvirt did not list its domains.");
  const wait = { clock, what: "other VMs to stop", timeout: QUEUE_TIMEOUT };
  await withDeadline(clock, QUEUE_TIMEOUT, late, () => waitUntil(wait, probe)).catch(() => {});
}
