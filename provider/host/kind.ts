import type { Reporter } from "../drivers/contract";
import type { Platform } from "../drivers/platform";
import { SteadyError } from "../errors";
import type { ResourceSchema, Schemas } from "../schema";
import type { Hidden, KindName } from "../schema/hidden";
import type { HypervisorSpec } from "../schema/hypervisor";
import type { Hypervisor } from "./hypervisor";
import type { Session } from "./session";

export type Properties = Record<string, unknown>;

export interface BaseSpec {
  hypervisor: HypervisorSpec;
}

/** One call from the engine, about one resource. */
export interface Call<Spec> {
  session: Session;
  spec: Spec;
  /** The paths that a preview doesn't know yet, and that `spec` therefore lacks. */
  unknown: string[];
  hidden: Hidden;
  /** The resource's name in the program. */
  name: string;
  /** A digest of its URN. */
  owner: string;
  reporter: Reporter;
  /** When Pulumi's `customTimeouts` runs out. */
  deadline?: number;
  platform: Platform;
  hypervisor(): Promise<Hypervisor>;
}

/** A resource as it is to be stored. `memory` is kept as a secret, and only the host reads it. */
export interface Result<Memory> {
  id: string;
  outputs: Properties;
  memory: Memory;
}

/** A resource as it was stored. */
export interface Prior<Spec, Memory> extends Result<Memory> {
  spec: Spec;
}

export interface Verdict {
  /** Whether the hypervisor needs a write, or an output is out of date. Changed inputs are seen to elsewhere. */
  changes: boolean;
  forecast?: string;
  /** Why it has to be made anew, and whether the old one goes first. */
  replace?: { path: string; because: string; deleteFirst: boolean };
}

/** What is particular to one of the four resources. */
export interface Kind<Spec extends BaseSpec, Memory> {
  name: KindName;
  /** For messages, as in "VM". */
  noun: string;
  schema(schemas: Schemas): ResourceSchema<Spec>;
  /** Whether a replacement on request removes the old one first. */
  deletesFirst(spec: Spec): boolean;
  /** Refuses, with look-ups alone, what `create` would refuse. It may return a forecast. */
  vet(call: Call<Spec>): Promise<string | undefined>;
  /** With `fromState`, the hypervisor is not to be asked. */
  diff(call: Call<Spec>, prior: Prior<Spec, Memory>, fromState: boolean): Promise<Verdict>;
  create(call: Call<Spec>): Promise<Result<Memory>>;
  update(call: Call<Spec>, prior: Prior<Spec, Memory>): Promise<Result<Memory>>;
  /** Nothing, if it is proven gone. */
  read(call: Call<Spec>, prior: Prior<Spec, Memory>): Promise<Result<Memory> | undefined>;
  delete(call: Call<Spec>, prior: Prior<Spec, Memory>): Promise<void>;
}

/** A failure after something was made or changed, which Pulumi has to record all the same. */
export class PartialFailure<Memory> extends SteadyError {
  constructor(
    message: string,
    readonly result: Result<Memory>,
  ) {
    super("refused", message);
  }
}
