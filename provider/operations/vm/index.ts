import { isDeepStrictEqual } from "node:util";
import { destroy } from "../../apply/destroy";
import { letGo } from "../../apply/let-go";
import { currentInterfaces } from "../../apply/readiness/wait";
import type { ObservedVm } from "../../drivers/model";
import { SteadyError } from "../../errors";
import { onlyPower } from "../../plan/desired";
import { isHalfDeleted } from "../../plan/destroy";
import { because, DELETION } from "../../plan/forecast/forecast";
import { type Diff, replacement } from "../../plan/resources/declaration";
import { ownRecord, takenOver } from "../../plan/resources/ownership";
import { powerStateOf } from "../../plan/resources/power-state";
import { desiredVm, diffHalfMade, pendingChanges, powerOf, seedNotes, unseenAdoption } from "../../plan/resources/vm";
import { bootDiskNotes, sourceNotes } from "../../plan/sources";
import { type VmMemory, vmMemory } from "../../record/memory";
import { isNew } from "../../record/record";
import { decodeRecord, encodeRecord, isStored, recordOn } from "../../record/record-format";
import { isWithinAny } from "../../schema/paths";
import type { VmSpec } from "../../schema/vm";
import { MINUTE, NotYet, SECOND, waitUntil } from "../../time";
import { announce, asGroupMember, contextOf, untouched, validateStop, vmOutputs } from "../common";
import { eraseRetiredImages, warnOfRetiredImages } from "../image/retirement";
import type { Call, Kind, Result } from "../kind";
import { assess, type PriorVm, skipsLookUps, validateChanges, withLossesOn } from "./assess";
import { createVm, describeVm, finishCreation, validateNewVm } from "./create";
import { hasGoneBack } from "./gone-back";
import { type Resolver, resolverFor, unresolved, withForeseenSource } from "./sources";
import { updateVm } from "./update";

export const vmKind: Kind<VmSpec, VmMemory> = {
  name: "clonedVm",
  noun: "VM",
  schema: (schemas) => schemas.clonedVm,
  deletesFirst: (spec) => !spec.template,
  memory: vmMemory,
  validate: validateNewVm,
  unseen: unseenAdoption,
  describe: describeVm,
  diff(call, prior, fromState) {
    const record = decodeRecord(prior.memory.vm.record);
    const meantToRun = record && !isNew(record) && powerOf(call.spec, record) === "running";
    return asGroupMember(call, Boolean(meantToRun), () => diff(call, prior, fromState));
  },
  create: createVm,
  update,
  read,
  delete: remove,
};

/** The VM, or nothing if it is proven gone. */
async function look(call: Call<VmSpec>, { memory }: PriorVm, forDiff = false): Promise<ObservedVm | undefined> {
  const hypervisor = await call.hypervisor();
  const vm = await (forDiff
    ? hypervisor.observeCached(memory.vm, call.session.fleetOf(call.hidden))
    : hypervisor.driver.vms.observe(memory.vm));
  if (!vm) await hypervisor.confirmGone(memory.cluster);
  return vm && forDiff && (vm.busy ?? recordOn(vm)?.deleting) ? afterItsTask(call, vm) : vm;
}

/** The task may be a killed run's last write, or its deletion. Any other, such as a backup, gets 3 seconds. */
async function afterItsTask(call: Call<VmSpec>, busy: ObservedVm): Promise<ObservedVm | undefined> {
  const { vms } = (await call.hypervisor()).driver;
  const { clock } = call.session;
  const isGoing = recordOn(busy)?.deleting;
  if (isGoing) await vms.awaitDeletion?.(busy);
  const until = clock.now() + (isGoing ? MINUTE : 3 * SECOND);
  return waitUntil({ clock, what: "the VM to be free", timeout: Infinity }, async () => {
    const vm = await vms.observe(busy);
    return vm?.busy && clock.now() < until ? new NotYet(`it is ${vm.busy}`) : vm;
  });
}

async function diff(declared: Call<VmSpec>, prior: PriorVm, fromState: boolean): Promise<Diff> {
  const vm = fromState ? prior.memory.vm : await look(declared, prior, true);
  if (!vm) {
    announce(declared);
    return replacement(because("name", "the VM is gone", true), true, { gone: true });
  }
  const record = ownRecord(vm, prior);
  if (!record) throw takenOver();
  if (isHalfDeleted({ vm, record })) {
    return replacement(because("name", "its deletion was cut short"), true);
  }
  if (!record.vm) return diffHalfMade(declared.spec, prior.spec, vm);

  const driver = fromState ? undefined : (await declared.hypervisor()).driver;
  // Under ignoreChanges the engine passes the old source, which nothing is going to import again.
  const isHeldOver = isWithinAny("source", declared.hidden.ignoreChanges);
  const remembered: Resolver = async (key) => unresolved(key, key === record.source?.key ? record.source.id : key);
  const [call, resolve] = withForeseenSource(declared, driver ? resolverFor(driver, !isHeldOver) : remembered);
  const assessment = await assess(
    call,
    { vm, record, prior },
    driver?.vms ?? (await call.platform.rules()),
    resolve,
    driver?.vms,
  );
  if (driver) {
    announce(call, { vms: driver.vms, vm, meantToRun: assessment.desired.power === "running" && !isNew(record) });
    if (!call.hidden.waits && !skipsLookUps({ vm, record }, assessment))
      await Promise.all([
        validateChanges(call, driver, { vm, prior }, assessment),
        validateStop(driver.vms, vm, assessment.plan),
      ]);
  }

  const { plan, desired } = assessment;
  const outdated =
    !isDeepStrictEqual(pendingChanges(call, plan), prior.outputs.pendingChanges) ||
    (desired.power !== "unmanaged" && powerStateOf(vm) !== prior.outputs.powerState);
  const isSettled = record.creation === "finished" && !outdated;
  if (driver && isSettled && (await hasGoneBack(call, driver, { vm, record, prior }, assessment)))
    return { changes: false, isBack: true };

  const forecast = await withLossesOn(driver?.vms, assessment);
  return {
    changes: plan.steps.length > 0 || !isSettled,
    forecast: {
      ...forecast,
      notes: [
        ...(forecast.notes ?? []),
        ...seedNotes(call, prior, desired, plan),
        ...sourceNotes(desired, assessment.record),
        ...bootDiskNotes(desired, plan.record, vm),
      ],
    },
  };
}

async function update(call: Call<VmSpec>, prior: PriorVm): Promise<Result<VmMemory>> {
  const vm = await look(call, prior);
  if (!vm) throw new SteadyError("refused", "It is gone. Run `pulumi up` again to make it anew.");
  const record = ownRecord(vm, prior);
  if (!record) throw takenOver();
  return record.vm ? updateVm(call, { vm, record, prior }) : finishCreation(call, record, vm);
}

async function read(call: Call<VmSpec>, prior: PriorVm): Promise<Result<VmMemory> | undefined> {
  const vm = await look(call, prior);
  const record = vm && ownRecord(vm, prior);
  // A refresh writes nothing, and after it no resource knows of these.
  if (!vm) await warnOfRetiredImages(call, decodeRecord(prior.memory.vm.record));
  if (!vm || !record) return undefined;
  const { vms } = (await call.hypervisor()).driver;
  const { desired } = desiredVm(call, record, [], prior.memory.seedMemo);
  const interfaces = await currentInterfaces(
    { vms, desired: { ...desired, keptAddresses: prior.memory.addresses }, record },
    vm,
  );
  return {
    id: prior.id,
    outputs: {
      ...vmOutputs(vm, interfaces),
      adopted: record.adopted,
      diskSizes: prior.outputs.diskSizes,
      pendingChanges: vm.power === "stopped" ? [] : prior.outputs.pendingChanges,
    },
    memory: { ...prior.memory, vm: { ...vm, record: isStored(record, vm) ? vm.record : encodeRecord(record) } },
  };
}

async function remove(call: Call<VmSpec>, prior: PriorVm): Promise<void> {
  const vm = await look(call, prior);
  if (!vm) return eraseRetiredImages(call, decodeRecord(prior.memory.vm.record));
  const record = recordOn(vm) && ownRecord(vm, prior);
  if (!record) return call.reporter.warn("left in place: its record doesn't say that it belongs to this resource.");

  const hypervisor = await call.hypervisor();
  const { vms } = hypervisor.driver;
  hypervisor.forget(vm);
  const job = { ...contextOf(call, vms), vm, record };
  if ((call.spec.onDelete ?? (record.adopted ? "keep" : "destroy")) === "keep")
    return letGo({ ...job, desired: onlyPower("running", { shutdown: call.spec.shutdown }) });
  call.requireApproval([DELETION], untouched(vm));
  await destroy({ ...job, desired: onlyPower("stopped", call.spec) });
  await eraseRetiredImages(call, record);
}
