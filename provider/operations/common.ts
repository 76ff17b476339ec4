import type { Context } from "../apply/job";
import type { Membership } from "../apply/restart-group";
import { refuseUnsafeStop } from "../apply/stop";
import type { VmDriver } from "../drivers/contract";
import { nameOf, type ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { firstAddress, type GuestInterface } from "../plan/addresses";
import type { Diff } from "../plan/resources/declaration";
import { powerStateOf } from "../plan/resources/power-state";
import type { Plan } from "../plan/steps";
import { recordOn } from "../record/record-format";
import type { Properties } from "../record/state";
import type { LifecycleSpec } from "../schema/lifecycle";
import { flatten } from "../schema/paths";
import type { Call } from "./kind";

// What ClonedVm, PowerState and a template's DiskImport have in common.

export function contextOf({ session, reporter, deadline }: Call<unknown>, vms: VmDriver): Context {
  const { clock, run } = session;
  const abandoned = (): Promise<boolean> => session.isAbandoned();
  return { vms, clock, run, reporter, deadline, abandoned, cancelled: () => session.cancelled };
}

export async function findOne(vms: VmDriver, argument: string, nameOrId: string): Promise<ObservedVm> {
  const [vm, ...others] = await vms.find(nameOrId);
  if (vm && others.length === 0) return vm;
  const ids = [vm, ...others].map((each) => each?.vmId).join(", ");
  const problem = vm ? `names several VMs (${ids}). Give an id` : "is no VM's name or id, as far as this login can see";
  throw new SteadyError("refused", `${argument}: ${JSON.stringify(nameOrId)} ${problem}.`);
}

/** The VM, with every setting that is declared for it or that an unfinished update may have to put back. */
export async function withManagedSettings(vms: VmDriver, vm: ObservedVm, declared: object = {}): Promise<ObservedVm> {
  const keys = Object.keys({ ...flatten(declared), ...recordOn(vm)?.pendingUpdate?.settings });
  return (await vms.withSettings?.(vm, keys)) ?? vm;
}

/** Tells the restart group of a member that the engine has reached. */
export function announce(
  call: Call<LifecycleSpec>,
  member?: { vms: VmDriver; vm: ObservedVm; meantToRun: boolean },
): void {
  const { session, spec, hidden } = call;
  if (!spec.restartGroup) return;
  session
    .group(spec.restartGroup.name, hidden.urn)
    .announce(hidden.urn, member && { ...member, name: nameOf(member.vm) });
}

/** Makes the diff of a resource. If its VM should be running and isn't seen, its restart group counts it as down. */
export function asGroupMember(
  { session, spec, hidden, name }: Call<LifecycleSpec>,
  meantToRun: boolean,
  diff: () => Promise<Diff>,
): Promise<Diff> {
  if (!spec.restartGroup || !meantToRun) return diff();
  return session.group(spec.restartGroup.name, hidden.urn).lookFor(hidden.urn, name, diff);
}

/** Refuses in a preview the stop that an update would refuse. */
export async function validateStop(vms: VmDriver, vm: ObservedVm, { steps }: Plan): Promise<void> {
  const check = steps.find((step) => step.do === "checkStop");
  if (check) await refuseUnsafeStop(vms, vm, check);
}

export function joinGroup(call: Call<LifecycleSpec>, context: Context, vm: ObservedVm): Membership | undefined {
  const { name, maxUnavailable = 1 } = call.spec.restartGroup ?? {};
  if (name === undefined) return undefined;
  const self = { uuid: vm.uuid, vmId: vm.vmId, name: nameOf(vm) };
  return call.session.group(name, call.hidden.urn).join(context, self, maxUnavailable, call.hidden.groupSize);
}

/** A guest that is still booting has no address to tell, and losing the last one would upset all that depends on it. */
export function withLastKnown(
  interfaces: GuestInterface[],
  vm: ObservedVm,
  prior?: { outputs: Properties },
): GuestInterface[] {
  const known = (vm.power === "running" && (prior?.outputs.interfaces as GuestInterface[] | undefined)) || [];
  const silent = ({ ipv4, ipv6 }: GuestInterface): boolean => ipv4.length + ipv6.length === 0;
  return interfaces.map((each) => (silent(each) && known.find(({ mac }) => mac === each.mac)) || each);
}

export function vmOutputs(vm: ObservedVm, interfaces: GuestInterface[]): Properties {
  return {
    name: nameOf(vm),
    vmId: vm.vmId,
    uuid: vm.uuid,
    node: vm.stored.settings.node,
    powerState: powerStateOf(vm),
    ipv4: firstAddress(interfaces, "ipv4"),
    ipv6: firstAddress(interfaces, "ipv6"),
    interfaces: interfaces,
  };
}

export function untouched({ power }: ObservedVm): string {
  return `The VM is ${power}, and was not changed.`;
}
