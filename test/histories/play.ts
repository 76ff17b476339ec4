import { setTimeout } from "node:timers/promises";
import { type History, historyOf } from "./events";
import { Fault } from "./judge";
import { Life } from "./life";
import { WORLDS } from "./worlds";

export interface Result {
  site: string;
  seed: number;
  /** `symptom` is that of the first fault. */
  failure?: { symptom: string; story: string[] };
}

export interface PlayOptions {
  /** A history that fails loses every event that it can fail in the same way without. */
  shrink?: boolean;
  /** A history goes on after a fault. That finds more in one run, though a later fault may follow from the first. */
  "keep-going"?: boolean;
}

/** Real milliseconds. A run that never ends breaks the promise too. */
const STUCK_AFTER = 600_000;

async function attempt(site: string, seed: number, draw: (acts: string[]) => History, options: PlayOptions) {
  // One history in eleven goes over HTTPS and has tasks that take time, so that a kill also leaves some running.
  const world = await WORLDS[site](seed % 11 !== 0);
  const [history, life, timer] = [draw(Object.keys(world.acts)), new Life(world), new AbortController()];
  const stuck = setTimeout(STUCK_AFTER, undefined, timer).then(() => {
    throw new Fault("stuck", `after ${world.site.calls().at(-1)?.label}`);
  });
  let symptom: string | undefined;
  const tell = (error: any) => {
    symptom ??= error instanceof Fault ? error.symptom : "no verdict";
    life.story.push(...`=> ${error instanceof Fault ? error.message.trim() : error.stack}`.split("\n"));
  };
  const onFault = (error: unknown) => {
    if (!options["keep-going"] || !(error instanceof Fault)) throw error;
    tell(error);
  };
  await Promise.race([life.live(history, onFault), stuck]).catch(tell);
  timer.abort();
  await world.close();
  return { history, failure: symptom ? { symptom, story: life.story } : undefined };
}

export async function play(site: string, seed: number, options: PlayOptions = {}): Promise<Result> {
  let { history, failure } = await attempt(site, seed, (acts) => historyOf(seed, acts), options);
  for (let size = 4; failure && options.shrink && size >= 1; size /= 2) {
    for (let end = history.events.length; end > 0; end -= size) {
      const events = history.events.filter((_, index) => index < end - size || index >= end);
      const shorter = await attempt(site, seed, () => ({ ...history, events }), options);
      if (shorter.failure?.symptom === failure!.symptom) ({ history, failure } = shorter);
    }
  }
  return { site, seed, failure };
}

export function describeFailure({ site, seed, failure }: Result) {
  return [`Seed ${seed} fails on ${site}:`, ...failure!.story].join("\n    ");
}
