import { isDeepStrictEqual } from "node:util";
import type { Begun } from "../drivers/contract";
import type { ObservedVm } from "../drivers/model";
import { failedAs } from "../errors";
import type { OwnerRecord } from "../record/record";
import { encodeRecord, recordOn } from "../record/record-format";
import { MINUTE, NotYet, SECOND, waitUntil } from "../time";
import { type Job, LostControl, VmGone } from "./job";

/** Longer than a request may hang, so that one alone ends no run. */
const PATIENCE = 90 * SECOND;
/** While the VM is down on our account, giving up is the worse choice. */
const PATIENCE_IN_OUTAGE = 5 * MINUTE;
const LOCK_TIMEOUT = 10 * MINUTE;

/** A job's view of its VM: the last look, the record as it should be, and what has been done. */
export class Tracker {
  vm: ObservedVm;
  record: OwnerRecord;
  /** Whether the VM was up when this run began, or when the run that it takes over began. */
  readonly wasRunning: boolean;
  progress = { done: new Set<string>(), wasDown: false, startedDuringChange: false };
  private readonly predecessor?: OwnerRecord;

  constructor(private readonly job: Job) {
    this.vm = job.vm;
    this.progress.wasDown = job.vm.power === "stopped";
    this.record = structuredClone(job.record);
    this.wasRunning = ["running", "paused"].includes(job.vm.power) || job.record.pendingUpdate?.power === "running";
    if (this.wasRunning && this.record.pendingUpdate) this.record.pendingUpdate.power = "running";
    this.predecessor = job.borrowed ? undefined : recordOn(job.vm);
  }

  /** Whether we have taken a running VM down, or asked it to go down, and mean to bring it back. */
  get owesPower(): boolean {
    const { pendingUpdate } = this.record;
    return (
      this.wasRunning &&
      Boolean(pendingUpdate?.awaitsReady && (pendingUpdate.stoppingUntil || this.vm.power !== "running"))
    );
  }

  /** Looks again, riding out a hypervisor that is briefly away. */
  async look(): Promise<ObservedVm> {
    const { vms, clock, reporter, borrowed } = this.job;
    const timeout = this.owesPower ? PATIENCE_IN_OUTAGE : PATIENCE;
    const vm = await waitUntil({ clock, what: "the hypervisor", timeout, progress: reporter.progress }, () =>
      vms.observe(this.vm).catch((error: unknown) => {
        if (failedAs(error, "busy", "unreachable")) return new NotYet(error.message.replace(/\.$/, ""));
        throw error;
      }),
    );
    if (!vm) throw new VmGone();

    if (!borrowed && (await this.isInOtherHands(recordOn(vm)))) {
      throw new LostControl("Another run has taken it over, and sees to it from here.");
    }
    if (vm.power === "stopped") this.progress = { ...this.progress, wasDown: true, startedDuringChange: false };
    return (this.vm = vm);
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
    await waitUntil(
      { clock, what: "the VM to be free", timeout: LOCK_TIMEOUT, progress: reporter.progress },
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
    this.record = { ...this.record, run: this.job.run };
    await this.job.vms.writeRecord(this.vm, encodeRecord(this.record), begunIn(recordOn(this.vm)));
  }
}

function begunIn(record: OwnerRecord | undefined): Begun {
  const trashed = record?.trash?.flatMap((leftover) => ("swap" in leftover ? leftover.swap : [])) ?? [];
  return { creation: record !== undefined && !record.vm, swaps: [...(record?.pendingUpdate?.swaps ?? []), ...trashed] };
}

function isUnfinished({ creation }: OwnerRecord): boolean {
  return creation === "unfinished";
}
