// A history is plain data, drawn from a seed. Any event can be dropped from it, and the rest still make sense.
import { createHash } from "node:crypto";
import { TROUBLES } from "./troubles";
import { EDITS } from "./wishes";
import { VMS } from "./world";

export interface Step {
  name: string;
  vm: string;
  /** Chooses among the step's variants. */
  pick: number;
}

export interface OurRun {
  by: "us";
  /** Those of `EDITS`, or "remove", which also puts a removed VM back. */
  edits: Step[];
  /** One input of this VM isn't known in the preview. */
  unknown?: Step;
  mishap?: Step;
  /** Whether the edits are taken back, with another `up`, if the run fails. */
  reverted: boolean;
}

/** `steadyvm restore`, to one of the snapshots that we have taken. */
export interface OurRestore extends Step {
  by: "restore";
  mishap?: Step;
  /** Whether the program then goes back to what it said before that snapshot. */
  reverted: boolean;
}

export type Event = OurRun | OurRestore | ({ by: "neighbour" } & Step) | { by: "guest" };

export interface History {
  vms: Step[];
  events: Event[];
  /** "destroy" runs with the neighbour's things in place. "try" reverts and starts them. "tidy" removes them first. */
  ending: "destroy" | "try" | "tidy";
}

const STRIKES = ["refuse", "lose reply", "fail task", "hang", "die before", "die after", "die after a start"];
const MISHAPS = [...STRIKES, "too much memory", "too much memory", "a mistyped bridge", "a full pool"];

export function historyOf(seed: number, acts: string[]): History {
  let drawn = 0;
  const below = (limit: number) => createHash("sha256").update(`${seed} ${drawn++}`).digest().readUInt32BE() % limit;
  const oneOf = <T>(among: T[]) => among[below(among.length)];
  // Each history keeps to a few kinds of event. So they meet each other often, and no common fault hides a rare one.
  const few = <T>(among: T[], count: number) => Array.from({ length: count }, () => oneOf(among));

  const names = oneOf([VMS, ["web", "db"], ["web", "db"], ["web", "old"]]);
  const favourites = ["web", ...few(names, 2)];
  const step = (among: string[], vm = oneOf(favourites)): Step => ({ name: oneOf(among), vm, pick: below(1000) });
  const erasing = ["new content", "source", "same content", "cloudInit", "delete disk", "remove"];
  const edits = [...few(erasing, 2), ...few(Object.keys(EDITS), 3)];
  const editsOfOld = ["delete disk", "cores", ...edits.filter((name) => !/content|source/i.test(name))];
  const deeds = few(acts, 3);
  if (deeds.some((name) => name.endsWith("a snapshot"))) deeds.push("takes a snapshot");
  const mishaps = [...few(MISHAPS, 3), ...few(TROUBLES, 2)];

  function event(): Event {
    const who = below(12);
    if (who > 9) {
      const mishap = below(3) === 0 ? step(STRIKES) : undefined;
      return { by: "restore", ...step(["restore"]), mishap, reverted: below(3) > 0 };
    }
    if (who < 1) return { by: "guest" };
    if (who < 5) return { by: "neighbour", ...step(deeds) };
    const vm = oneOf(favourites);
    const mishap = below(5) < 2 ? step(mishaps, vm) : undefined;
    const restart = TROUBLES.includes(mishap?.name ?? "") ? [step(["cores"], vm)] : [];
    const others = Array.from({ length: oneOf([0, 1, 1, 1, 1, 2, 2]) }, () =>
      step(vm === "old" ? editsOfOld : edits, vm),
    );
    return {
      by: "us",
      edits: [...others, ...restart],
      unknown: below(4) === 0 ? step(["unknown"], vm) : undefined,
      mishap,
      reverted: below(2) === 0,
    };
  }

  return {
    vms: names.map((vm) => step(["declare"], vm)),
    events: Array.from({ length: 14 + below(5) }, event),
    ending: oneOf(["destroy", "destroy", "try", "tidy", "tidy", "tidy"] as const),
  };
}
