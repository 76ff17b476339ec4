import { type ObservedVm, pathOf } from "../drivers/model";
import { SteadyError } from "../errors";
import { explain } from "../log";
import { findDisk } from "./changes/disks";
import { type Desired, onlyPower } from "./desired";
import { HandsOff, type Job } from "./job";
import { withFlight } from "./journal";
import { Loop } from "./loop";
import type { Plan } from "./plan";
import { waitsForGuest } from "./ready";
import { isNew, type OwnerRecord } from "./record";
import { Tracker } from "./tracker";

export interface Outcome {
  vm: ObservedVm;
  record: OwnerRecord;
}

export interface Converged extends Outcome {
  plan: Plan;
  /** It has only just been started, so asking it for its addresses would be a wait for nothing. */
  booting: boolean;
}

/** A failure whose message says what state the VM is in now. */
export class Unconverged extends SteadyError {
  constructor(
    message: string,
    readonly outcome: Outcome,
    readonly handsOff: boolean,
  ) {
    super("refused", message);
  }
}

/** Brings a VM to what is desired. If that fails on a VM that was running, it puts the old settings back and starts it. */
export async function converge(job: Job): Promise<Converged> {
  const tracker = new Tracker(job);
  const loop = new Loop(job, tracker, job.desired);
  try {
    const plan = await loop.run();
    job.group?.leave("ready");
    return { vm: tracker.vm, record: tracker.record, plan, booting: loop.started && !waitsForGuest(job) };
  } catch (error) {
    const handsOff = error instanceof HandsOff;
    const message = handsOff ? error.message : await recover(job, tracker, loop, explain(error));
    job.group?.leave("failed");
    throw new Unconverged(message, { vm: tracker.vm, record: tracker.record }, handsOff);
  }
}

async function recover(job: Job, tracker: Tracker, forward: Loop, cause: string): Promise<string> {
  const meantToRun = tracker.wasRunning && job.desired.power !== "stopped" && !isNew(tracker.record);
  const notes: string[] = [];
  let settings = "";

  if (meantToRun && tracker.record.flight) {
    job.reporter.progress("putting the old settings back");
    const unhurried = { ...job, deadline: undefined };
    const disturbed = forward.interrupted || job.record.flight !== undefined;
    if (!disturbed && !tracker.record.flight.stoppingUntil && !job.lifecycle.restartGroup?.drain) {
      tracker.record = withFlight(tracker.record, { awaitsReady: undefined });
    }
    const rollback = new Loop(unhurried, tracker, undoing(job, disturbed));
    try {
      await tracker.look();
      await rollback.run();
    } catch (error) {
      if (error instanceof HandsOff) return `${cause} ${error.message}`;
      notes.push(`Going back met a problem too: ${explain(error)}`);
      await justStart(unhurried, tracker);
    }
    const { differences, deferred = [], irreversible = [] } = rollback.lastPlan ?? {};
    if (differences?.length === 0) settings = " on its old settings";
    const kept = [...[...irreversible, ...deferred].map(({ change }) => pathOf(change)), ...grownDisks(job, tracker)];
    if (kept.length > 0) notes.push(`This could not be undone: ${kept.join(", ")}.`);
  }

  const seen = await job.vms.observe(tracker.vm).catch(() => undefined);
  const retry = "Fix the cause, and run `pulumi up` again.";
  if (seen?.power === "running") return [cause, `The VM is running${settings}.`, ...notes, retry].join(" ");
  if (seen && !meantToRun) return [cause, `The VM is ${seen.power}.`, retry].join(" ");
  const state = seen
    ? `THE VM IS ${seen.power.toUpperCase()}, and could not be brought back.`
    : tracker.owesPower
      ? "THE VM MAY BE OFF: the hypervisor stopped answering during its restart."
      : `The VM was ${tracker.vm.power} when it was last seen.`;
  return [state, cause, ...notes, retry].join(" ");
}

/** A guest that never went down is not restarted to undo what it has lived with. */
function undoing({ desired, record, vm }: Job, disturbed: boolean): Desired {
  const spare = (record.flight?.loose ?? []).filter((key) => findDisk(vm.stored, record, key));
  const restart = disturbed ? "allow" : "defer";
  return { ...onlyPower(desired.power), restart, rollback: { spare } };
}

function grownDisks(job: Job, { vm, record }: Tracker): string[] {
  return Object.keys(record.disks)
    .filter(
      (key) => (findDisk(vm.stored, record, key)?.size ?? 0) > (findDisk(job.vm.stored, record, key)?.size ?? Infinity),
    )
    .map((key) => `disks.${key}.size`);
}

/** The last resort: on whatever settings it has, running is better than off. */
async function justStart(job: Job, tracker: Tracker): Promise<void> {
  try {
    const vm = await tracker.look();
    if (vm.power === "stopped") await job.vms.start(vm, job.reporter);
  } catch {
    // The look that follows tells the user how it ended.
  }
}
