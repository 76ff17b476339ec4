import type { Outcome } from "../../apply/converge";
import type { Driver, VmRules } from "../../drivers/contract";
import { forecastOf } from "../../plan/forecast/of-plan";
import { type Diff, viewpoint } from "../../plan/resources/declaration";
import { desiredTemplate } from "../../plan/resources/disk-import";
import { touchesVm } from "../../plan/steps";
import { planUpdate } from "../../plan/update";
import type { DiskImportSpec } from "../../schema/disk-import";
import { refuseIfAny } from "../../schema/problem";
import { withManagedSettings } from "../common";
import type { Call } from "../kind";

// Where an image is a template, it gets its hardware from the same planner as any VM.

export async function diffHardware(
  call: Call<DiskImportSpec>,
  earlier: DiskImportSpec,
  { vm: seen, record }: Outcome,
  rules: VmRules,
  driver: Driver | undefined,
): Promise<Diff> {
  const desired = desiredTemplate(call, true);
  const vm = driver ? await withManagedSettings(driver.vms, seen, desired.settings) : seen;
  const planned = planUpdate({ desired, record, vm, rules }, { now: call.session.clock.now() });
  const changes = planned.differences.map(({ change }) => change);
  const problems =
    planned.problems.length > 0 || changes.length === 0
      ? planned.problems
      : ((await driver?.vms.validate(vm, changes)) ?? []);
  const remedy = (message: string): string => `${message}. A new name makes a new image`;
  refuseIfAny(problems.map(({ path, message }) => ({ path: `hardware.${path}`, message: remedy(message) })));
  return {
    changes: touchesVm(planned),
    forecast: forecastOf(planned, desired, viewpoint(call, earlier, "hardware.")),
  };
}
