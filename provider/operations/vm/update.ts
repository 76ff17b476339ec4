import { converge, type Converged, Unconverged } from "../../apply/converge";
import { Abandoned } from "../../apply/job";
import { currentInterfaces } from "../../apply/readiness/wait";
import type { ObservedVm } from "../../drivers/model";
import { SteadyError } from "../../errors";
import { explain } from "../../log";
import { addressesOf, interfacesOf } from "../../plan/addresses";
import type { Forecast } from "../../plan/forecast/forecast";
import { pendingChanges } from "../../plan/resources/vm";
import { vmIdOf } from "../../record/ids";
import type { VmMemory } from "../../record/memory";
import { isNew, mayHaveRun, type OwnerRecord } from "../../record/record";
import { encodeRecord } from "../../record/record-format";
import { overlaps } from "../../schema/paths";
import type { VmSpec } from "../../schema/vm";
import { contextOf, joinGroup, untouched, vmOutputs, withLastKnown } from "../common";
import { eraseRetiredImages } from "../image/retirement";
import { type Call, PartialFailure, type Result } from "../kind";
import { assess, type HeldVm, skipsLookUps, validateChanges, withLossesOn } from "./assess";
import { lookAtSnapshots } from "./snapshots";
import { resolverFor } from "./sources";

/** Converges a VM that exists, marks its creation finished, and gives what Pulumi is to store. */
export async function updateVm(call: Call<VmSpec>, subject: HeldVm): Promise<Result<VmMemory>> {
  const hypervisor = await call.hypervisor();
  const { driver } = hypervisor;
  const context = contextOf(call, driver.vms);
  const { vm } = subject;
  hypervisor.forget(vm);

  let assessment: Awaited<ReturnType<typeof assess>>;
  let cluster: string;
  let forecast: Forecast;
  try {
    [assessment, cluster] = await Promise.all([
      assess(call, subject, driver.vms, resolverFor(driver, false), driver.vms),
      hypervisor.identity(),
    ]);
    if (!skipsLookUps(subject, assessment)) await validateChanges(call, driver, subject, assessment);
    // Only an approval asks which snapshots keep a disk.
    const isHeldToReport = call.session.approvedReport !== undefined;
    forecast = isHeldToReport ? await withLossesOn(driver.vms, assessment) : assessment.forecast;
  } catch (error) {
    const message = `${explain(error)} ${untouched(vm)}`;
    throw isNew(subject.record) ? await recordFailure(call, message, subject) : new SteadyError("refused", message);
  }

  const { desired, record, seedMemo } = assessment;
  if (mayHaveRun(record, vm)) call.requireApproval(forecast.hazards ?? [], untouched(vm));
  if (isNew(record)) call.session.made.add(vm.uuid);
  const job = { ...context, vm: assessment.vm, desired, record };
  let outcome: Converged;
  try {
    outcome = await converge({ ...job, group: joinGroup(call, context, vm), guard: call.session.guardFor(call, vm) });
  } catch (error) {
    if (!(error instanceof Unconverged) || (error.lostControl && !subject.prior)) throw error;
    // A failed adoption is not recorded, so that nothing can delete a VM that was never ours.
    if (!subject.prior && record.adopted) throw error;
    throw await recordFailure(call, error.message, { ...subject, ...error.outcome }, error.lostControl);
  }

  if (outcome.startedAt) call.session.starts.set(vm.uuid, outcome.startedAt);
  if (outcome.erased) await eraseRetiredImages(call, { ...outcome.record, bootVolumes: record.bootVolumes });
  // They serve only an offline preview, so they are no reason to fail.
  const snapshots = desired.snapshot && (await lookAtSnapshots(driver.vms, outcome.vm).catch(() => undefined));
  const reported = outcome.booting
    ? interfacesOf(outcome.vm, {}, addressesOf(desired), outcome.record)
    : await currentInterfaces({ ...job, record: outcome.record }, outcome.vm);
  const interfaces = withLastKnown(reported, outcome.vm, subject.prior);
  const resultOf = (seen: ObservedVm): Result<VmMemory> => ({
    id: vmIdOf(seen, record.claim),
    outputs: {
      ...vmOutputs(seen, interfaces),
      pendingChanges: pendingChanges(call, outcome.plan),
      adopted: record.adopted,
      diskSizes: diskSizesOf(call, seen),
    },
    memory: { cluster, vm: seen, seedMemo, addresses: addressesOf(desired), snapshots },
  });
  if (record.creation === "finished") return resultOf(outcome.vm);

  // The very last write: from here on no `create` resumes this VM, so Pulumi has to hear of it.
  if (await context.abandoned()) throw new Abandoned();
  const finished = encodeRecord({ ...outcome.record, creation: "finished" });
  try {
    await driver.vms.writeRecord(outcome.vm, finished);
  } catch (error) {
    const message = `${explain(error)} The VM is ${outcome.vm.power}, and as declared. Run \`pulumi up\` again.`;
    throw new PartialFailure(message, resultOf(outcome.vm));
  }
  return resultOf({ ...outcome.vm, record: finished });
}

/** For the report of its deletion, which Pulumi asks no provider about. */
function diskSizesOf({ hidden }: Call<VmSpec>, { stored }: ObservedVm): number[] | undefined {
  return overlaps("disks", hidden.secrets) ? undefined : stored.disks.map(({ size }) => size);
}

/** The failure to throw once a VM exists, so that Pulumi records it and the next `up` goes on with it. */
export async function recordFailure(
  call: Call<VmSpec>,
  message: string,
  { vm, record, prior }: HeldVm,
  lostControl = false,
): Promise<Error> {
  const hypervisor = await call.hypervisor();
  const { vms } = hypervisor.driver;
  const failed: OwnerRecord = { ...record, creation: record.creation === "finished" ? "finished" : "failed" };
  const seen = (await vms.observe(vm).catch(() => undefined)) ?? vm;
  if (record.creation === "unfinished" && !lostControl && !(await call.session.isAbandoned())) {
    await vms.writeRecord(seen, encodeRecord(failed)).catch(() => {});
  }
  const interfaces = withLastKnown(interfacesOf(seen, {}, [], record), seen, prior);
  return new PartialFailure(message, {
    id: vmIdOf(seen, record.claim),
    outputs: { pendingChanges: [], ...prior?.outputs, ...vmOutputs(seen, interfaces) },
    memory: {
      cluster: prior?.memory.cluster ?? (await hypervisor.identity().catch(() => "")),
      vm: { ...seen, record: encodeRecord(failed) },
      seedMemo: prior?.memory.seedMemo,
      addresses: prior?.memory.addresses,
      snapshots: prior?.memory.snapshots,
    },
  });
}
