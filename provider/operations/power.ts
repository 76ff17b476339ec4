import { isDeepStrictEqual } from "node:util";
import { converge } from "../apply/converge";
import { currentInterfaces } from "../apply/readiness/wait";
import type { VmDriver } from "../drivers/contract";
import type { ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { type Desired, onlyPower } from "../plan/desired";
import { DELETION } from "../plan/forecast/forecast";
import type { Diff } from "../plan/resources/declaration";
import {
  borrowedRecord,
  desiredPower,
  diffOtherVm,
  diffPower,
  planPowerState,
  refuseRival,
  resumedRecord,
  unseenNewPowerState,
  unseenVm,
} from "../plan/resources/power-state";
import { parseVmId } from "../record/ids";
import { type PowerMemory, powerMemory } from "../record/memory";
import { powerNoteOn, recordOn } from "../record/record-format";
import type { PowerStateSpec } from "../schema/power-state";
import { announce, asGroupMember, contextOf, findOne, joinGroup, untouched, validateStop, vmOutputs } from "./common";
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
    return (await diffOf(call, await target(call, vms), vms)).forecast;
  },
  unseen: unseenNewPowerState,
  diff: (call, prior, fromState) =>
    asGroupMember(call, call.spec.state === "running", () => diff(call, prior, fromState)),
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
    if (call.spec.onDelete === "keep") return finishKilledRestart(call, prior);
    const hypervisor = await call.hypervisor();
    const vm = await hypervisor.driver.vms.observe(prior.memory.vm);
    if (!vm) return hypervisor.confirmGone(prior.memory.cluster);
    if (recordOn(vm)?.managesPower) return;
    if (vm.power !== "stopped") call.requireApproval([{ ...DELETION, kind: "stop" }], untouched(vm));
    await run(call, vm, onlyPower("stopped", call.spec));
  },
};

/** Leaving a VM as it is takes no hypervisor, so one that can't be reached is passed over. */
async function finishKilledRestart(call: PowerCall, { memory }: PriorPower): Promise<void> {
  const vm = await call
    .hypervisor()
    .then(({ driver }) => driver.vms.observe(memory.vm))
    .catch(() => undefined);
  if (!vm || !powerNoteOn(vm) || call.spec.state !== "running") return;
  await run(call, vm, onlyPower("running", { shutdown: call.spec.shutdown }));
}

/** A name is looked up once. After that the VM is followed by its UUID, until it is gone or the program names another. */
async function target(
  { spec }: PowerCall,
  vms: VmDriver,
  prior?: PriorPower,
  look = (vm: ObservedVm): Promise<ObservedVm | undefined> => vms.observe(vm),
): Promise<ObservedVm> {
  const known = prior && isDeepStrictEqual(prior.spec.vm, spec.vm) ? await look(prior.memory.vm) : undefined;
  const vm =
    known ?? ("name" in spec.vm ? await findOne(vms, "vm", spec.vm.name) : await vms.observe(parseVmId(spec.vm.vm)));
  if (!vm) throw new SteadyError("refused", "vm: that ClonedVm is not on this hypervisor. Give both the same one.");
  if (vm.stored.settings.template) throw new SteadyError("refused", "vm: is a template, which has no power state.");
  return vm;
}

/** A resource that it depends on may have just stopped the VM, so a look from before that was done is no use. */
async function lookForDiff(call: PowerCall, vm: ObservedVm): Promise<ObservedVm | undefined> {
  const { session, hidden } = call;
  const hypervisor = await call.hypervisor();
  const knownSince = hidden.waits ? undefined : session.knownSince.get(hidden.urn);
  if (knownSince === undefined) return hypervisor.driver.vms.observe(vm);
  return hypervisor.observeCached(vm, session.fleetOf(hidden), knownSince);
}

async function diff(call: PowerCall, prior: PriorPower, fromState: boolean): Promise<Diff> {
  const { spec, unknown } = call;
  if (unknown.includes("vm")) return { changes: true, forecast: unseenVm(spec) };
  if (fromState) return diffOf(call, prior.memory.vm, undefined, prior);

  const { vms } = (await call.hypervisor()).driver;
  const vm = await target(call, vms, prior, (known) => lookForDiff(call, known));
  announce(call, { vms, vm, meantToRun: spec.state === "running" });
  if (vm.uuid === prior.memory.vm.uuid) return diffOf(call, vm, vms, prior);
  if (spec.onDelete !== "stop") return { ...(await diffOf(call, vm, vms)), changes: true };
  return diffOtherVm(prior.spec.onDelete === "stop" ? await vms.observe(prior.memory.vm) : undefined);
}

/** Without `vms`, the hypervisor is not asked. */
async function diffOf(call: PowerCall, vm: ObservedVm, vms?: VmDriver, prior?: PriorPower): Promise<Diff> {
  const situation = { vm, desired: wanted(call, vm, prior), rules: vms ?? (await call.platform.rules()) };
  const plan = planPowerState(call, situation, call.session.clock.now());
  if (vms && !call.hidden.waits) await validateStop(vms, vm, plan);
  return diffPower(call, situation, plan, prior);
}

/** A restart that the VM's own resource has just made counts for `restartOn` too. */
function wanted(call: PowerCall, vm: ObservedVm, prior?: PriorPower): Desired {
  const { starts, readySince } = call.session;
  const isMet = (starts.get(vm.uuid) ?? -Infinity) >= (readySince.get(call.hidden.urn) ?? Infinity);
  return desiredPower(call, vm, prior, isMet);
}

async function applyPower(call: PowerCall, earlier?: PriorPower): Promise<Result<PowerMemory>> {
  const { vms } = (await call.hypervisor()).driver;
  const vm = await target(call, vms, earlier);
  const prior = vm.uuid === earlier?.memory.vm.uuid ? earlier : undefined;
  const desired = wanted(call, vm, prior);
  refuseRival(vm);
  const situation = { vm, desired, rules: vms };
  const { forecast } = diffPower(call, situation, planPowerState(call, situation, call.session.clock.now()), prior);
  // Starting a VM that this run has made disturbs nobody.
  if (!call.session.made.has(vm.uuid)) call.requireApproval(forecast?.hazards ?? [], untouched(vm));
  const deferred = desired.restart === "defer" && desired.restartBecause && vm.power === "running" && prior;
  return resultOf(call, await run(call, vm, desired), deferred ? prior.memory.restartedOn : call.spec.restartOn);
}

async function run(call: PowerCall, vm: ObservedVm, desired: Desired): Promise<ObservedVm> {
  const hypervisor = await call.hypervisor();
  hypervisor.forget(vm);
  const context = contextOf(call, hypervisor.driver.vms);
  const job = { ...context, vm, desired, record: resumedRecord(call, vm, desired), borrowed: true };
  return (await converge({ ...job, group: joinGroup(call, context, vm), guard: call.session.guardFor(call, vm) })).vm;
}

async function resultOf(call: PowerCall, vm: ObservedVm, restartedOn: unknown): Promise<Result<PowerMemory>> {
  const hypervisor = await call.hypervisor();
  const job = { vms: hypervisor.driver.vms, desired: onlyPower("unmanaged"), record: borrowedRecord(call) };
  const outputs = vmOutputs(vm, await currentInterfaces(job, vm));
  return { id: vm.uuid, outputs, memory: { cluster: await hypervisor.identity(), vm, restartedOn } };
}
