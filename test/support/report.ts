// What `steadyvm report --json` makes of a preview that ran in process.
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { summarise } from "../../provider/cli/report/summary";
import { withAttachment } from "../../provider/plan/forecast/attachment";
import type { Program, Run } from "./program";

const TYPES = {
  clonedVm: "ClonedVm",
  diskImport: "DiskImport",
  powerState: "PowerState",
  apiToken: "ApiToken",
  network: "LibvirtNetwork",
  pool: "LibvirtPool",
};

const folder = mkdtempSync(path.join(tmpdir(), "steadyvm-reports-"));
process.on("exit", () => rmSync(folder, { recursive: true, force: true }));

export function rowsOf(program: Program, preview: Run) {
  const { declared, state, condemned } = program;
  const nameOf = ({ inputs }: (typeof condemned)[number]) => inputs.__steadyvm.urn.split("::").at(-1);
  const stored = (name: string) => state.get(name) ?? condemned.find((each) => nameOf(each) === name);
  const urn = (name: string) =>
    program.urnOf(name).replace("Resource", TYPES[(declared.get(name) ?? stored(name))!.kind]);
  const changes = [...condemned.map((each) => `delete-replaced ${nameOf(each)}`), ...preview.changes];
  const steps = changes.map((change) => {
    const [op, name] = change.split(" ");
    return { op, urn: urn(name), oldState: stored(name), newState: { inputs: declared.get(name)?.args } };
  });
  const diagnostics = preview.forecasts.map(({ name, forecast }) => ({
    urn: urn(name),
    message: withAttachment("", forecast),
    severity: "info",
  }));
  return summarise({ steps, diagnostics }).rows.map((row) => ({ ...row, urn: program.urnOf(row.name) }));
}

/** The environment of an `up` that may do what this preview has shown. It holds until the next call. */
export function approving(program: Program, preview: Run) {
  const file = path.join(folder, "approved.json");
  writeFileSync(file, JSON.stringify({ rows: rowsOf(program, preview) }));
  return { STEADYVM_APPROVED: file };
}
