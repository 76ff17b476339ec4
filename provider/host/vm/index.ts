import { isDeepStrictEqual } from "node:util";
import type { ObservedVm } from "../../drivers/model";
import { SteadyError } from "../../errors";
import { onlyPower } from "../../reconcile/desired";
import { destroy, isHalfDeleted } from "../../reconcile/destroy";
import { forecast } from "../../reconcile/forecast";
import { currentInterfaces } from "../../reconcile/ready";
import { decodeRecord, isNew, type OwnerRecord, recordOn } from "../../reconcile/record";
import { isStored } from "../../reconcile/tracker";
import type { VmSpec } from "../../schema/vm";
import { MINUTE, NotYet, SECOND, waitUntil } from "../../time";
import { announce, powerStateOf, surroundings, viewpoint, vmOutputs } from "../common";
import { parseVmId } from "../ids";
import type { Call, Kind, Result, Verdict } from "../kind";
import { assess, type Assessment, type PriorVm, vetChanges, type VmMemory } from "./assess";
import { createVm, finishCreation, vetNewVm } from "./create";
import { desire, resolverFor, unresolved } from "./desire";
import { pendingChanges, settle } from "./settle";

const BEGUN_WITH = ["source", "clone", "storage", "node", "adopt"] as const;

export const vmKind: Kind<VmSpec, VmMemory> = {
  name: "clonedVm",
  noun: "VM",
  schema: (schemas) => schemas.clonedVm,
  deletesFirst: (spec) => !spec.template,
  vet: vetNewVm,
  diff,
  create: createVm,
  update,
  read,
  delete: remove,
};

/** The VM, or nothing if it is proven gone. */
async function look(call: Call<VmSpec>, { memory }: PriorVm, forDiff = false): Promise<ObservedVm | undefined> {
  const hypervisor = await call.hypervisor();
  const vm = await (forDiff
    ? hypervisor.glance(memory.vm, call.hidden.fleetSize)
    : hypervisor.driver.vms.observe(memory.vm));
  if (!vm) await hypervisor.confirmGone(memory.cluster);
  return vm?.busy && forDiff ? afterItsTask(call, vm) : vm;
}

/** The task may be a killed run's last write, or its deletion. Any other, such as a backup, gets 3 seconds. */
async function afterItsTask(call: Call<VmSpec>, busy: ObservedVm): Promise<ObservedVm | undefined> {
  const { vms } = (await call.hypervisor()).driver;
  const { clock } = call.session;
  const until = clock.now() + (recordOn(busy)?.deleting ? MINUTE : 3 * SECOND);
  return waitUntil({ clock, what: "the VM to be free", timeout: Infinity }, async () => {
    const vm = await vms.observe(busy);
    return vm?.busy && clock.now() < until ? new NotYet(`it is ${vm.busy}`) : vm;
  });
}

/** The VM's record if it is still ours. One that someone has wiped is restored from state. */
function ownRecord(vm: ObservedVm, { id, memory }: PriorVm): OwnerRecord | undefined {
  const { claim } = parseVmId(id);
  const stored = recordOn(vm);
  if (stored?.claim === claim) return stored;
  const remembered = decodeRecord(memory.vm.record);
  const record = stored ?? remembered;
  // A creation that failed may not have got its claim onto the VM that it resumed.
  const resumed =
    record?.creation === "unfinished" &&
    remembered?.creation === "failed" &&
    record.claim === record.salt &&
    record.salt === remembered.salt;
  return record && (record.claim === claim || resumed) ? { ...record, claim } : undefined;
}

function takenOver(): SteadyError {
  const remedy = "To let it go, remove it from the program. To take it back, run `pulumi refresh` and set adopt";
  return new SteadyError("refused", `Another resource or stack has taken it over, so it was not touched. ${remedy}.`);
}

async function diff(call: Call<VmSpec>, prior: PriorVm, fromState: boolean): Promise<Verdict> {
  const vm = fromState ? prior.memory.vm : await look(call, prior, true);
  if (!vm) {
    announce(call);
    return { changes: true, replace: { path: "name", because: "the VM is gone (drift)", deleteFirst: true } };
  }
  const record = ownRecord(vm, prior);
  if (!record) throw takenOver();
  if (isHalfDeleted({ vm, record })) {
    return { changes: true, replace: { path: "name", because: "its deletion was cut short", deleteFirst: true } };
  }
  if (!record.vm) return halfMade(call, prior, vm);

  let assessment: Assessment;
  if (fromState) {
    const rules = await call.platform.rules();
    const remembered = (key: string): ReturnType<typeof unresolved> => ({
      ...unresolved(key),
      ...(key === record.source?.key && { id: record.source.id }),
    });
    assessment = await assess(call, { vm, record, prior }, rules, async (key) => remembered(key));
  } else {
    const { driver } = await call.hypervisor();
    assessment = await assess(call, { vm, record, prior }, driver.vms, resolverFor(driver, true));
    announce(call, { vms: driver.vms, vm, meantToRun: assessment.desired.power === "running" && !isNew(record) });
    if (!call.hidden.waits && (vm.power === "running" || !record.flight)) await vetChanges(driver, vm, assessment.plan);
  }

  const { plan, desired } = assessment;
  const outdated =
    !isDeepStrictEqual(pendingChanges(call, plan), prior.outputs.pendingChanges) ||
    (desired.power !== "unmanaged" && powerStateOf(vm) !== prior.outputs.powerState);
  const unread =
    desired.seed?.cloudInit.onChange === "ignore" &&
    desired.seed.digest !== plan.record.seed &&
    desired.seed.digest !== prior.memory.seedMemo?.slow;
  const dropped = prior.spec.cloudInit && !call.spec.cloudInit && !call.unknown.includes("cloudInit");
  const keeps = (unread && !plan.differences.some(({ change }) => change.kind === "reseed")) || dropped;
  const lines = [
    forecast(plan, desired, vm, viewpoint(call, prior.spec)),
    keeps && "cloudInit applies only at a first boot: the guest keeps what it has.",
  ];
  return {
    changes: plan.steps.length > 0 || !isStored(plan.record, vm) || record.creation !== "finished" || outdated,
    forecast: lines.filter(Boolean).join("\n"),
  };
}

/** It has never run, and what it was begun from can't be changed midway. */
function halfMade({ spec }: Call<VmSpec>, prior: PriorVm, { power }: ObservedVm): Verdict {
  const path = BEGUN_WITH.find((key) => !isDeepStrictEqual(spec[key], prior.spec[key]));
  const verb = power === "stopped" ? "start" : "restart";
  if (!path) return { changes: true, forecast: `will ${verb}: its creation is unfinished.` };
  return { changes: true, replace: { path, because: `it is half made, and ${path} has changed`, deleteFirst: true } };
}

async function update(call: Call<VmSpec>, prior: PriorVm): Promise<Result<VmMemory>> {
  const vm = await look(call, prior);
  if (!vm) throw new SteadyError("refused", "It is gone. Run `pulumi up` again to make it anew.");
  const record = ownRecord(vm, prior);
  if (!record) throw takenOver();
  return record.vm ? settle(call, { vm, record, prior }) : finishCreation(call, record, vm);
}

async function read(call: Call<VmSpec>, prior: PriorVm): Promise<Result<VmMemory> | undefined> {
  const vm = await look(call, prior);
  const record = vm && ownRecord(vm, prior);
  if (!vm || !record) return undefined;
  const { vms } = (await call.hypervisor()).driver;
  const { desired } = desire(call, record, [], prior.memory.seedMemo);
  const interfaces = await currentInterfaces({ vms, desired, record }, vm);
  return {
    id: prior.id,
    outputs: {
      ...vmOutputs(vm, interfaces),
      adopted: record.adopted,
      pendingChanges: vm.power === "stopped" ? [] : prior.outputs.pendingChanges,
    },
    memory: { ...prior.memory, vm: { ...vm, record: recordOn(vm) ? vm.record : prior.memory.vm.record } },
  };
}

async function remove(call: Call<VmSpec>, prior: PriorVm): Promise<void> {
  const vm = await look(call, prior);
  if (!vm) return;
  const record = recordOn(vm) && ownRecord(vm, prior);
  if (!record) return call.reporter.warn("left in place: its record doesn't say that it belongs to this resource.");

  const hypervisor = await call.hypervisor();
  const { vms } = hypervisor.driver;
  hypervisor.forget(vm);
  if ((call.spec.onDelete ?? (record.adopted ? "keep" : "destroy")) === "keep") return vms.writeRecord(vm, undefined);
  await destroy({ ...surroundings(call, vms), vm, record, desired: onlyPower("stopped"), lifecycle: call.spec });
}
