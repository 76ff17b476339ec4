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
  /** Whether the run was cancelled or the engine has died, so that no new work may begin. */
  abandoned(): Promise<boolean>;
  /** Whether the run was cancelled, so that this process may be killed at any moment. */
  cancelled(): boolean;
}

/** One VM to bring to what is desired. */
export interface Job extends Context {
  /** A fresh look. */
  vm: ObservedVm;
  desired: Desired;
  record: OwnerRecord;
  /** For a VM that isn't ours, the record lives only as long as the job, but for its power note. */
  borrowed?: boolean;
  group?: Membership;
  guard?: Guard;
}

/** Sees to it that a VM gets the power that we owe it, even if this process is killed. */
export interface Guard {
  /** Resolves once the debt is in safe hands. A later call replaces it. */
  owe(debt: Debt): Promise<void>;
  release(): void;
}

/** All that another process needs to go on with a restart. */
export interface Debt {
  job: Pick<Job, "vm" | "desired" | "record" | "borrowed" | "run">;
  /** The last look, and the record as it was then. */
  vm: ObservedVm;
  record: OwnerRecord;
  progress: JobProgress;
}

/** What a job has done that no look at the VM shows. */
export interface JobProgress {
  /** The steps that have succeeded. */
  done: Set<string>;
  wasDown: boolean;
  startedDuringChange: boolean;
  /** The guest has been asked to shut down, by this run or by one that it takes over. */
  asked: boolean;
  /** The platform is going to start it. */
  handedOver: boolean;
}

/** The VM is gone, or is in other hands. Nothing more may be done to it, not even a rollback. */
export class LostControl extends SteadyError {
  constructor(message: string) {
    super("refused", message);
  }
}

export class Abandoned extends LostControl {
  constructor() {
    super("The run was cancelled, or Pulumi has gone away.");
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
