import type { z } from "zod";
import type { Reporter } from "../drivers/contract";
import type { Platform } from "../drivers/platform";
import { SteadyError } from "../errors";
import type { Cost, Forecast } from "../plan/forecast/forecast";
import type { Declaration, Diff } from "../plan/resources/declaration";
import type { KindName } from "../record/loader";
import type { Properties } from "../record/state";
import type { ResourceSchema, Schemas } from "../schema";
import type { HypervisorSpec } from "../schema/hypervisor";
import type { Hypervisor } from "./hypervisor";
import type { Session } from "./session";

export interface BaseSpec {
  hypervisor: HypervisorSpec;
}

/** One call from the engine, about one resource. */
export interface Call<Spec> extends Declaration<Spec> {
  session: Session;
  reporter: Reporter;
  /** When Pulumi's `customTimeouts` runs out. */
  deadline?: number;
  platform: Platform;
  hypervisor(): Promise<Hypervisor>;
  /** Throws if the run has an approved report, and that lacks one of these. `state` says how the resource stands. */
  requireApproval(costs: Cost[], state?: string): void;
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

/** What is particular to one kind of resource. */
export interface Kind<Spec extends BaseSpec, Memory> {
  name: KindName;
  /** For messages, as in "VM". */
  noun: string;
  schema(schemas: Schemas): ResourceSchema<Spec>;
  /** Parses what it keeps in state. */
  memory(platform: Platform): z.ZodType<Memory>;
  /** Whether a replacement on request removes the old one first. */
  deletesFirst(spec: Spec): boolean;
  /** Refuses, with look-ups alone, what `create` would refuse. It gives a forecast if an existing VM is affected. */
  validate(call: Call<Spec>): Promise<Forecast | undefined>;
  /** The worst that `create` may do to an existing VM that can't be looked at yet. */
  unseen?(typed: Properties): Forecast | undefined;
  /** What `create` is going to make, in a few words for a reviewer. */
  describe?(call: Call<Spec>): string;
  /** With `fromState`, the hypervisor is not to be asked. */
  diff(call: Call<Spec>, prior: Prior<Spec, Memory>, fromState: boolean): Promise<Diff>;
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
