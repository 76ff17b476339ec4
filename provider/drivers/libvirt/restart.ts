import { failedAs, SteadyError } from "../../errors";
import { NotYet, SECOND, waitUntil, withDeadline } from "../../time";
import type { Host } from "./host";

/** From `virDomainShutoffReason`. */
const CRASHED = 3;
const QUEUE_TIMEOUT = 10 * SECOND;

/**
 * Starts a domain that has only just stopped. libvirtd may hear twice that the old QEMU has gone, and handles such news
 * in one queue for the whole host. If the second notice gets its turn after the start, 9.0 kills the new QEMU for it.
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

/** The notice waits behind the domains that are going down now. Any that follow them are behind it. */
async function awaitEarlierStops({ domains, client: { clock } }: Host): Promise<void> {
  let ahead: string[] | undefined;
  const probe = async (): Promise<true | NotYet> => {
    const now = await domains.goingDown();
    ahead = (ahead ?? now).filter((uuid) => now.includes(uuid));
    return ahead.length === 0 || new NotYet(`${ahead.length} left`);
  };
  // A domain that is stuck can also hold up the listing, and nothing about other VMs may keep this one down.
  const late = (): Error => new SteadyError("timeout", "libvirt did not list its domains.");
  const wait = { clock, what: "other VMs to stop", timeout: QUEUE_TIMEOUT };
  await withDeadline(clock, QUEUE_TIMEOUT, late, () => waitUntil(wait, probe)).catch(() => {});
}
