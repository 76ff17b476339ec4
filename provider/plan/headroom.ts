// Headroom lets `cores` and `memory` rise with no restart. The program declares it, and the driver says what it takes.
import type { VmRules } from "../drivers/contract";
import type { Change, ObservedVm } from "../drivers/model";
import { HEADROOM, RESIZABLE, type VmSpec } from "../schema/vm";
import type { Desired, Situation } from "./desired";
import type { Difference } from "./differences";
import type { Plan } from "./steps";

const ARGUMENTS: string[] = Object.values(HEADROOM);

export function hasHeadroom({ settings }: Desired): boolean {
  return ARGUMENTS.some((key) => settings[key] !== undefined);
}

/** A `cores` above `maxCores` takes the maximum with it, since no platform starts a VM with more. */
export function withHeadroom(desired: Desired, vm: ObservedVm, rules: VmRules, earlier?: VmSpec): Desired {
  if (!hasHeadroom(desired)) return desired;
  const { maxCores, cores = vm.stored.settings.cores ?? 0 } = desired.settings;
  const declared = { ...desired.settings, ...(maxCores && { maxCores: Math.max(Number(maxCores), Number(cores)) }) };
  const needed = rules.forHeadroom?.(declared, vm) ?? {};
  const undeclared = Object.keys(needed).filter((key) => !(key in declared));
  const implied = Object.fromEntries(undeclared.map((key) => [key, ARGUMENTS]));
  if (maxCores && maxCores === earlier?.maxCores) implied.maxCores = ["cores"];
  return { ...desired, settings: { ...declared, ...needed }, implied };
}

/** Where an argument is named, what follows from it needs no mention. */
export function withoutImplied<T extends { path: string }>(items: T[], { implied = {} }: Desired): T[] {
  return items.filter(({ path }) => !items.some((cause) => implied[path]?.includes(cause.path)));
}

function rises(change: Change, resource: string): boolean {
  return change.kind === "setting" && change.key === resource && Number(change.to) > Number(change.from);
}

/** Whether the running guest gets more of anything by these changes, or has got it in the unfinished update. */
export function plugsIn({ record, vm }: Situation, handled: Difference[]): boolean {
  const before = record.pendingUpdate?.settings ?? {};
  return RESIZABLE.some(
    (resource) =>
      handled.some(({ change, effect }) => effect.when === "live" && rises(change, resource)) ||
      Number(vm.running?.settings[resource]) > Number(before[resource] ?? Infinity),
  );
}

/** For a plan in which a rise costs a restart, and that leaves no headroom for the next one. */
export function headroomAdvice({ steps }: Plan, { settings }: Desired, rules: VmRules): string[] {
  const causes = steps.flatMap(({ hazards = [] }) => hazards).flatMap(({ change }) => change ?? []);
  const missing = RESIZABLE.filter(
    (resource) =>
      causes.some((change) => rises(change, resource)) &&
      Number(settings[HEADROOM[resource]] ?? 0) <= Number(settings[resource]),
  );
  if (!rules.forHeadroom || missing.length === 0) return [];
  return [`With headroom in ${missing.map((each) => HEADROOM[each]).join(" and ")}, the next rise needs no restart.`];
}
