import { isDeepStrictEqual } from "node:util";
import type { ObservedVm } from "../drivers/model";
import { failedAs } from "../errors";
import { asJson } from "../schema/paths";
import { MINUTE, NotYet, SECOND, waitUntil } from "../time";
import { HandsOff, type Job } from "./job";
import { withFlight } from "./journal";
import { encodeRecord, type OwnerRecord, recordOn } from "./record";

/** Longer than a request may hang, so that one alone ends no run. */
const PATIENCE = 90 * SECOND;
/** While the VM is down on our account, giving up is the worse choice. */
const PATIENCE_IN_OUTAGE = 5 * MINUTE;
const LOCK_TIMEOUT = 10 * MINUTE;

/** A job's view of its VM: the last look, and the record as it should be. */
export class Tracker {
  vm: ObservedVm;
  record: OwnerRecord;
  /** Whether the VM was up when this run began, or when the run that it takes over began. */
  readonly wasRunning: boolean;
  private readonly predecessor?: OwnerRecord;

  constructor(private readonly job: Job) {
    this.vm = job.vm;
    this.record = structuredClone(job.record);
    this.wasRunning = ["running", "paused"].includes(job.vm.power) || job.record.flight?.power === "running";
    if (this.wasRunning && this.record.flight) this.record.flight.power = "running";
    this.predecessor = job.borrowed ? undefined : recordOn(job.vm);
  }

  /** Whether we have taken a running VM down, or asked it to go down, and mean to bring it back. */
  get owesPower(): boolean {
    const { flight } = this.record;
    return this.wasRunning && Boolean(flight?.awaitsReady && (flight.stoppingUntil || this.vm.power !== "running"));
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
    if (!vm) throw new HandsOff("Someone deleted it meanwhile. The next `pulumi up` makes it anew.");

    if (!borrowed && (await this.isInOtherHands(recordOn(vm)))) {
      throw new HandsOff("Another run has taken it over, and sees to it from here.");
    }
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

  get isSaved(): boolean {
    return Boolean(this.job.borrowed) || isStored(this.record, this.vm);
  }

  /** Whether this run's record is on the VM, but for saying that the guest may still be on its way down. */
  get lacksOnlyTheStop(): boolean {
    const stoppingUntil = recordOn(this.vm)?.flight?.stoppingUntil;
    if (!stoppingUntil || this.job.borrowed || this.vm.power !== "stopped") return false;
    return this.record.run === this.job.run && isStored(withFlight(this.record, { stoppingUntil }), this.vm);
  }

  async save(): Promise<void> {
    this.record = { ...this.record, run: this.job.run };
    if (!this.job.borrowed) await this.job.vms.writeRecord(this.vm, encodeRecord(this.record));
  }
}

function isUnfinished({ creation }: OwnerRecord): boolean {
  return creation === "unfinished";
}

export function isStored(record: OwnerRecord, vm: ObservedVm): boolean {
  return isDeepStrictEqual(asJson(record), recordOn(vm));
}
