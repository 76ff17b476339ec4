import { constants } from "node:os";
import type { Session } from "../operations/session";
import { NotYet, SECOND, systemClock, waitUntil } from "../time";

/** Those that end a process and that it can catch. Windows has the last in place of the one before. */
export const ENDING_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK"] as const;

/** For the calls under way to give their answers, and for sessions to be closed. */
const LAST_WORDS = SECOND;

/** Decides when the provider's process ends: never while it owes a VM power. */
export function endWhenSafe(session: Session): void {
  const onSignal = async (signal: NodeJS.Signals): Promise<void> => {
    if (session.cancelled) return;
    session.cancel();
    await until(() => !session.owesPower, Infinity);
    await until(() => session.busy === 0, LAST_WORDS);
    // A stop that was about to begin has done so by now.
    await until(() => !session.owesPower, Infinity);
    await Promise.race([session.close(), systemClock.sleep(LAST_WORDS)]);
    process.exit(128 + constants.signals[signal]);
  };
  for (const signal of ENDING_SIGNALS) process.on(signal, () => void onSignal(signal));

  // After `kill -9` of the CLI nothing else ends this process. Calls under way first reach a safe point.
  const exitIfOrphaned = async (): Promise<void> => {
    if (session.busy === 0 && !(await session.engine.isAlive()) && session.busy === 0) process.exit(1);
  };
  setInterval(() => void exitIfOrphaned(), SECOND).unref();
}

async function until(holds: () => boolean, timeout: number): Promise<void> {
  const wait = { clock: systemClock, what: "a safe point", timeout, maxPause: 50 };
  await waitUntil(wait, async () => holds() || new NotYet("")).catch(() => {});
}
