import type { Stop } from "../drivers/contract";
import {
  type Change,
  type Disk,
  type Leftover,
  pathOf,
  type Power,
  type ReimageChange,
  type ReseedChange,
} from "../drivers/model";
import type { OwnerRecord } from "../record/record";
import type { Problem } from "../schema/problem";
import type { Situation } from "./desired";
import type { Difference } from "./differences";

/** What can cost a user downtime or data, worst first. */
export const HAZARD_KINDS = [
  "replace",
  "delete disk",
  "reimage",
  "stop",
  "restart",
  "disconnect",
  "start",
  "delete snapshot",
] as const;
export type HazardKind = (typeof HAZARD_KINDS)[number];

/** Its cause is a change, a reason in words, or else the power state that is asked for. */
export interface StepHazard {
  kind: HazardKind;
  change?: Change;
  reason?: { path: string; text: string };
  /** The key that a disk had, which is detached by now. */
  disk?: string;
}

export type Action =
  | { do: "awaitTurn" | "writeRecord" | "resume" | "drain" | "stop" | "forceOff" | "start" | "awaitReady" }
  /** Sees to it that the guest uses the CPUs and memory that have been plugged in. */
  | { do: "bringOnline" }
  | ({ do: "checkStop" } & Stop)
  | { do: "prepare"; change: ReimageChange | ReseedChange }
  | { do: "apply"; changes: Change[]; when: "now" | "nextStart" }
  | { do: "snapshot"; number: number; before: string; live: boolean }
  | { do: "prune"; snapshots: string[] }
  | { do: "erase"; leftovers: Leftover[] }
  | { do: "destroy"; disks: Disk[]; leftovers: Leftover[] };

export type Step = Action & { hazards?: StepHazard[] };

/** All that it takes to get from what is observed to a target. Only its first step is taken before the next look. */
export interface Plan {
  steps: Step[];
  /** What `writeRecord` writes. */
  record: OwnerRecord;
  /** What the steps see to. */
  differences: Difference[];
  /** What waits for a restart that `restart: "defer"` rules out. */
  deferred: Difference[];
  /** What the platform refuses. */
  refused: Difference[];
  /** The power state that it was planned for. */
  begins: Power;
  ends: "running" | "stopped";
  /** With any of these, there are no steps. */
  problems: Problem[];
}

/** What a run knows that no look at the VM shows. A preview has only `now`. */
export interface Progress {
  now: number;
  /** Tells this run from any other. */
  run?: string;
  /** The VM isn't ours, so of the record only a power note is written. */
  borrowed?: boolean;
  /** What the run set out to do. */
  firstPlan?: Plan;
  /** The steps that have succeeded, by {@link keyOf}. */
  done?: ReadonlySet<string>;
  /** The VM has been seen off. */
  wasDown?: boolean;
  /** Someone started it during a write, and the platform can't say which settings the guest got. */
  startedDuringChange?: boolean;
}

export type Planner = (situation: Situation, progress: Progress) => Plan;

/** The same for a step in one plan and in the next. */
export function keyOf(step: Action): string {
  if (step.do === "prepare") return `prepare ${step.change.swap.generation}`;
  return step.do === "apply" ? step.changes.map((change) => `${change.kind} ${pathOf(change)}`).join() : step.do;
}

export function stepIf(needed: unknown, step: Step): Step[] {
  return needed ? [step] : [];
}

export function hasStep({ steps }: Pick<Plan, "steps">, name: Step["do"]): boolean {
  return steps.some((step) => step.do === name);
}

/** Whether it does more than bring the record up to date. */
export function touchesVm({ steps }: Plan): boolean {
  return steps.some((step) => step.do !== "writeRecord");
}
