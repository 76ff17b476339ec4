// What the loader in Pulumi's state requires. These names are a stored format: they never change.

import { PLATFORMS } from "../drivers";
import { Session } from "../operations/session";
import { systemClock } from "../time";
import { parentEngine } from "./engine";
import { GuardianProcess } from "./guardian/process";
import { endWhenSafe } from "./lifetime";
import { providersFor } from "./providers";

let session: Session | undefined;

function hostSession(): Session {
  if (session) return session;
  const started = new Session({
    engine: parentEngine(process.argv.at(-1) ?? ""),
    clock: systemClock,
    env: process.env,
    platforms: PLATFORMS,
    guardian: new GuardianProcess(),
  });
  endWhenSafe(started);
  return (session = started);
}

export const { clonedVm, diskImport, powerState, apiToken, network, pool } = providersFor(hostSession);
