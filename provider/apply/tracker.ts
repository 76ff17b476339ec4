import { isDeepStrictEqual } from "node:util";
import type { Begun } from "../drivers/contract";
import type { ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { withPending } from "../plan/pending-update";
import { hasGoneDown, NOT_STOPPING } from "../plan/power";
import type { OwnerRecord } from "../record/record";
import { encodeRecord, encodeWithPowerNote, powerNoteOn, recordOn } from "../record/record-format";
import { mayPass } from "../retry";
import { MINUTE, NotYet, SECOND, waitUntil } from "../time";
import { type Job, type JobProgress, LostControl, VmGone } from "./job";
import { Patience } from "./patience";
import { Safeguards } from "./safeguards";

/** Longer than a request may hang, so that one alone ends no run. */
const PATIENCE = 90 * SECOND;
const LOOK_EVERY = 5 * SECOND;
const LOCK_TIMEOUT = 10 * MINUTE;

/** A job's view of its VM: the last look, the record as it should be, and what has been done. */
export class Tracker {
  vm: ObservedVm;
  record: OwnerRecord;
  /** Whether the VM was up when this run began, or when the run that it takes over began. */
  readonly wasRunning: boolean;
  progress: JobProgress;
  readonly patience: Patience;
  readonly safeguards = new Safeguards(this);
  /** When this job last asked for a start. */
  startedAt?: number;
  /** How many looks have failed and been repeated. */
  failedLooks = 0;
  private readonly predecessor?: OwnerRecord;

  constructor(private readonly job: Job) {
    const { vm, record, clock } = job;
    const asked = vm.power === "stopping" || (record.pendingUpdate?.stoppingUntil ?? 0) > clock.now();
    const wasDown = hasGoneDown(vm, record);
    this.vm = vm;
    this.progress = { done: new Set(), wasDown, asked, startedDuringChange: false, handedOver: false };
    this.patience = new Patience(job);
    this.record = structuredClone(record);
    this.wasRunning = ["running", "paused"].includes(vm.power) || record.pendingUpdate?.power === "running";
    if (this.wasRunning && this.record.pendingUpdate) this.record.pendingUpdate.power = "running";
    this.predecessor = job.borrowed ? undefined : recordOn(vm);
  }

  /** Whether we have taken a running VM down, or asked it to go down, and mean to bring it back. */
  get owesPower(): boolean {
    const { awaitsReady, stoppingUntil } = this.record.pendingUpdate ?? {};
    const isDown = !["running", "paused"].includes(this.vm.power) || (this.progress.asked && stoppingUntil);
    return this.wasRunning && this.job.desired.power !== "stopped" && Boolean(awaitsReady && isDown);
  }

  /** Looks again, riding out a hypervisor that is away. */
  async look(): Promise<ObservedVm> {
    const { vms, clock, reporter, borrowed } = this.job;
    const { owesPower, patience } = this;
    const timeout = owesPower ? patience.toRestore : PATIENCE;
    const wait = { clock, what: "the hypervisor", timeout, progress: reporter.progress, maxPause: LOOK_EVERY };
    const vm = await waitUntil(wait, () =>
      vms.observe(this.vm).catch((error: unknown) => {
        // The last look worked, so whatever is wrong now may pass: even a login that is rejected.
        if (!(error instanceof SteadyError) || !(owesPower || mayPass(error))) throw error;
        if (owesPower) patience.noteFailure();
        this.failedLooks++;
        return new NotYet(error.message.replace(/\.$/, ""));
      }),
    );
    if (!vm) throw new VmGone();

    if (await (borrowed ? this.hasLostItsNote(vm) : this.isInOtherHands(recordOn(vm)))) {
      throw new LostControl("Another run has taken it over, and sees to it from here.");
    }
    if (hasGoneDown(vm, this.record)) {
      this.progress = { ...this.progress, wasDown: true, asked: false, startedDuringChange: false };
      this.record = withPending(this.record, NOT_STOPPING);
    }
    return (this.vm = vm);
  }

  /** A newer run replaces our power note, and removes its own when it is done. */
  private async hasLostItsNote(now: ObservedVm): Promise<boolean> {
    const { job } = this;
    return powerNoteOn(this.vm)?.run === job.run && powerNoteOn(now)?.run !== job.run && job.abandoned();
  }

  /** While our engine lives it holds the stack's lock, so another run's write is a dead one's that has landed late. */
  private async isInOtherHands(stored: OwnerRecord | undefined): Promise<boolean> {
    if (!stored) return false;
    // Each attempt to adopt a VM brings a claim of its own.
    const earlierAttempt = stored.owner === this.record.owner && isUnfinished(stored) && isUnfinished(this.record);
    if (![this.record.claim, this.predecessor?.claim].includes(stored.claim) && !earlierAttempt) return true;
    return stored.run !== this.job.run && stored.run !== this.predecessor?.run && this.job.abandoned();
  }

  async waitWhileBusy(): Promise<void> {
    if (!this.vm.busy) return;
    const { clock, reporter } = this.job;
    if (this.owesPower) this.patience.noteFailure();
    const timeout = this.owesPower ? this.patience.toRestore : LOCK_TIMEOUT;
    await waitUntil(
      { clock, what: "the VM to be free", timeout, progress: reporter.progress, maxPause: LOOK_EVERY },
      async () => {
        const { busy } = await this.look();
        return busy ? new NotYet(`it is ${busy}`) : true;
      },
    );
  }

  /** No look shows a disk that a killed run is still allocating. It lands while our write waits for the VM's lock. */
  reopenIfDisksChanged(before: { vm: ObservedVm; record: OwnerRecord }): void {
    if (!isDeepStrictEqual(before.vm.stored.disks, this.vm.stored.disks)) this.record = before.record;
  }

  async save(): Promise<void> {
    const { vms, run, borrowed } = this.job;
    this.record = { ...this.record, run };
    const text = borrowed ? encodeWithPowerNote(this.vm, this.record.powerNote) : encodeRecord(this.record);
    await vms.writeRecord(this.vm, text, { borrowed, begun: begunIn(recordOn(this.vm)) });
  }
}

function begunIn(record: OwnerRecord | undefined): Begun {
  const trashed = record?.trash?.flatMap((leftover) => ("swap" in leftover ? leftover.swap : [])) ?? [];
  return { creation: record !== undefined && !record.vm, swaps: [...(record?.pendingUpdate?.swaps ?? []), ...trashed] };
}

function isUnfinished({ creation }: OwnerRecord): boolean {
  return creation === "unfinished";
}
