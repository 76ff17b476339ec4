import type { ObservedVm } from "../../drivers/model";
import { SteadyError } from "../../errors";
import { explain } from "../../log";
import { interfacesOf } from "../../reconcile/addresses";
import { converge, type Converged, Unconverged } from "../../reconcile/converge";
import { describeChange } from "../../reconcile/describe";
import type { Plan } from "../../reconcile/plan";
import { currentInterfaces } from "../../reconcile/ready";
import { encodeRecord, isNew, type OwnerRecord } from "../../reconcile/record";
import type { VmSpec } from "../../schema/vm";
import { joinGroup, surroundings, viewpoint, vmOutputs, withLastKnown } from "../common";
import { vmIdOf } from "../ids";
import { type Call, PartialFailure, type Result } from "../kind";
import { assess, type Assessment, type Subject, vetChanges, type VmMemory } from "./assess";
import { resolverFor } from "./desire";

export function pendingChanges(call: Call<VmSpec>, { deferred }: Plan): string[] {
  return deferred.map(({ change }) => describeChange(change, viewpoint(call).isSecret));
}

/** Runs the loop on a VM that exists, marks its creation finished, and gives what Pulumi is to store. */
export async function settle(call: Call<VmSpec>, subject: Subject): Promise<Result<VmMemory>> {
  const hypervisor = await call.hypervisor();
  const { driver } = hypervisor;
  const around = surroundings(call, driver.vms);
  const { vm } = subject;
  hypervisor.forget(vm);

  let assessment: Assessment;
  let cluster: string;
  try {
    [assessment, cluster] = await Promise.all([
      assess(call, subject, driver.vms, resolverFor(driver, false)),
      hypervisor.identity(),
    ]);
    // A run that was killed with the VM off must get as far as its rollback, whatever a look-up would say now.
    if (vm.power === "running" || !subject.record.flight) await vetChanges(driver, vm, assessment.plan);
  } catch (error) {
    const message = `${explain(error)} The VM is ${vm.power}, and was not changed.`;
    throw isNew(subject.record) ? await recordFailure(call, message, subject) : new SteadyError("refused", message);
  }

  const { desired, record, seedMemo } = assessment;
  const lifecycle = { ...call.spec, guest: { user: call.spec.cloudInit?.user, ...call.spec.guest } };
  const job = { ...around, vm, desired, record, lifecycle };
  let outcome: Converged;
  try {
    outcome = await converge({ ...job, group: joinGroup(call, around, vm) });
  } catch (error) {
    if (!(error instanceof Unconverged) || (error.handsOff && !subject.prior)) throw error;
    // A failed adoption is not recorded, so that nothing can delete a VM that was never ours.
    if (!subject.prior && record.adopted) throw error;
    throw await recordFailure(call, error.message, { ...subject, ...error.outcome }, error.handsOff);
  }

  const reported = outcome.booting
    ? interfacesOf(outcome.vm, {}, desired.nics, outcome.record)
    : await currentInterfaces({ ...job, record: outcome.record }, outcome.vm);
  const interfaces = withLastKnown(reported, outcome.vm, subject.prior);
  const resultOf = (seen: ObservedVm): Result<VmMemory> => ({
    id: vmIdOf(seen, record.claim),
    outputs: {
      ...vmOutputs(seen, interfaces),
      pendingChanges: pendingChanges(call, outcome.plan),
      adopted: record.adopted,
    },
    memory: { cluster, vm: seen, seedMemo },
  });
  if (record.creation === "finished") return resultOf(outcome.vm);

  // The very last write: from here on no `create` resumes this VM, so Pulumi has to hear of it.
  if (await around.abandoned()) throw new SteadyError("refused", "Pulumi has gone away.");
  const finished = encodeRecord({ ...outcome.record, creation: "finished" });
  try {
    await driver.vms.writeRecord(outcome.vm, finished);
  } catch (error) {
    const message = `${explain(error)} The VM is ${outcome.vm.power}, and as declared. Run \`pulumi up\` again.`;
    throw new PartialFailure(message, resultOf(outcome.vm));
  }
  return resultOf({ ...outcome.vm, record: finished });
}

/** The failure to throw once a VM exists, so that Pulumi records it and the next `up` goes on with it. */
export async function recordFailure(
  call: Call<VmSpec>,
  message: string,
  { vm, record, prior }: Subject,
  handsOff = false,
): Promise<Error> {
  const hypervisor = await call.hypervisor();
  const { vms } = hypervisor.driver;
  const failed: OwnerRecord = { ...record, creation: record.creation === "finished" ? "finished" : "failed" };
  const seen = (await vms.observe(vm).catch(() => undefined)) ?? vm;
  if (record.creation === "unfinished" && !handsOff && (await call.session.engine.isAlive())) {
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
    },
  });
}
