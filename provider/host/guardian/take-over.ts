import { PLATFORMS } from "../../drivers";
import { withLog } from "../../log";
import { payDebt } from "../../operations/guardian";
import { DEFAULT_SHUTDOWN } from "../../schema/lifecycle";
import { HOUR, systemClock } from "../../time";
import { credentialsIn, scrubber } from "../secrets";
import type { Watch } from "./messages";

/** Beyond the time that the guest has to shut down. */
const LONGEST_LIFE = HOUR;

/** Resolves when each VM runs or is in other hands, or at the deadline. */
export async function takeOver(watched: Watch[]): Promise<void> {
  const timeouts = watched.map(({ brief }) => (brief.debt.job.desired.lifecycle.shutdown ?? DEFAULT_SHUTDOWN).timeout);
  const deadline = systemClock.sleep(Math.max(...timeouts) + LONGEST_LIFE);
  await Promise.race([Promise.allSettled(watched.map(pay)), deadline]);
}

async function pay({ brief, env }: Watch): Promise<void> {
  Object.assign(process.env, env);
  const subject = `guardian of ${JSON.stringify(brief.name)}`;
  const redact = scrubber([brief.spec], brief.secrets, credentialsIn(env, PLATFORMS));
  await withLog(env, { subject, redact }, () => payDebt({ clock: systemClock, env, platforms: PLATFORMS }, brief));
}
