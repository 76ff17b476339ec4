import type { Driver } from "../../drivers/contract";
import { failedAs } from "../../errors";
import type { Assessment } from "../../plan/resources/vm-plan";
import { touchesVm } from "../../plan/steps";
import { asJson, differingPaths, isWithinAny } from "../../schema/paths";
import type { VmSpec } from "../../schema/vm";
import type { Call } from "../kind";
import { assess, type HeldVm, type PriorVm } from "./assess";
import { resolverFor } from "./sources";

/** A refresh, a deletion or an output goes by the last applied value of these. */
const STORED = ["hypervisor", "onDelete", "shutdown", "name", "node", "nics"];

/**
 * Whether the VM has gone back to a snapshot, and the program with it: the VM is as declared now, and no longer as it
 * was last applied. Then there is nothing to update, though the inputs have changed.
 */
export async function hasGoneBack(
  call: Call<VmSpec>,
  driver: Driver,
  subject: HeldVm & { prior: PriorVm },
  { plan, record }: Assessment,
): Promise<boolean> {
  if (!record.snapshots || call.unknown.length > 0 || touchesVm(plan)) return false;
  const changed = differingPaths(asJson(subject.prior.spec), asJson(call.spec));
  // An image that has been imported again is still news to the record.
  const isSourceKnown = plan.record.source?.key === record.source?.key;
  if (changed.length === 0 || changed.some((path) => isWithinAny(path, STORED)) || !isSourceKnown) return false;

  const applied = { ...call, spec: subject.prior.spec };
  return assess(applied, subject, driver.vms, resolverFor(driver, true), driver.vms).then(
    (assessment) => touchesVm(assessment.plan),
    (error: unknown) => {
      if (failedAs(error, "refused")) return false;
      throw error;
    },
  );
}
