import type { Forecast } from "../plan/forecast/forecast";
import type { Properties } from "../record/state";

export type Severity = "progress" | "info" | "warning";

/** The Pulumi engine, as far as a provider can talk back to it. */
export interface Engine {
  /** Shows text under a resource. `forecast` travels with it, unseen. It never rejects. */
  log(urn: string, severity: Severity, text: string, forecast?: Forecast): Promise<void>;
  isAlive(): Promise<boolean>;
  /** Those that the stack's own state notes, this run's included. It is empty where that can't be read. */
  killedCreates(stack: string): Promise<KilledCreate[]>;
  /** The `vmId` of each resource in the stack's state that has one. It is empty where that can't be read. */
  vmIds(stack: string): Promise<string[]>;
}

/** A `create` of which Pulumi never heard the end. */
export interface KilledCreate {
  urn: string;
  /** What it marked its work with. */
  claim: string;
  /** Its arguments, as they were typed. Secrets are encrypted. */
  inputs: Properties;
}
