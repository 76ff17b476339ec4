import type { z } from "zod";
import { SteadyError } from "../errors";
import type { HypervisorSpec } from "../schema/hypervisor";
import type { PlatformSchema } from "../schema/platform";
import type { Clock } from "../time";
import type { Driver, VmRules } from "./contract";

export type Environment = Record<string, string | undefined>;

export interface DriverContext {
  clock: Clock;
  env: Environment;
}

/** What `steadyvm doctor` was given on its command line. */
export interface DoctorOptions {
  address?: string;
  fingerprint?: string[];
  /** The text of the file. */
  ca?: string;
  insecure?: boolean;
  oidc?: boolean;
}

/** All that the rest of the project knows about a platform. Only `open` and `rules` load its driver. */
export interface Platform<Spec extends HypervisorSpec = HypervisorSpec> extends PlatformSchema {
  environment: {
    /** Begins the names of all its variables. */
    prefix: string;
    /** The variables that hold credentials. */
    secrets: string[];
    /** One line for `doctor --help`. */
    help: string;
  };
  /** Matches the addresses that no other platform has. */
  ownAddress?: RegExp;
  /** The arguments of its function that `doctor`'s options stand for. */
  argumentsFor(options: DoctorOptions): object;
  /** What its rules read of a VM beyond `ObservedVm`. State keeps that for offline previews, so it is a stored format. */
  vmFacts: z.ZodType<object>;
  /** Completes the connection from the environment, which never enters state. */
  open(spec: Spec, context: DriverContext): Promise<Driver>;
  /** Its rules alone, for planning with no hypervisor at hand. */
  rules(): Promise<VmRules>;
}

/** A variable's value in normal form, or nothing if it is unset or blank. */
export function readVariable<T>(env: Environment, name: string, parser: z.ZodType<T>): T | undefined {
  if (!env[name]?.trim()) return undefined;
  const parsed = parser.safeParse(env[name]);
  if (parsed.success) return parsed.data;
  throw new SteadyError("refused", `${name} in the environment ${parsed.error.issues[0]?.message}.`);
}
