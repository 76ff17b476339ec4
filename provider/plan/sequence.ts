import { isSwap, type ObservedVm, pathOf } from "../drivers/model";
import { isNew } from "../record/record";
import type { Situation } from "./desired";
import { type Difference, erasesData, needsRestart } from "./differences";
import { plugsIn } from "./headroom";
import { isOff, type PowerPlan } from "./power";
import { snapshotDue } from "./snapshots";
import { keyOf, type Progress, type Step, type StepHazard, stepIf } from "./steps";

// The order of an update's steps, and the hazards that each one carries.

/** Whatever can be written while the guest runs is written first, so that a refusal costs no downtime. */
export function sequence(situation: Situation, power: PowerPlan, handled: Difference[], progress: Progress): Step[] {
  const snapshot = snapshotDue(situation, power, handled);
  const first = snapshot ? [snapshot] : [];
  const { vm, record } = situation;
  const up = !isOff(vm) || power.resumes;
  const comesUp = power.ends === "running" && (power.starts || power.resumes);
  const hazards: StepHazard[] = comesUp && !(power.stops && isUp(vm)) ? [{ kind: "start" }] : [];
  const runsOn = (vm.power === "running" || power.resumes) && !power.stops && !progress.wasDown;
  const steps = [
    ...stepIf(power.resumes, { do: "resume", hazards: power.starts ? [] : hazards }),
    ...(up && !power.stops ? [...first, ...whileRunning(handled)] : aroundStop(situation, power, handled, first)),
    ...stepIf(runsOn && plugsIn(situation, handled), { do: "bringOnline" }),
    ...stepIf(power.starts, { do: "start", hazards }),
    ...stepIf(comesUp || (power.ends === "running" && record.pendingUpdate?.awaitsReady), { do: "awaitReady" }),
  ];
  return steps.filter((step) => !ONCE.includes(step.do) || !progress.done?.has(keyOf(step)));
}

/** No look at the VM shows that these have been done. */
const ONCE: Step["do"][] = ["awaitTurn", "prepare", "checkStop", "drain", "bringOnline"];

function isUp({ power }: ObservedVm): boolean {
  return power !== "stopped" && power !== "crashed";
}

function whileRunning(handled: Difference[]): Step[] {
  const live = handled.filter(({ effect }) => effect.when === "live");
  const staged = handled.filter((each) => !live.includes(each));
  return [...applying(live, "now"), ...applying(staged, "nextStart")];
}

/** A `snapshot` has to hold the old settings, so with one nothing is written early. */
function aroundStop(situation: Situation, power: PowerPlan, handled: Difference[], snapshot: Step[]): Step[] {
  const up = !isOff(situation.vm) || power.resumes;
  const early =
    up && power.ends === "running" && snapshot.length === 0
      ? handled.filter(({ effect }) => effect.when !== "offline")
      : [];
  const late = handled.filter((each) => !early.includes(each));
  const swaps = late.filter(({ change }) => isSwap(change));
  const template = late.filter(({ change }) => pathOf(change) === "template");
  const plain = late.filter((each) => !swaps.includes(each) && !template.includes(each));

  const slowParts = swaps.flatMap(({ change }): Step[] =>
    up && (change.kind === "reimage" || change.kind === "reseed") ? [{ do: "prepare", change }] : [],
  );
  const group = isRestartInService(situation, power) ? situation.desired.lifecycle.restartGroup : undefined;
  const changes = handled.map(({ change }) => change);
  const isYetToAsk = power.stops && up && !power.goingDown;
  return [
    ...stepIf(group, { do: "awaitTurn" }),
    ...slowParts,
    ...stepIf(isYetToAsk, { do: "checkStop", restarts: power.starts, changes }),
    ...applying(early, "nextStart"),
    ...stepIf(group?.drain, { do: "drain" }),
    ...stepIf(power.stops, { do: "stop", hazards: stopHazards(situation, power, handled) }),
    ...snapshot,
    ...applying(plain, "nextStart"),
    ...swaps.flatMap((swap) => applying([swap], "nextStart")),
    ...applying(template, "nextStart"),
  ];
}

/** Whether a guest that others may rely on is about to be asked to go down and come back. */
function isRestartInService({ vm, record }: Situation, { stops, ends }: PowerPlan): boolean {
  const inService = vm.power === "running" && !record.pendingUpdate?.stoppingUntil && !isNew(record);
  return inService && stops && ends === "running";
}

function applying(found: Difference[], when: "now" | "nextStart"): Step[] {
  const written = found.filter(({ toStore }) => when === "now" || toStore);
  const changes = written.map(({ change, toStore }) => (when === "now" ? change : (toStore ?? change)));
  return stepIf(changes.length > 0, { do: "apply", changes, when, hazards: written.flatMap(dataHazards) });
}

function dataHazards({ change }: Difference): StepHazard[] {
  return erasesData(change) ? [{ kind: isSwap(change) ? "reimage" : "delete disk", change }] : [];
}

/** What is stored already takes effect with the stop, so the stop carries its hazards. */
function stopHazards({ vm }: Situation, power: PowerPlan, handled: Difference[]): StepHazard[] {
  const losses = handled.filter(({ toStore }) => !toStore).flatMap(dataHazards);
  if (power.ends === "stopped") return [...losses, { kind: "stop" }];
  if (!isUp(vm)) return losses;
  const forcing = handled.filter(needsRestart).map(({ change }): StepHazard => ({ kind: "restart", change }));
  if (forcing.length > 0) return [...losses, ...forcing];
  const reason = power.reason
    ? { path: "restartOn", text: power.reason }
    : { path: "power", text: "it is already on its way down" };
  return [...losses, { kind: "restart", reason }];
}
