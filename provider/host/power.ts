import { isDeepStrictEqual } from "node:util";
import type { VmDriver, VmRules } from "../drivers/contract";
import { nameOf, type ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { converge } from "../reconcile/converge";
import { type Desired, onlyPower } from "../reconcile/desired";
import { forecast } from "../reconcile/forecast";
import { plan } from "../reconcile/plan";
import { currentInterfaces } from "../reconcile/ready";
import { newFlight, newRecord, type OwnerRecord, recordOn } from "../reconcile/record";
import { overlaps } from "../schema/paths";
import type { PowerStateSpec } from "../schema/power-state";
import {
  announce,
  findOne,
  joinGroup,
  powerStateOf,
  restartPolicyFor,
  surroundings,
  viewpoint,
  vmOutputs,
} from "./common";
import { parseVmId } from "./ids";
import type { Call, Kind, Prior, Result, Verdict } from "./kind";

interface PowerMemory {
  cluster: string;
  vm: ObservedVm;
  /** The `restartOn` that the guest was last started for. */
  restartedOn?: unknown;
}

type PowerCall = Call<PowerStateSpec>;
type PriorPower = Prior<PowerStateSpec, PowerMemory>;

export const powerKind: Kind<PowerStateSpec, PowerMemory> = {
  name: "powerState",
  noun: "the power state",
  schema: (schemas) => schemas.powerState,
  // Made second, a replacement that stops the VM on delete would undo its successor.
  deletesFirst: () => true,

  async vet(call) {
    const { vms } = (await call.hypervisor()).driver;
    announce(call);
    return outlook(call, await target(call, vms), vms).forecast;
  },
  diff,
  create: (call) => bringAbout(call),
  update: bringAbout,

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
    if (!recordOn(vm)?.managesPower) await run(call, vm, onlyPower("stopped"));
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

function refuseRival(vm: ObservedVm): void {
  if (!recordOn(vm)?.managesPower) return;
  const rival = `a ClonedVm decides the power of ${JSON.stringify(nameOf(vm))}, and the two would fight`;
  throw new SteadyError("refused", `vm: ${rival}. Give that one power: "unmanaged".`);
}

function desiredFor(call: PowerCall, prior?: PriorPower): Desired {
  const { spec, unknown, hidden } = call;
  const due = prior && (overlaps("restartOn", unknown) || !isDeepStrictEqual(spec.restartOn, prior.memory.restartedOn));
  const unmanaged = overlaps("state", [...unknown, ...(prior ? hidden.ignoreChanges : [])]);
  const because = overlaps("restartOn", unknown) ? "restartOn (not known yet) may change" : "restartOn has changed";
  return {
    ...onlyPower(unmanaged ? "unmanaged" : spec.state),
    restart: restartPolicyFor(call),
    restartBecause: due ? because : undefined,
  };
}

function borrowedRecord({ owner }: PowerCall): OwnerRecord {
  return { ...newRecord(owner), creation: "finished" };
}

function outlook(call: PowerCall, vm: ObservedVm, rules: VmRules, prior?: PriorPower): Verdict {
  // A linked ClonedVm may give up its say in this very run. The program's side checks that pair instead.
  if ("name" in call.spec.vm) refuseRival(vm);
  const desired = desiredFor(call, prior);
  const planned = plan({ desired, record: borrowedRecord(call), vm, rules }, call.session.clock.now());
  refuseDenied(desired, vm);
  return {
    changes:
      planned.steps.length > 0 ||
      desired.restartBecause !== undefined ||
      powerStateOf(vm) !== prior?.outputs.powerState,
    forecast: forecast(planned, desired, vm, viewpoint(call, prior?.spec, "", "state")),
  };
}

function refuseDenied({ restart, restartBecause, power }: Desired, vm: ObservedVm): void {
  if (restart !== "deny" || !restartBecause || power === "stopped" || vm.power !== "running") return;
  throw new SteadyError("refused", `STEADYVM_RESTART is "deny", and ${restartBecause}. The VM is running, untouched.`);
}

async function diff(call: PowerCall, prior: PriorPower, fromState: boolean): Promise<Verdict> {
  const { spec, unknown } = call;
  if (unknown.includes("vm"))
    return {
      changes: true,
      forecast: `will ${spec.state === "running" ? "start" : "stop"}: vm (not known yet). Ends ${spec.state}.`,
    };
  if (fromState) return outlook(call, prior.memory.vm, await call.platform.rules(), prior);

  const { vms } = (await call.hypervisor()).driver;
  const vm = await target(call, vms, prior);
  announce(call, { vms, vm, meantToRun: spec.state === "running" });
  if (vm.uuid === prior.memory.vm.uuid) return outlook(call, vm, vms, prior);
  if (spec.onDelete !== "stop") return { ...outlook(call, vm, vms), changes: true };
  const left = prior.spec.onDelete === "stop" ? await vms.observe(prior.memory.vm) : undefined;
  const stops = left && left.power !== "stopped" && !recordOn(left)?.managesPower;
  return {
    changes: true,
    replace: { path: "vm", because: "vm is another VM now", deleteFirst: true },
    forecast: stops
      ? `will stop: ${JSON.stringify(nameOf(left))}, the earlier vm, since onDelete is "stop".`
      : undefined,
  };
}

async function bringAbout(call: PowerCall, earlier?: PriorPower): Promise<Result<PowerMemory>> {
  const vm = await target(call, (await call.hypervisor()).driver.vms, earlier);
  const prior = vm.uuid === earlier?.memory.vm.uuid ? earlier : undefined;
  const desired = desiredFor(call, prior);
  refuseRival(vm);
  refuseDenied(desired, vm);
  const deferred = desired.restart === "defer" && vm.power === "running" && prior;
  return resultOf(call, await run(call, vm, desired), deferred ? prior.memory.restartedOn : call.spec.restartOn);
}

async function run(call: PowerCall, vm: ObservedVm, desired: Desired): Promise<ObservedVm> {
  const hypervisor = await call.hypervisor();
  hypervisor.forget(vm);
  const around = surroundings(call, hypervisor.driver.vms);
  const record = borrowedRecord(call);
  // Nothing remembers that an earlier run started it and gave up waiting, so readiness is confirmed each time.
  if (desired.power === "running") {
    record.flight = { ...newFlight("stopped"), awaitsReady: true };
  }
  const job = { ...around, vm, desired, record, borrowed: true, lifecycle: call.spec };
  return (await converge({ ...job, group: joinGroup(call, around, vm) })).vm;
}

async function resultOf(call: PowerCall, vm: ObservedVm, restartedOn: unknown): Promise<Result<PowerMemory>> {
  const hypervisor = await call.hypervisor();
  const job = { vms: hypervisor.driver.vms, desired: onlyPower("unmanaged"), record: borrowedRecord(call) };
  const outputs = vmOutputs(vm, await currentInterfaces(job, vm));
  return { id: vm.uuid, outputs, memory: { cluster: await hypervisor.identity(), vm, restartedOn } };
}
