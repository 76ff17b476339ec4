// What the loader in Pulumi's state requires. These names are a stored format: they never change.

import { PLATFORMS } from "../drivers";
import { SECOND, systemClock } from "../time";
import { parentEngine } from "./engine";
import { providersFor } from "./providers";
import { Session } from "../operations/session";

let session: Session | undefined;

function hostSession(): Session {
  if (session) return session;
  const started = new Session({
    engine: parentEngine(process.argv.at(-1) ?? ""),
    clock: systemClock,
    env: process.env,
    platforms: PLATFORMS,
  });
  // After `kill -9` of the CLI nothing else ends this process. Calls under way first reach a safe point.
  const exitIfOrphaned = async (): Promise<void> => {
    if (started.busy === 0 && !(await started.engine.isAlive()) && started.busy === 0) process.exit(1);
  };
  setInterval(() => void exitIfOrphaned(), SECOND).unref();
  return (session = started);
}

export const { clonedVm, diskImport, powerState, apiToken } = providersFor(hostSession);
