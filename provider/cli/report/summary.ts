import { NOT_CHECKED, OFFLINE_NOTE, type Verb, VERBS } from "../../reconcile/wording";
import type { Preview, PreviewStep } from "./preview";

/** What can happen to a resource, worst first. */
export const EFFECTS = [
  "delete",
  ...VERBS.slice(0, -2),
  "start",
  "create",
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
/** The parts of a replacement, and what changes nothing. */
const PASSED_OVER = ["same", "read", "refresh", "discard", "remove-pending-replace"];

function nameIn(urn: string): string {
  return urn.split("::").slice(3).join("::");
}

export function summarise({ steps, diagnostics }: Preview): Summary {
  const said = new Map<string, string[]>();
  for (const { urn = "", message } of diagnostics.filter((each) => OURS.test(each.urn ?? ""))) {
    said.set(urn, [
      ...(said.get(urn) ?? []),
      ...message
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

function rowFor(step: PreviewStep, lines: string[]): Row {
  const { urn, op, oldState, newState } = step;
  const type = OURS.exec(urn)?.[1] ?? "";
  const inputs = (newState ?? oldState)?.inputs ?? {};
  const word = (value: unknown): string | undefined =>
    typeof value === "string" ? value.trim().toLowerCase() : undefined;

  const forecasts = lines.flatMap((line) => {
    const [, verb, reasons = ""] = new RegExp(`^will (${VERBS.join("|")}): (.*)$`).exec(line) ?? [];
    return verb ? [{ verb: verb as Verb, reasons }] : [];
  });
  const notes = lines.filter(
    (line) => !line.startsWith("will ") && !line.startsWith(NOT_CHECKED) && line !== OFFLINE_NOTE,
  );
  const text = [...forecasts.map(({ reasons }) => reasons), ...notes].join(" ");
  const ours = text.replace(new RegExp(QUOTED, "g"), '""');

  const removal = word(oldState?.inputs?.onDelete);
  const kept =
    oldState?.retainOnDelete ||
    (type === "PowerState" ? removal !== "stop" : removal ? removal === "keep" : oldState?.outputs?.adopted === true);
  const removed: Effect = kept ? "forget" : type === "PowerState" ? "stop" : "delete";
  const byOp: Record<string, Effect[]> = {
    create: ["create"],
    delete: [removed],
    replace: removed === "stop" ? ["replace", "stop"] : ["replace"],
  };
  const found = [...(byOp[op] ?? []), ...forecasts.map(({ verb }) => verb)];
  const effects = EFFECTS.filter((effect) => (found.length > 0 ? found.includes(effect) : effect === "update state"));

  const declared = inputs.template === true ? "stopped" : (word(inputs.power ?? inputs.state) ?? "running");
  const made = op === "create" || op === "replace" ? (declared === "unmanaged" ? "stopped" : declared) : undefined;
  const ends =
    op === "delete"
      ? removed === "stop"
        ? "stopped"
        : undefined
      : (/Ends (\w+)\./.exec(ours)?.[1] ?? (inputs.adopt ? undefined : made));
  const erasesVm =
    type === "ClonedVm" && !kept && (op === "delete" || (op === "replace" && !ours.includes("the VM is gone")));
  return {
    urn,
    name: nameIn(urn),
    type,
    effects,
    because: text.replace(new RegExp(`(${QUOTED})| Ends \\w+\\.`, "g"), "$1") || plainReason(step),
    ends: ["ClonedVm", "PowerState"].includes(type) && ["running", "stopped"].includes(ends ?? "") ? ends : undefined,
    drift: ours.includes("(drift)"),
    losesDisk: erasesVm || effects.includes("delete disk") || effects.includes("reimage"),
  };
}

function plainReason({ op, diffReasons }: PreviewStep): string {
  const changed = diffReasons?.filter((key) => !key.startsWith("__")) ?? [];
  if (op === "update") return changed.length > 0 ? `${changed.join(", ")} changed.` : "";
  return { create: "new in the program.", delete: "gone from the program.", replace: "on request." }[op] ?? "";
}
