import { isSwap, type ObservedVm } from "../drivers/model";
import { isStored } from "../record/record-format";
import type { Situation } from "./desired";
import { type Difference, differences, erasesDisk } from "./differences";
import { withDisksBound } from "./differences/disk-identity";
import { erasing, leftoversSoFar } from "./erasure";
import { withJournal, withoutIdleSwaps, withPending, withUpdateClosed } from "./pending-update";
import { planPower, powerFound, type PowerPlan, stoppingUntil } from "./power";
import { refusalsOf } from "./refusals";
import { sequence } from "./sequence";
import { type Plan, type Progress, type Step, stepIf } from "./steps";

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
  const erase = erasing(situation.desired, leftoversSoFar(situation), progress);
  const work =
    steps.length > 0
      ? journalled(situation, power, handled, [...steps, ...erase], progress)
      : finishing(situation, power, progress);
  return { ...summary, ...withRecordWritten(situation.vm, work, progress) };
}

type Work = Pick<Plan, "record" | "steps">;

/** The record, after what a look at the VM has shown. */
function withRecordUpToDate(observed: Situation): Situation {
  const hasStopped = observed.vm.power === "stopped";
  const tidy = withoutIdleSwaps(observed);
  const record = hasStopped ? withPending(tidy, { stoppingUntil: undefined }) : tidy;
  return { ...observed, record: withDisksBound({ ...observed, record }) };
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

  const changes = handled.map(({ change }) => change);
  let record = withJournal(situation, changes, powerFound(situation.vm));
  if (power.starts || power.resumes) record = withPending(record, { awaitsReady: true });
  if (steps[0]?.do === "stop" && (record.pendingUpdate?.stoppingUntil ?? 0) <= now) {
    record = withPending(record, { stoppingUntil: stoppingUntil(situation.desired, now) });
  }
  return { record, steps };
}

/** The VM is as declared, so the pending update is closed, and what it left behind is erased. */
function finishing(situation: Situation, { deferred }: PowerPlan, progress: Progress): Work {
  const { desired, record } = situation;
  // A swap that isn't decided yet keeps the update open, and with it both disks.
  const undecided = desired.keepSwaps?.length || deferred.some(({ change }) => isSwap(change));
  if (undecided && record.pendingUpdate?.swaps.length) return { record, steps: [] };

  const closed = withUpdateClosed(situation);
  return { record: closed, steps: erasing(desired, closed.trash, progress) };
}

function withRecordWritten(vm: ObservedVm, { record, steps }: Work, { run, borrowed }: Progress): Work {
  const [first] = steps;
  // Some platforms take no write while a VM's memory is saved.
  const comesFirst = first?.do === "awaitTurn" || (first?.do === "resume" && vm.power === "saved");
  const takesOver = run !== undefined && record.pendingUpdate !== undefined && record.run !== run;
  const isNeeded = !borrowed && !comesFirst && (takesOver || !isStored(record, vm));
  return { record, steps: [...stepIf(isNeeded, { do: "writeRecord" }), ...steps] };
}
