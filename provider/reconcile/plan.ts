import { type Change, type Leftover, pathOf, type ReimageChange, type ReseedChange } from "../drivers/model";
import type { Problem } from "../schema/problem";
import { type Difference, differences, erasesDisk, isSwap } from "./changes";
import { withDisksBound } from "./changes/disks";
import { describeChange } from "./describe";
import type { Situation } from "./desired";
import { withFlightClosed, withJournal, withoutIdleSwaps } from "./journal";
import { isNew, type OwnerRecord } from "./record";

export type Step =
  | { do: "resume" | "stop" | "start" | "awaitReady" }
  | { do: "prepare"; change: ReimageChange | ReseedChange }
  | { do: "apply"; changes: Change[]; when: "now" | "nextStart" }
  | { do: "discard"; leftovers: Leftover[] };

export interface Plan {
  /** Has to be on the VM before the first step. */
  record: OwnerRecord;
  steps: Step[];
  /** What the steps see to. */
  differences: Difference[];
  /** What waits for a restart that `restart: "defer"` rules out. */
  deferred: Difference[];
  /** What a rollback can't undo. */
  irreversible: Difference[];
  ends: "running" | "stopped";
  /** With any of these, there are no steps. */
  problems: Problem[];
}

/** Whether the guest can get this only through a cold start. */
export function needsRestart({ guestLacks, effect }: Difference): boolean {
  return guestLacks && effect.when !== "live";
}

/** The steps from what is observed to what is desired. It is pure: preview prints it, and the loop carries it out. */
export function plan(observed: Situation, now: number): Plan {
  const tidied = { ...observed, record: withoutIdleSwaps(observed) };
  const situation = { ...tidied, record: withDisksBound(tidied) };
  const { desired, record, vm } = situation;
  const { found, problems } = differences(situation);
  const refused = found.filter(({ effect }) => effect.when === "never");
  const possible = found.filter((each) => !refused.includes(each));

  const off = vm.power === "stopped" || vm.power === "saved" || vm.power === "crashed";
  const wasRunning = off || vm.power === "stopping" ? "stopped" : "running";
  const ends = desired.power === "unmanaged" ? (record.flight?.awaitsReady ? "running" : wasRunning) : desired.power;
  const goingDown = vm.power === "stopping" || (!off && (record.flight?.stoppingUntil ?? 0) > now);
  // Saved memory wakes with the old settings, so it counts as a guest that is up.
  const staysUp = ends === "running" && !goingDown && (!off || vm.power === "saved");
  const forcing = staysUp ? possible.filter(needsRestart) : [];
  const policy = isNew(record) ? "allow" : desired.restart;

  const deferred = policy === "defer" ? forcing : [];
  const restarts = policy !== "defer" && (forcing.length > 0 || (staysUp && desired.restartBecause !== undefined));
  const stops =
    restarts || goingDown || (vm.power === "crashed" && desired.power !== "unmanaged") || (ends === "stopped" && !off);
  const canWait = ({ change, effect }: Difference): boolean => effect.when === "staged" && !erasesDisk(change);
  const handled = possible.filter((each) => !deferred.includes(each) || (canWait(each) && each.toStore));

  if (!desired.rollback) problems.push(...refused.map(refusal));
  if (!desired.rollback && off && ends === "running" && staysTemplate(situation)) problems.push(TEMPLATE_STARTED);
  if (policy === "deny" && forcing.length > 0) problems.push(denial(forcing));
  if (vm.power === "saved" && ends === "stopped") problems.push(...possible.flatMap(unsafeWhileSaved));
  const result = { differences: handled, deferred, irreversible: refused, ends, problems };
  if (problems.length > 0) return { ...result, record, steps: [] };

  const wakes = (vm.power === "paused" || vm.power === "saved") && (stops || desired.power === "running");
  const starts = ends === "running" && (stops || vm.power === "stopped");
  const steps: Step[] = [
    ...(wakes ? [{ do: "resume" } as const] : []),
    ...changeSteps(handled, { up: !off || wakes, stops, ends }),
    ...(starts ? [{ do: "start" } as const] : []),
  ];
  const awaitsReady = ends === "running" && (starts || wakes || record.flight?.awaitsReady);
  if (awaitsReady) steps.push({ do: "awaitReady" });

  if (steps.length > 0) {
    const changes = handled.map(({ change }) => change);
    const journalled = withJournal(situation, changes, wasRunning);
    if (journalled.flight && (starts || wakes)) journalled.flight.awaitsReady = true;
    return { ...result, record: journalled, steps };
  }
  // A swap that waits for its restart keeps the flight open, and with it both disks.
  if (record.flight?.swaps.length && deferred.some(({ change }) => isSwap(change))) return { ...result, record, steps };
  const closed = withFlightClosed(situation);
  return { ...result, record: closed, steps: closed.trash ? [{ do: "discard", leftovers: closed.trash }] : [] };
}

/** Whatever can be written while the guest runs is written first, so that a refusal costs no downtime. */
function changeSteps(handled: Difference[], power: { up: boolean; stops: boolean; ends: Plan["ends"] }): Step[] {
  const apply = (changes: Change[], when: "now" | "nextStart"): Step[] =>
    changes.length > 0 ? [{ do: "apply", changes, when }] : [];
  const toStore = (list: Difference[]): Change[] => list.flatMap((each) => each.toStore ?? []);
  const stop: Step[] = power.stops ? [{ do: "stop" }] : [];

  if (power.up && !power.stops) {
    const live = handled.filter(({ effect }) => effect.when === "live");
    const staged = handled.filter((each) => !live.includes(each));
    const liveChanges = live.map(({ change }) => change);
    return [...apply(liveChanges, "now"), ...apply(toStore(staged), "nextStart")];
  }

  const stageable =
    power.up && power.ends === "running" ? handled.filter(({ effect }) => effect.when !== "offline") : [];
  const late = toStore(handled.filter((each) => !stageable.includes(each)));
  const swaps = late.filter(isSwap);
  const sealing = late.filter((change) => pathOf(change) === "template");
  const plain = late.filter((change) => !isSwap(change) && !sealing.includes(change));
  return [
    ...swaps.flatMap((change): Step[] => (change.kind === "restore" || !power.up ? [] : [{ do: "prepare", change }])),
    ...apply(toStore(stageable), "nextStart"),
    ...stop,
    ...apply(plain, "nextStart"),
    ...swaps.flatMap((change) => apply([change], "nextStart")),
    ...apply(sealing, "nextStart"),
  ];
}

/** Where the hypervisor would let it start, its guest would write to the base of every linked clone. */
function staysTemplate({ vm, desired }: Situation): boolean {
  return Boolean(desired.settings.template ?? vm.stored.settings.template) && !desired.untouched.includes("template");
}

const TEMPLATE_STARTED: Problem = {
  path: "template",
  message: "the VM is a template, which is never started. Set this to true, or to false to make it a VM again",
};

function refusal({ change, effect }: Difference): Problem {
  const { reason = "", field } = effect.when === "never" ? effect : {};
  return { path: field ? `${pathOf(change)}.${field}` : pathOf(change), message: reason };
}

function denial(forcing: Difference[]): Problem {
  const reasons = forcing.map(({ change }) => describeChange(change, () => true)).join(", ");
  const remedy = 'Set it to "allow" or "defer", or run once with STEADYVM_RESTART=allow';
  return { path: "restart", message: `is "deny", and the VM would have to restart for ${reasons}. ${remedy}` };
}

function unsafeWhileSaved({ change }: Difference): Problem[] {
  if (!isSwap(change) && change.kind !== "disk") return [];
  const message = "can't change while the VM's memory is saved to disk. Start the VM and shut it down first";
  return [{ path: pathOf(change), message }];
}
