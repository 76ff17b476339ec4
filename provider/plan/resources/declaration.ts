import { isDeepStrictEqual } from "node:util";
import { SteadyError } from "../../errors";
import { digest } from "../../record/digest";
import type { Hidden } from "../../schema/hidden";
import { type RestartPolicy, restartPolicy } from "../../schema/lifecycle";
import { isWithin, overlaps, splitPath, valueAt } from "../../schema/paths";
import { type Forecast, type Reason, withHazard } from "../forecast/forecast";
import type { Viewpoint } from "../forecast/of-plan";
import { SEED_ARGUMENTS } from "../seed";

/** One resource as the program declares it. */
export interface Declaration<Spec> {
  spec: Spec;
  /** The paths that a preview doesn't know yet, and that `spec` therefore lacks. */
  unknown: string[];
  hidden: Hidden;
  /** The resource's name in the program. */
  name: string;
  /** A digest of its URN. */
  owner: string;
  /** STEADYVM_RESTART, as it was typed. */
  restartOverride?: string;
}

/** What has to be done about a resource. */
export interface Diff {
  /** Whether the hypervisor needs a write, or an output is out of date. Changed inputs are seen to elsewhere. */
  changes: boolean;
  forecast?: Forecast;
  /** The VM has gone back to a snapshot, and so has the program. The changed inputs call for no update. */
  isBack?: boolean;
  /** The argument for which it is made anew, and whether the old one goes first. */
  replace?: { path: string; deleteFirst: boolean };
}

export function replacement(cause: Reason, deleteFirst: boolean, rest?: Forecast): Diff {
  return { changes: true, replace: { path: cause.path, deleteFirst }, forecast: withHazard("replace", cause, rest) };
}

/** A group's name counts within its stack. Its members carry this in their records. */
export function groupIdOf(name: string, urn: string): string {
  return digest([...urn.split("::").slice(0, 2), name].join("::"));
}

/** `prefix` is where the VM's settings stand among the arguments. Without `earlier`, nothing is drift. */
export function viewpoint(
  declaration: Declaration<unknown>,
  earlier?: unknown,
  prefix = "",
  powerArgument = "power",
): Viewpoint {
  const unchanged = (path: string): boolean =>
    isDeepStrictEqual(valueAt(declaration.spec, path), valueAt(earlier, path));
  const isOurDefault = (path: string): boolean => path === "autostart" && valueAt(declaration.spec, path) === undefined;
  return {
    isSecret: (path) => overlaps(prefix + path, declaration.hidden.secrets),
    isDrift: (path) =>
      earlier !== undefined &&
      !SEED_ARGUMENTS.includes(path) &&
      [prefix + path, ...alsoDecidedBy(path)].every(unchanged) &&
      !isOurDefault(path),
    unknown: unknownUnder(declaration, prefix),
    powerArgument,
  };
}

/** The other arguments whose change can show as a change of this one. */
function alsoDecidedBy(path: string): string[] {
  if (path === "power") return ["template"];
  return isWithin(path, "disks") && splitPath(path).length === 2 ? ["deleteDisks"] : [];
}

export function unknownUnder({ unknown }: Declaration<unknown>, prefix: string): string[] {
  return unknown.filter((path) => path.startsWith(prefix)).map((path) => path.slice(prefix.length));
}

export function restartPolicyFor(
  { restartOverride }: Declaration<unknown>,
  declared: RestartPolicy = "allow",
): RestartPolicy {
  const typed = restartOverride?.trim();
  const { data, error } = restartPolicy.safeParse(typed || declared);
  if (data) return data;
  throw new SteadyError("refused", `STEADYVM_RESTART in the environment ${error?.issues[0]?.message}.`);
}
