import { stripVTControlCharacters } from "node:util";
import { SteadyError } from "../../errors";
import { NOT_CHECKED, OFFLINE_NOTE, type Verb, VERBS } from "../../reconcile/wording";
import type { Preview, PreviewStep } from "./preview";

/** What can happen to a resource, worst first. */
export const EFFECTS = [
  "delete",
  ...VERBS.slice(0, -2),
  "start",
  "create",
  "adopt",
  "change live",
  "forget",
  "update state",
] as const;
export type Effect = (typeof EFFECTS)[number];

export interface Row {
  urn: string;
  /** The resource's name in the program. */
  name: string;
  type: string;
  /** Worst first. */
  effects: Effect[];
  /** The settings that cause them, with old and new values. */
  because: string;
  /** The power state that it ends in, where it has one and that is known. */
  ends?: string;
  /** Whether the hypervisor has changed, rather than the program. */
  drift: boolean;
  losesDisk: boolean;
}

export interface Summary {
  rows: Row[];
  /** Other providers' changes, counted by operation. */
  others: Record<string, number>;
  /** Whether it was forecast from state alone. */
  offline: boolean;
  /** The resources whose hypervisor didn't answer. */
  unchecked: { name: string; why: string }[];
}

const OURS = /(?:::|\$)pulumi-nodejs:dynamic\/steadyvm:(\w+)::/;
const QUOTED = String.raw`"(?:[^"\\\n]|\\.)*"`;
/** With "s", since JSON leaves U+2028 in users' text as it is. */
const FORECAST = new RegExp(`^will (${VERBS.join("|")}): (.*)$`, "s");
/** Steps that change nothing. */
const PASSED_OVER = ["same", "read", "refresh", "discard", "remove-pending-replace"];

function nameIn(urn: string): string {
  return urn.split("::").slice(3).join("::");
}

export function summarise({ steps, diagnostics }: Preview): Summary {
  const said = new Map<string, string[]>();
  for (const { urn = "", message } of diagnostics.filter((each) => OURS.test(each.urn ?? ""))) {
    said.set(urn, [
      ...(said.get(urn) ?? []),
      ...stripVTControlCharacters(message)
        .replaceAll("\u00a0", " ")
        .replace(/^warning: /, "")
        .trim()
        .split("\n"),
    ]);
  }

  // A replacement is up to three steps for one resource.
  const changes = new Map<string, PreviewStep>();
  for (const step of steps.filter(
    ({ op, urn }) => !PASSED_OVER.includes(op) && !urn.includes("::pulumi:pulumi:Stack::"),
  )) {
    const op =
      step.op === "delete-replaced" && !changes.has(step.urn)
        ? "delete"
        : /replace/.test(step.op)
          ? "replace"
          : step.op;
    changes.set(step.urn, { ...changes.get(step.urn), ...step, op });
  }

  const others: Record<string, number> = {};
  const rows: Row[] = [];
  for (const step of changes.values()) {
    if (OURS.test(step.urn)) rows.push(rowFor(step, [...new Set(said.get(step.urn))]));
    else others[step.op] = (others[step.op] ?? 0) + 1;
  }
  const severity = ({ effects, losesDisk }: Row): number =>
    EFFECTS.indexOf(effects[0]!) - (losesDisk ? EFFECTS.length : 0);
  return {
    rows: rows.sort(
      (one, other) => severity(one) - severity(other) || one.name.localeCompare(other.name, "en", { numeric: true }),
    ),
    others,
    offline: [...said.values()].some((lines) => lines.includes(OFFLINE_NOTE)),
    unchecked: [...said].flatMap(([urn, lines]) => {
      const line = lines.find((each) => each.startsWith(NOT_CHECKED));
      return line ? [{ name: nameIn(urn), why: line.slice(NOT_CHECKED.length).trim() }] : [];
    }),
  };
}

function word(value: unknown): string | undefined {
  return typeof value === "string" ? value.trim().toLowerCase() : undefined;
}

/** What dropping the old resource does. What can't be read, such as a secret, counts at its worst. */
function removalOf(type: string, { oldState }: PreviewStep): Effect {
  const byDefault = type === "PowerState" || oldState?.outputs?.adopted === true ? "keep" : "destroy";
  if (oldState?.retainOnDelete || (word(oldState?.inputs?.onDelete) ?? byDefault) === "keep") return "forget";
  return type === "PowerState" ? "stop" : "delete";
}

function effectsOf(type: string, step: PreviewStep, verbs: Verb[]): Effect[] {
  const removal = removalOf(type, step);
  const byOp: Record<string, Effect[]> = {
    create: [step.newState?.inputs?.adopt ? "adopt" : "create"],
    delete: [removal],
    replace: removal === "stop" ? ["replace", "stop"] : ["replace"],
    update: [],
  };
  const implied = byOp[step.op];
  if (!implied) {
    const what = `${JSON.stringify(nameIn(step.urn))} has the step ${JSON.stringify(step.op)}`;
    throw new SteadyError("refused", `${what}, which this release doesn't know. Upgrade pulumi-steadyvm.`);
  }
  // Making or replacing a PowerState does neither to its VM.
  const found = [...implied, ...verbs].filter(
    (effect) => type !== "PowerState" || (effect !== "create" && effect !== "replace"),
  );
  return found.length > 0 ? EFFECTS.filter((effect) => found.includes(effect)) : ["update state"];
}

/** The power state at the end, where no forecast names one. */
function declaredEnd(type: string, step: PreviewStep): string | undefined {
  const { template, power, state, adopt } = step.newState?.inputs ?? {};
  if (step.op === "delete") return removalOf(type, step) === "stop" ? "stopped" : undefined;
  if (step.op === "update" || adopt) return undefined;
  const declared = word(power ?? state) ?? "running";
  return template === true || declared === "unmanaged" ? "stopped" : declared;
}

function rowFor(step: PreviewStep, lines: string[]): Row {
  const { urn, op } = step;
  const type = OURS.exec(urn)?.[1] ?? "";
  const forecasts = lines.flatMap((line) => {
    const [, verb, reasons = ""] = FORECAST.exec(line) ?? [];
    return verb ? [{ verb: verb as Verb, reasons }] : [];
  });
  const notes = lines.filter((line) => !FORECAST.test(line) && !line.startsWith(NOT_CHECKED) && line !== OFFLINE_NOTE);
  // A reimage is also the reason for its restart.
  const said = forecasts.map(({ reasons }) => reasons);
  const once = said.filter((one, index) => !said.slice(index + 1).some((other) => other.includes(one.slice(0, -1))));
  const text = [...once, ...notes].join(" ");
  const ours = text.replace(new RegExp(QUOTED, "g"), '""');

  const verbs = forecasts.map(({ verb }) => verb);
  const effects = effectsOf(type, step, verbs);
  const ends = /Ends (\w+)\./.exec(ours)?.[1] ?? declaredEnd(type, step) ?? "";
  const dropsVm = op === "delete" || (op === "replace" && !ours.includes("the VM is gone"));
  const erasesVm = type === "ClonedVm" && dropsVm && removalOf(type, step) === "delete";
  return {
    urn,
    name: nameIn(urn),
    type,
    effects,
    because: text.replace(new RegExp(`(${QUOTED})| Ends \\w+\\.`, "g"), "$1") || plainReason(step),
    ends: ["ClonedVm", "PowerState"].includes(type) && ["running", "stopped"].includes(ends) ? ends : undefined,
    drift: ours.includes("(drift)"),
    losesDisk: erasesVm || effects.includes("delete disk") || effects.includes("reimage"),
  };
}

function plainReason({ op, diffReasons }: PreviewStep): string {
  const changed = diffReasons?.filter((key) => !key.startsWith("__")) ?? [];
  if (op === "update") return changed.length > 0 ? `${changed.join(", ")} changed.` : "";
  return { create: "new in the program.", delete: "gone from the program.", replace: "on request." }[op] ?? "";
}
