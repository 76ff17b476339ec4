import { PLATFORMS } from "../drivers";
import { SteadyError } from "../errors";
import { explain, withLog } from "../log";
import { type Found, lookUp } from "../operations/lookups";
import { retry, type RetryPolicy } from "../retry";
import { isOffline } from "../schema/hidden";
import { lookupBlock, lookupName, type LookupSubject } from "../schema/lookups";
import { parseArguments } from "../schema/parse";
import { refuseIfAny } from "../schema/problem";
import { systemClock } from "../time";
import { credentialsIn, scrubber } from "./secrets";

// Lookups run in the program's own process, since a dynamic provider has no functions.

const RETRIES: RetryPolicy = { tries: 3 };

export async function runLookup<Of extends LookupSubject>(
  subject: Of,
  typed: Record<string, unknown>,
): Promise<Found[Of][]> {
  const { env } = process;
  const redact = scrubber([typed], [], credentialsIn(env, PLATFORMS));
  try {
    return await withLog(env, { subject: lookupName(subject), redact }, async () => {
      const { spec, problems } = parseArguments(lookupBlock(PLATFORMS, subject), typed, () => []);
      refuseIfAny(problems);
      if (isOffline(env)) throw new SteadyError("refused", "It needs the hypervisor, and STEADYVM_OFFLINE is set.");
      const { hypervisor, ...filters } = spec!;
      const platform = PLATFORMS.find(({ name }) => name === hypervisor.platform)!;
      const driver = await platform.open(hypervisor, { clock: systemClock, env });
      return retry(systemClock, RETRIES, () => lookUp(driver, subject, filters)).finally(() => driver.close());
    });
  } catch (error) {
    throw new SteadyError(
      "refused",
      `Could not look up ${subject === "vms" ? "VMs" : subject}. ${redact(explain(error))}`,
    );
  }
}
