import { isDeepStrictEqual } from "node:util";
import { converge } from "../apply/converge";
import { currentInterfaces } from "../apply/readiness/wait";
import type { VmDriver } from "../drivers/contract";
import type { ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { type Desired, onlyPower } from "../plan/desired";
import type { Diff } from "../plan/resources/declaration";
import {
  borrowedRecord,
  desiredPower,
  diffOtherVm,
  diffPower,
  refuseDenied,
  refuseRival,
  unseenNewPowerState,
  unseenVm,
} from "../plan/resources/power-state";
import { parseVmId } from "../record/ids";
import { type PowerMemory, powerMemory } from "../record/memory";
import { newPendingUpdate } from "../record/record";
import { recordOn } from "../record/record-format";
import type { PowerStateSpec } from "../schema/power-state";
import { announce, contextOf, findOne, joinGroup, vmOutputs } from "./common";
import type { Call, Kind, Prior, Result } from "./kind";

type PowerCall = Call<PowerStateSpec>;
type PriorPower = Prior<PowerStateSpec, PowerMemory>;

export const powerKind: Kind<PowerStateSpec, PowerMemory> = {
  name: "powerState",
  noun: "the power state",
  schema: (schemas) => schemas.powerState,
  // Made second, a replacement that stops the VM on delete would undo its successor.
  deletesFirst: () => true,

  memory: powerMemory,

  async validate(call) {
    const { vms } = (await call.hypervisor()).driver;
    announce(call);
    return diffPower(call, await target(call, vms), vms, call.session.clock.now()).forecast;
  },
  unseen: unseenNewPowerState,
  diff,
  create: (call) => applyPower(call),
  update: applyPower,

  async read(call, prior) {
    const hypervisor = await call.hypervisor();
    const vm = await hypervisor.driver.vms.observe(prior.memory.vm);
    if (vm) return resultOf(call, vm, prior.memory.restartedOn);
    await hypervisor.confirmGone(prior.memory.cluster);
    return undefined;
  },

  async delete(call, prior) {
    if (call.spec.onDelete === "keep") return;
    const hypervisor = await call.hypervisor();
    const vm = await hypervisor.driver.vms.observe(prior.memory.vm);
    if (!vm) return hypervisor.confirmGone(prior.memory.cluster);
    if (!recordOn(vm)?.managesPower) await run(call, vm, onlyPower("stopped", call.spec));
  },
};

/** A name is looked up once. After that the VM is followed by its UUID, until it is gone or the program names another. */
async function target({ spec }: PowerCall, vms: VmDriver, prior?: PriorPower): Promise<ObservedVm> {
  const known = prior && isDeepStrictEqual(prior.spec.vm, spec.vm) ? await vms.observe(prior.memory.vm) : undefined;
  const vm =
    known ?? ("name" in spec.vm ? await findOne(vms, "vm", spec.vm.name) : await vms.observe(parseVmId(spec.vm.vm)));
  if (!vm) throw new SteadyError("refused", "vm: that ClonedVm is not on this hypervisor. Give both the same one.");
  if (vm.stored.settings.template) throw new SteadyError("refused", "vm: is a template, which has no power state.");
  return vm;
}

async function diff(call: PowerCall, prior: PriorPower, fromState: boolean): Promise<Diff> {
  const { spec, unknown } = call;
  const now = call.session.clock.now();
  if (unknown.includes("vm")) return { changes: true, forecast: unseenVm(spec) };
  if (fromState) return diffPower(call, prior.memory.vm, await call.platform.rules(), now, prior);

  const { vms } = (await call.hypervisor()).driver;
  const vm = await target(call, vms, prior);
  announce(call, { vms, vm, meantToRun: spec.state === "running" });
  if (vm.uuid === prior.memory.vm.uuid) return diffPower(call, vm, vms, now, prior);
  if (spec.onDelete !== "stop") return { ...diffPower(call, vm, vms, now), changes: true };
  return diffOtherVm(prior.spec.onDelete === "stop" ? await vms.observe(prior.memory.vm) : undefined);
}

async function applyPower(call: PowerCall, earlier?: PriorPower): Promise<Result<PowerMemory>> {
  const vm = await target(call, (await call.hypervisor()).driver.vms, earlier);
  const prior = vm.uuid === earlier?.memory.vm.uuid ? earlier : undefined;
  const desired = desiredPower(call, prior);
  refuseRival(vm);
  refuseDenied(desired, vm);
  const deferred = desired.restart === "defer" && vm.power === "running" && prior;
  return resultOf(call, await run(call, vm, desired), deferred ? prior.memory.restartedOn : call.spec.restartOn);
}

async function run(call: PowerCall, vm: ObservedVm, desired: Desired): Promise<ObservedVm> {
  const hypervisor = await call.hypervisor();
  hypervisor.forget(vm);
  const context = contextOf(call, hypervisor.driver.vms);
  const record = borrowedRecord(call);
  // Nothing remembers that an earlier run started it and gave up waiting, so readiness is confirmed each time.
  if (desired.power === "running") {
    record.pendingUpdate = { ...newPendingUpdate("stopped"), awaitsReady: true };
  }
  const job = { ...context, vm, desired, record, borrowed: true };
  return (await converge({ ...job, group: joinGroup(call, context, vm) })).vm;
}

async function resultOf(call: PowerCall, vm: ObservedVm, restartedOn: unknown): Promise<Result<PowerMemory>> {
  const hypervisor = await call.hypervisor();
  const job = { vms: hypervisor.driver.vms, desired: onlyPower("unmanaged"), record: borrowedRecord(call) };
  const outputs = vmOutputs(vm, await currentInterfaces(job, vm));
  return { id: vm.uuid, outputs, memory: { cluster: await hypervisor.identity(), vm, restartedOn } };
}
