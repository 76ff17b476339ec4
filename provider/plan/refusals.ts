import { isSwap, pathOf } from "../drivers/model";
import type { Problem } from "../schema/problem";
import type { Situation } from "./desired";
import { type Difference, needsRestart } from "./differences";
import { describeChange } from "./forecast/describe";
import { isOff, type PowerPlan } from "./power";
import { hasStep, type Progress } from "./steps";

/** Why an update can't go ahead. */
export function refusalsOf(situation: Situation, power: PowerPlan, found: Difference[], progress: Progress): Problem[] {
  const { desired, vm } = situation;
  const refused = found.filter(({ effect }) => effect.when === "never");
  const possible = found.filter((each) => !refused.includes(each));
  return [
    ...(desired.bestEffort ? [] : [...refused.map(refusal), ...possible.flatMap((each) => unwanted(situation, each))]),
    ...(isOff(vm) && power.ends === "running" && staysTemplate(situation) ? [TEMPLATE_STARTED] : []),
    ...(power.denied.length > 0 ? [denial(power.denied)] : []),
    ...(vm.power === "saved" && power.ends === "stopped" ? possible.flatMap(unsafeWhileSaved) : []),
    ...unforetoldRestart(power, possible, progress),
  ];
}

/** A run restarts a VM only if it set out to, and only once. */
function unforetoldRestart({ stops }: PowerPlan, possible: Difference[], { firstPlan, done }: Progress): Problem[] {
  const paths = possible.filter(needsRestart).map(({ change }) => pathOf(change));
  const foretold = !firstPlan || hasStep(firstPlan, "stop") || firstPlan.begins !== "running";
  if (!stops || paths.length === 0 || (foretold && !done?.has("start"))) return [];
  const what = `${paths.join(", ")} did not reach the running guest`;
  return [{ path: "", message: `${what}, and no further restart was foretold. The next preview shows what it takes` }];
}

/** Where the hypervisor would let it start, its guest would write to the base of every linked clone. */
function staysTemplate({ vm, desired }: Situation): boolean {
  return Boolean(desired.settings.template ?? vm.stored.settings.template) && !desired.untouched.includes("template");
}

const TEMPLATE_STARTED: Problem = {
  path: "template",
  message: "the VM is a template, which is never started. Set this to true, or to false to make it a VM again",
};

function refusal({ change, effect }: Difference): Problem {
  const { reason = "", field } = effect.when === "never" ? effect : {};
  return { path: field ? `${pathOf(change)}.${field}` : pathOf(change), message: reason };
}

function unwanted({ desired, vm, rules }: Situation, { change }: Difference): Problem[] {
  return Object.entries(rules.sideEffects?.(change, vm) ?? {})
    .filter(([key, value]) => (desired.settings[key] ?? value) !== value)
    .map(([path, value]) => ({
      path,
      message: `would become ${String(value)} along with ${pathOf(change)}. Leave it out`,
    }));
}

function denial(forcing: Difference[]): Problem {
  const reasons = forcing.map(({ change }) => describeChange(change, () => true)).join(", ");
  const remedy = 'Set it to "allow" or "defer", or run once with STEADYVM_RESTART=allow';
  return { path: "restart", message: `is "deny", and the VM would have to restart for ${reasons}. ${remedy}` };
}

function unsafeWhileSaved({ change }: Difference): Problem[] {
  if (!isSwap(change) && change.kind !== "disk") return [];
  const message = "can't change while the VM's memory is saved to disk. Start the VM and shut it down first";
  return [{ path: pathOf(change), message }];
}
