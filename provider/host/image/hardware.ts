import type { Driver, VmRules } from "../../drivers/contract";
import type { Outcome } from "../../reconcile/converge";
import { type Desired, desiredHardware } from "../../reconcile/desired";
import { forecast } from "../../reconcile/forecast";
import { plan } from "../../reconcile/plan";
import type { DiskImportSpec } from "../../schema/disk-import";
import { splitPath } from "../../schema/paths";
import { refuseIfAny } from "../../schema/problem";
import { unknownUnder, viewpoint } from "../common";
import type { Call, Verdict } from "../kind";

// Where an image is a template, it gets its hardware from the same planner as any VM.

export function desiredTemplate(call: Call<DiskImportSpec>, finished: boolean): Desired {
  const ignored = (finished ? call.hidden.ignoreChanges : []).map(splitPath).filter(([first]) => first === "hardware");
  const untouched = [...ignored.map((path) => path.slice(1).join(".")), ...unknownUnder(call, "hardware.")];
  const desired = desiredHardware(
    { ...call.spec.hardware, template: true },
    call.unknown.includes("hardware") ? [""] : untouched,
  );
  return { ...desired, storage: call.spec.storage };
}

export async function hardwareOutlook(
  call: Call<DiskImportSpec>,
  earlier: DiskImportSpec,
  { vm, record }: Outcome,
  rules: VmRules,
  driver: Driver | undefined,
): Promise<Verdict> {
  const desired = desiredTemplate(call, true);
  const planned = plan({ desired, record, vm, rules }, call.session.clock.now());
  const changes = planned.differences.map(({ change }) => change);
  const problems =
    planned.problems.length > 0 || changes.length === 0
      ? planned.problems
      : ((await driver?.vms.vet(vm, changes)) ?? []);
  const remedy = (message: string): string => `${message}. A new name makes a new image`;
  refuseIfAny(problems.map(({ path, message }) => ({ path: `hardware.${path}`, message: remedy(message) })));
  return {
    changes: planned.steps.length > 0,
    forecast: forecast(planned, desired, vm, viewpoint(call, earlier, "hardware.")),
  };
}
