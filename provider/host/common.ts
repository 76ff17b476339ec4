import { isDeepStrictEqual } from "node:util";
import type { VmDriver } from "../drivers/contract";
import { nameOf, type ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { firstAddress, type GuestInterface } from "../reconcile/addresses";
import type { Viewpoint } from "../reconcile/forecast";
import type { Membership } from "../reconcile/group";
import type { Surroundings } from "../reconcile/job";
import { type LifecycleSpec, type RestartPolicy, restartPolicy } from "../schema/lifecycle";
import { overlaps, valueAt } from "../schema/paths";
import type { Call, Properties } from "./kind";

// What ClonedVm, PowerState and a template's DiskImport have in common.

export function surroundings({ session, reporter, deadline }: Call<unknown>, vms: VmDriver): Surroundings {
  const { clock, run, engine } = session;
  return { vms, clock, run, reporter, deadline, abandoned: async () => !(await engine.isAlive()) };
}

/** `prefix` is where the VM's settings stand among the arguments. Without `earlier`, nothing is drift. */
export function viewpoint(call: Call<unknown>, earlier?: unknown, prefix = "", powerArgument = "power"): Viewpoint {
  const unchanged = (path: string): boolean => isDeepStrictEqual(valueAt(call.spec, path), valueAt(earlier, path));
  return {
    isSecret: (path) => overlaps(prefix + path, call.hidden.secrets),
    isDrift: (path) => earlier !== undefined && path !== "cloudInit" && unchanged(prefix + path),
    unknown: unknownUnder(call, prefix),
    powerArgument,
  };
}

export function unknownUnder({ unknown }: Call<unknown>, prefix: string): string[] {
  return unknown.filter((path) => path.startsWith(prefix)).map((path) => path.slice(prefix.length));
}

export function restartPolicyFor({ session }: Call<unknown>, declared: RestartPolicy = "allow"): RestartPolicy {
  const typed = session.env.STEADYVM_RESTART?.trim();
  const { data, error } = restartPolicy.safeParse(typed || declared);
  if (data) return data;
  throw new SteadyError("refused", `STEADYVM_RESTART in the environment ${error?.issues[0]?.message}.`);
}

export async function findOne(vms: VmDriver, argument: string, nameOrId: string): Promise<ObservedVm> {
  const [vm, ...others] = await vms.find(nameOrId);
  if (vm && others.length === 0) return vm;
  const ids = [vm, ...others].map((each) => each?.vmId).join(", ");
  const problem = vm ? `names several VMs (${ids}). Give an id` : "is no VM's name or id, as far as this login can see";
  throw new SteadyError("refused", `${argument}: ${JSON.stringify(nameOrId)} ${problem}.`);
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

export function joinGroup(call: Call<LifecycleSpec>, around: Surroundings, vm: ObservedVm): Membership | undefined {
  const { name, maxUnavailable = 1 } = call.spec.restartGroup ?? {};
  if (name === undefined) return undefined;
  const self = { uuid: vm.uuid, vmId: vm.vmId, name: nameOf(vm) };
  return call.session.group(name, call.hidden.urn).join(around, self, maxUnavailable, call.hidden.groupSize);
}

export function powerStateOf({ power }: ObservedVm): string {
  return power === "saved" ? "stopped" : power;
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
