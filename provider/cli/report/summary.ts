import { z } from "zod";
import { SteadyError } from "../../errors";
import { attachmentOf } from "../../plan/forecast/attachment";
import { type Forecast, type Hazard, merged } from "../../plan/forecast/forecast";
import { listSnapshots } from "../../plan/forecast/losses";
import { remarksOf, statementsOf, type Verb } from "../../plan/forecast/text";
import { HAZARD_KINDS } from "../../plan/steps";
import { nameIn } from "../../schema/hidden";
import { formatSize } from "../../schema/scalars";
import type { Preview, PreviewStep } from "./preview";
import type { Removal } from "./removals";

/** What can happen to a resource, worst first. */
export const EFFECTS = ["delete", ...HAZARD_KINDS, "create", "adopt", "change live", "forget", "update state"] as const;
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
  /** Each cause of downtime or of lost data. */
  hazards: RowHazard[];
  /** The snapshot that is taken first. */
  snapshot?: string;
}

export interface RowHazard extends Omit<Hazard, "kind" | "coldStart"> {
  kind: Effect;
}

export interface Summary {
  rows: Row[];
  /** Other providers' changes, counted by operation. */
  others: Record<string, number>;
  /** Whether it was forecast from state alone. */
  offline: boolean;
  /** The resources that have no forecast, or whose hypervisor didn't answer. */
  unchecked: { name: string; why: string }[];
}

const OURS = /(?:::|\$)pulumi-nodejs:dynamic\/steadyvm:(\w+)::/;
/** Steps that change nothing. */
const PASSED_OVER = ["same", "read", "refresh", "discard", "remove-pending-replace"];

/** Whether the step would destroy a VM, going by the preview alone. */
export function erasesVm(step: PreviewStep): boolean {
  const isRemoval = ["delete", "replace", "delete-replaced"].includes(step.op);
  return isRemoval && OURS.exec(step.urn)?.[1] === "ClonedVm" && removalOf("ClonedVm", step) === "delete";
}

export function summarise({ steps, diagnostics }: Preview, removals = new Map<string, Removal>()): Summary {
  const received = new Map<string, Forecast[]>();
  for (const { urn = "", message } of diagnostics.filter((each) => OURS.test(each.urn ?? ""))) {
    const forecast = attachmentOf(message);
    if (forecast) received.set(urn, [...(received.get(urn) ?? []), forecast]);
  }

  // A replacement is up to three steps for one resource.
  const changes = new Map<string, PreviewStep>();
  const replaced = new Set(steps.filter(({ op }) => op === "replace").map(({ urn }) => urn));
  for (const step of steps.filter(
    ({ op, urn }) => !PASSED_OVER.includes(op) && !urn.includes("::pulumi:pulumi:Stack::"),
  )) {
    // What an earlier run has replaced may be deleted beside an update of its successor, under the same URN.
    if (step.op === "delete-replaced" && !replaced.has(step.urn))
      changes.set(`old ${step.urn}`, { ...step, op: "delete" });
    else
      changes.set(step.urn, { ...changes.get(step.urn), ...step, op: /replace/.test(step.op) ? "replace" : step.op });
  }

  const others: Record<string, number> = {};
  const rows: Row[] = [];
  for (const step of changes.values()) {
    const forecast = merged((step.op !== "delete" && received.get(step.urn)) || []);
    if (OURS.test(step.urn)) rows.push(rowFor(step, forecast, removals.get(step.oldState?.id ?? "")));
    else others[step.op] = (others[step.op] ?? 0) + 1;
  }
  const severity = ({ effects, losesDisk }: Row): number =>
    EFFECTS.indexOf(effects[0]!) - (losesDisk ? EFFECTS.length : 0);
  return {
    rows: rows.sort(
      (one, other) => severity(one) - severity(other) || one.name.localeCompare(other.name, "en", { numeric: true }),
    ),
    others,
    offline: [...received.values()].flat().some(({ offline }) => offline),
    unchecked: [
      ...[...received].flatMap(([urn, all]) => {
        const why = merged(all).unchecked;
        return why ? [{ name: nameIn(urn), why }] : [];
      }),
      ...[...changes.values()]
        .filter((step) => needsForecast(step) && !received.has(step.urn))
        .map(({ urn }) => ({ name: nameIn(urn), why: NO_FORECAST })),
    ],
  };
}

const NO_FORECAST =
  "Its forecast is not in the preview. Make the preview and the report with one version of pulumi-steadyvm, " +
  "and pass on Pulumi's output unchanged.";

/** Whether only the provider can tell what the step does to a VM. */
function needsForecast({ op, urn, newState }: PreviewStep): boolean {
  const type = OURS.exec(urn)?.[1];
  if (!type || op === "delete") return false;
  return op === "update" || type === "PowerState" || Boolean(newState?.inputs?.adopt);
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

function effectsOf(type: string, step: PreviewStep, removal: Effect, verbs: Verb[]): Effect[] {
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

function rowFor(step: PreviewStep, forecast: Forecast, seen?: Removal): Row {
  const { urn } = step;
  const { hazards = [], changes = [], waiting = [] } = forecast;
  const type = OURS.exec(urn)?.[1] ?? "";
  const effects = effectsOf(
    type,
    step,
    seen === "not ours" ? "forget" : removalOf(type, step),
    statementsOf(forecast).map(({ verb }) => verb),
  );
  const ends = forecast.ends ?? declaredEnd(type, step) ?? "";
  const loss = erasesVm(step) && !forecast.gone && seen !== "not ours" ? (seen ?? lossInState(step)) : undefined;
  // The engine decides these by itself, so no forecast names them.
  const ofStep = effects.filter(
    (kind) => ["delete", "replace", "stop"].includes(kind) && !hazards.some((each) => each.kind === kind),
  );
  return {
    urn,
    name: nameIn(urn),
    type,
    effects,
    because: [
      reasonsIn(forecast) || plainReason(step, forecast),
      ...(seen === "not ours" ? [NOT_OURS] : []),
      ...describeLoss(loss),
    ].join(" "),
    ends: ["ClonedVm", "PowerState"].includes(type) && ["running", "stopped"].includes(ends) ? ends : undefined,
    drift: [...hazards, ...changes, ...waiting].some(({ drift }) => drift),
    losesDisk: loss !== undefined || effects.includes("delete disk") || effects.includes("reimage"),
    hazards: [
      ...ofStep.map((kind) => ({ kind, path: "", detail: plainReason(step).replace(/\.$/, "") })),
      ...hazards.filter(({ kind }) => effects.includes(kind)).map(({ coldStart: _coldStart, ...hazard }) => hazard),
    ].map((hazard) => (loss && ["delete", "replace"].includes(hazard.kind) ? { ...hazard, ...totalOf(loss) } : hazard)),
    snapshot: forecast.snapshot,
  };
}

type Loss = Exclude<Removal, "not ours">;

const NOT_OURS = "It stays, since another resource or stack has taken it over, or its record is gone.";

/** State knows the disks as they were at the last update, and no snapshots. */
function lossInState({ oldState }: PreviewStep): Loss {
  return { sizes: z.array(z.number()).safeParse(oldState?.outputs?.diskSizes).data ?? [], snapshots: [] };
}

function totalOf({ sizes, snapshots }: Loss): Pick<RowHazard, "size" | "snapshots"> {
  return sizes.length > 0 ? { size: sizes.reduce((sum, size) => sum + size), snapshots } : {};
}

function describeLoss({ sizes, snapshots }: Loss = { sizes: [], snapshots: [] }): string[] {
  const disks = `its ${sizes.length > 1 ? "disks" : "disk"} (${sizes.map(formatSize).join(", ")})`;
  return sizes.length > 0
    ? [`Takes ${disks}${snapshots.length > 0 ? ` and ${listSnapshots(snapshots)}` : ""} with it.`]
    : [];
}

/** A cause is given once, though a reimage is also the reason for its restart. */
function reasonsIn(forecast: Forecast): string {
  const { hazards = [], notes = [], edits = [] } = forecast;
  const once = hazards.filter(
    (one) => one.kind === "restart" || !hazards.some(({ kind, detail }) => kind === "restart" && detail === one.detail),
  );
  const statements = statementsOf({ ...forecast, hazards: once }).map(({ reasons }) => `${reasons}.`);
  const edited = edits.length > 0 ? [`${statements.length > 0 ? "Also: " : ""}${edits.join(", ")}.`] : [];
  return [...statements, ...remarksOf(forecast), ...notes, ...edited].join(" ");
}

function plainReason({ op, diffReasons }: PreviewStep, { makes }: Forecast = {}): string {
  if (op === "create" && makes) return `new: ${makes}.`;
  const changed = diffReasons?.filter((key) => !key.startsWith("__")) ?? [];
  if (op === "update") return changed.length > 0 ? `${changed.join(", ")} changed.` : "";
  return { create: "new in the program.", delete: "gone from the program.", replace: "on request." }[op] ?? "";
}
