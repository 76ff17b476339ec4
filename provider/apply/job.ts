import type { Reporter, VmDriver } from "../drivers/contract";
import type { ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import type { Desired } from "../plan/desired";
import type { OwnerRecord } from "../record/record";
import type { Clock } from "../time";
import type { Membership } from "./restart-group";

/** What every operation on a VM has at hand. */
export interface Context {
  vms: VmDriver;
  clock: Clock;
  reporter: Reporter;
  /** Tells this run from any other. */
  run: string;
  /** When Pulumi's `customTimeouts` runs out. Power is still restored after it. */
  deadline?: number;
  /** Whether the engine has died, so that nobody will hear the result. */
  abandoned(): Promise<boolean>;
}

/** One VM to bring to what is desired. */
export interface Job extends Context {
  /** A fresh look. */
  vm: ObservedVm;
  desired: Desired;
  record: OwnerRecord;
  /** For a VM that isn't ours, the record lives only as long as the job. */
  borrowed?: boolean;
  group?: Membership;
}

/** The VM is gone, or is in other hands. Nothing more may be done to it, not even a rollback. */
export class LostControl extends SteadyError {
  constructor(message: string) {
    super("refused", message);
  }
}

export class VmGone extends LostControl {
  constructor() {
    super("Someone deleted it meanwhile. The next `pulumi up` makes it anew.");
  }
}

export function capped({ deadline, clock }: Pick<Context, "deadline" | "clock">, timeout: number): number {
  return Math.max(0, Math.min(timeout, (deadline ?? Infinity) - clock.now()));
}

export function outOfTime(): SteadyError {
  return new SteadyError("timeout", "The time that customTimeouts allows has run out.");
}
