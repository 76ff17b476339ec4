import { HAZARD_KINDS, type HazardKind } from "../steps";
import type { Forecast, Hazard, Reason } from "./forecast";

/** Worst first. Each line of a forecast is "will <verb>: <reasons>." */
export const VERBS = [...HAZARD_KINDS, "change live"] as const;
export type Verb = (typeof VERBS)[number];

const POWER_HAZARDS: HazardKind[] = ["stop", "restart", "start"];

function list(reasons: Reason[]): string {
  return reasons.map(({ detail }) => detail).join(", ");
}

/** Each thing that will happen, with its reasons. A change that comes with a restart is a remark instead. */
export function statementsOf({ hazards = [], changes = [] }: Forecast): { verb: Verb; reasons: string }[] {
  const statements = HAZARD_KINDS.map((verb): { verb: Verb; reasons: string } => {
    const causes = hazards.filter(({ kind }) => kind === verb);
    const cold = causes.filter(({ coldStart }) => coldStart);
    const needOff = cold.length > 0 && `${list(cold)} ${cold.length > 1 ? "need" : "needs"} the VM off`;
    return { verb, reasons: needOff || list(causes) };
  });
  if (!affectsPower(hazards)) statements.push({ verb: "change live", reasons: list(changes) });
  return statements.filter(({ reasons }) => reasons !== "");
}

function affectsPower(hazards: Hazard[]): boolean {
  return hazards.some(({ kind }) => POWER_HAZARDS.includes(kind));
}

export function remarksOf({ hazards = [], changes = [], waiting = [], snapshot }: Forecast): string[] {
  return [
    ...(affectsPower(hazards) && changes.length > 0 ? [`With it: ${list(changes)}.`] : []),
    ...(waiting.length > 0 ? [`Waits for a restart: ${list(waiting)}.`] : []),
    ...(snapshot ? [`Takes the snapshot ${JSON.stringify(snapshot)} first.`] : []),
  ];
}

/** As the terminal shows it. It is empty if there is nothing to say. */
export function forecastText(forecast: Forecast): string {
  const { ends, notes = [], unchecked, offline } = forecast;
  const statements = statementsOf(forecast).map(({ verb, reasons }) => `will ${verb}: ${reasons}.`);
  const ending = statements.length > 0 && ends && `Ends ${ends}.`;
  const lines = [
    unchecked && `not checked: ${unchecked}`,
    [statements.join("\n"), ...remarksOf(forecast), ending, ...notes].filter(Boolean).join(" "),
    offline && "offline: forecast from state alone, so drift is not shown.",
  ];
  return lines.filter(Boolean).join("\n");
}
