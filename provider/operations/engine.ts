import type { Forecast } from "../plan/forecast/forecast";

export type Severity = "progress" | "info" | "warning";

/** The Pulumi engine, as far as a provider can talk back to it. */
export interface Engine {
  /** Shows text under a resource. `forecast` travels with it, unseen. It never rejects. */
  log(urn: string, severity: Severity, text: string, forecast?: Forecast): Promise<void>;
  isAlive(): Promise<boolean>;
}
