import { isDeepStrictEqual } from "node:util";
import { isSwap, type ObservedVm } from "../drivers/model";
import { isStored, powerNoteOn } from "../record/record-format";
import { asJson } from "../schema/paths";
import type { Situation } from "./desired";
import { type Difference, differences, erasesDisk } from "./differences";
import { withAttachmentsBound } from "./differences/attachments";
import { withDisksBound } from "./differences/disk-identity";
import { leftoversSoFar, tidying } from "./erasure";
import { withJournal, withoutIdleSwaps, withPending, withUpdateClosed } from "./pending-update";
import { askedToStop, hasGoneDown, NOT_STOPPING, planPower, powerFound, type PowerPlan } from "./power";
import { refusalsOf } from "./refusals";
import { sequence } from "./sequence";
import { withSnapshotFound, withSnapshotSettled } from "./snapshots";
import { hasStep, type Plan, type Progress, type Step, stepIf } from "./steps";

/** The steps from what is observed to what is desired. A preview describes them, and `apply/` carries them out. */
export function planUpdate(observed: Situation, progress: Progress): Plan {
  const situation = withRecordUpToDate(observed);
  const { found, problems: mistakes } = differences(situation);
  const refused = found.filter(({ effect }) => effect.when === "never");
  const possible = found.filter((each) => !refused.includes(each));

  const power = planPower(situation, possible, progress);
  const { deferred, ends } = power;
  const handled = possible.filter((each) => !deferred.includes(each) || canBeStaged(each));
  const problems = [...mistakes, ...refusalsOf(situation, power, found, progress)];
  const summary = { differences: handled, deferred, refused, begins: situation.vm.power, ends, problems };
  if (problems.length > 0) return { ...summary, record: situation.record, steps: [] };

  const steps = sequence(situation, power, handled, progress);
  const last = tidying(situation, leftoversSoFar(situation), progress, hasStep({ steps }, "snapshot"));
  const work =
    steps.length > 0
      ? journalled(situation, power, handled, [...steps, ...last], progress)
      : finishing(situation, power, progress);
  const withWrite = progress.borrowed ? withPowerNoteWritten : withRecordWritten;
  return { ...summary, ...withWrite(situation, work, progress) };
}

type Work = Pick<Plan, "record" | "steps">;

/** The record, after what a look at the VM has shown. */
function withRecordUpToDate(observed: Situation): Situation {
  const tidy = withoutIdleSwaps({ ...observed, record: withSnapshotFound(observed) });
  const record = hasGoneDown(observed.vm, tidy) ? withPending(tidy, NOT_STOPPING) : tidy;
  const bound = withDisksBound({ ...observed, record });
  return { ...observed, record: withAttachmentsBound({ ...observed, record: bound }) };
}

/** Whether it can be stored now, for the guest to get at some later restart. */
function canBeStaged({ change, effect, toStore }: Difference): boolean {
  return effect.when === "staged" && !erasesDisk(change) && toStore !== undefined;
}

/** The record describes the steps before they are taken, so that another run can finish or undo them. */
function journalled(
  situation: Situation,
  power: PowerPlan,
  handled: Difference[],
  steps: Step[],
  { now }: Progress,
): Work {
  // A member that its group holds back has to stay untouched.
  if (steps[0]?.do === "awaitTurn") return { record: situation.record, steps };

  // A snapshot carries the record, which must not claim what the VM doesn't have yet. Swaps are prepared before it.
  const snapshot = steps.find((step) => step.do === "snapshot");
  const changes = handled.map(({ change }) => change).filter((change) => !snapshot || isSwap(change));
  let record = withJournal(situation, changes, powerFound(situation.vm));
  if (snapshot) record = withPending(record, { snapshot: { number: snapshot.number, before: snapshot.before } });
  if (power.starts || power.resumes) record = withPending(record, { awaitsReady: true });
  if (situation.desired.power === "unmanaged") {
    const inService = situation.vm.power === "running" && !power.goingDown;
    record = withPending(record, { inService: inService || undefined });
  }
  if (steps[0]?.do === "stop" && (record.pendingUpdate?.stoppingUntil ?? 0) <= now) {
    record = withPending(record, askedToStop(situation, now));
  }
  return { record, steps };
}

/** The VM is as declared, so the pending update is closed, and what it left behind is erased. */
function finishing(situation: Situation, { deferred }: PowerPlan, progress: Progress): Work {
  const { desired, record } = situation;
  // A swap that isn't decided yet keeps the update open, and with it both disks.
  const undecided = desired.keepSwaps?.length || deferred.some(({ change }) => isSwap(change));
  if (undecided && record.pendingUpdate?.swaps.length) return { record, steps: [] };

  const closed = withUpdateClosed({ ...situation, record: withSnapshotSettled(situation) });
  return { record: closed, steps: tidying({ ...situation, record: closed }, closed.trash, progress) };
}

function withRecordWritten({ vm }: Situation, { record, steps }: Work, { run }: Progress): Work {
  const takesOver = run !== undefined && record.pendingUpdate !== undefined && record.run !== run;
  return { record, steps: afterWrite(takesOver || !isStored(record, vm), vm, steps) };
}

/** A VM that isn't ours is written to only from a request to shut down until the work is done. */
function withPowerNoteWritten({ desired, vm }: Situation, { record, steps }: Work, { run, wasDown }: Progress): Work {
  const stored = powerNoteOn(vm);
  const { stoppingUntil, stoppingBoot } = record.pendingUpdate ?? {};
  const restartedFor = (wasDown ? desired.restartFor : undefined) ?? stored?.restartedFor;
  const isNeeded = record.pendingUpdate && (stoppingUntil ?? stored);
  const powerNote = isNeeded ? asJson({ run, stoppingUntil, stoppingBoot, restartedFor }) : undefined;
  return { record: { ...record, powerNote }, steps: afterWrite(!isDeepStrictEqual(powerNote, stored), vm, steps) };
}

function afterWrite(isDue: boolean, vm: ObservedVm, steps: Step[]): Step[] {
  const [first] = steps;
  // Some platforms take no write while a VM's memory is saved.
  const comesFirst = first?.do === "awaitTurn" || (first?.do === "resume" && vm.power === "saved");
  return [...stepIf(isDue && !comesFirst, { do: "writeRecord" }), ...steps];
}
