// STEADYVM_APPROVED: the report that a reviewer has seen, which a run may not exceed.
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { z } from "zod";
import { SteadyError } from "../errors";
import type { Session } from "../operations/session";
import { isApproved } from "../plan/approval";
import type { Cost } from "../plan/forecast/forecast";
import { stackIn } from "../schema/hidden";

const hazard = z.object({
  kind: z.string(),
  path: z.string(),
  unknown: z.boolean().optional(),
  disk: z.string().optional(),
  kept: z.boolean().optional(),
});
const report = z.object({ rows: z.array(z.object({ urn: z.string(), hazards: z.array(hazard) })) });

interface Approval {
  rows: z.output<typeof report>["rows"];
  /** Why it approves nothing. */
  flaw?: string;
}

/** Read once, so that a whole run goes by the same text. */
const approvals = new WeakMap<Session, Approval>();

function read(typed: string): Approval {
  // An unset variable in a workflow must not open the gate.
  if (typed === "") return { rows: [], flaw: "is set, but names no file" };
  const file = resolve(typed);
  try {
    return report.parse(JSON.parse(new TextDecoder().decode(readFileSync(file))));
  } catch (error) {
    const { code } = error as NodeJS.ErrnoException;
    const problem = code
      ? `can't be read (${code})`
      : "is cut off, or is not what `steadyvm report --json` prints for a finished preview, in UTF-8";
    return { rows: [], flaw: `names ${file}, which ${problem}` };
  }
}

/** Throws unless the report lists each of these for the resource. With no report asked for, anything goes. */
export function requireApproval(session: Session, urn: string, costs: Cost[], state: string): void {
  const typed = session.approvedReport;
  if (typed === undefined || costs.length === 0) return;
  const { rows, flaw } = approvals.get(session) ?? read(typed);
  approvals.set(session, { rows, flaw });

  const approved = rows.filter((row) => row.urn === urn).flatMap(({ hazards }) => hazards);
  const lacking = costs.filter((cost) => !isApproved(cost, approved));
  if (lacking.length === 0) return;
  const [other] = rows.some((row) => stackIn(row.urn) === stackIn(urn)) ? [] : rows;
  const why = flaw ?? (other ? `is the report of another stack, ${stackIn(other.urn)}` : "doesn't list that");
  const unkept = (cost: Cost): string =>
    isApproved({ ...cost, kept: true }, approved) ? ", with no snapshot to keep the disk" : "";
  const what = lacking.map((cost) => `${cost.kind} (${cost.detail}${unkept(cost)})`).join(", and ");
  const remedy = "Make a new preview, and have its report approved";
  throw new SteadyError("refused", `Not approved: ${what}. STEADYVM_APPROVED ${why}. ${state} ${remedy}.`);
}
