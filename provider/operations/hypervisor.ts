import pLimit from "p-limit";
import type { Driver, ListedVm } from "../drivers/contract";
import { lazily } from "../drivers/listing";
import type { ObservedVm, VmRef } from "../drivers/model";
import { failedAs, SteadyError, wentUnanswered } from "../errors";
import { type Clock, MINUTE } from "../time";

const READ_AHEAD_FROM = 4;
/** Reading the stack's state takes about as long as looking at this many VMs of a distant cluster, one by one. */
const READ_STATE_FROM = 12;
/** Fewer than an API client has under way at once, so that no other call waits for these. */
const READ_AHEAD_CONCURRENCY = 12;
const READ_AHEAD_KEEPS = MINUTE;

type Looks = Map<string, () => Promise<ObservedVm | undefined>>;

/** The VMs of a program. */
export interface Fleet {
  size: number;
  /** It costs a process. */
  vmIds(): Promise<string[]>;
}

/** If not, a look that knows the old disks may still find them, as under a snapshot's overlay. */
function hasDisksOf(earlier: ObservedVm, { stored }: ObservedVm): boolean {
  return earlier.stored.disks.every(({ volume }) => stored.disks.some((disk) => disk.volume === volume));
}

/** A driver, and what one run has learnt through it. */
export class Hypervisor {
  private down?: SteadyError;
  private cluster?: Promise<string>;
  private ahead?: { since: number; looks: Promise<Looks> };
  /** By UUID. What was read ahead of these is out of date. */
  private readonly written = new Set<string>();
  /** By id. The diffs of these are over, so a later round of reading ahead skips them. */
  private readonly diffed = new Set<string>();

  constructor(
    readonly driver: Driver,
    private readonly clock: Clock,
  ) {}

  /** For look-ups in `check` and `diff`. Those run one at a time, so a dead host may cost only one timeout. */
  async consult<T>(lookUp: () => Promise<T>): Promise<T> {
    if (this.down) throw this.down;
    try {
      return await lookUp().catch((error: unknown) =>
        failedAs(error, "busy") ? lookUp() : Promise.reject(error as Error),
      );
    } catch (error) {
      if (wentUnanswered(error)) this.down = error;
      throw error;
    }
  }

  identity(): Promise<string> {
    this.cluster ??= this.driver.identity();
    this.cluster.catch(() => (this.cluster = undefined));
    return this.cluster;
  }

  /** Absence proves nothing on a cluster other than the one that the thing was made on. */
  async confirmGone(cluster: string): Promise<void> {
    if ((await this.driver.recognises?.(cluster)) ?? (await this.identity()) === cluster) return;
    const remedy =
      "Point hypervisor back at that one. To move on, forget the resource with `pulumi state delete URN`, which touches no VM";
    throw new SteadyError("refused", `${this.driver.label} is not the cluster that it was made on. ${remedy}.`);
  }

  /** A look for a diff, which may have been taken ahead, but not before `notBefore`. Writes never rely on one. */
  async observeCached(vm: ObservedVm, fleet: Fleet, notBefore = -Infinity): Promise<ObservedVm | undefined> {
    if (fleet.size >= READ_AHEAD_FROM && !this.written.has(vm.uuid)) {
      const now = this.clock.now();
      if (!this.ahead || now - this.ahead.since > READ_AHEAD_KEEPS) {
        this.ahead = { since: now, looks: this.readAhead(fleet) };
      }
      const { since, looks } = this.ahead;
      const look = (await looks).get(vm.vmId);
      const seen = since > notBefore ? await look?.() : undefined;
      this.diffed.add(vm.vmId);
      if (seen?.uuid === vm.uuid && hasDisksOf(vm, seen)) return seen;
    }
    return this.driver.vms.observe(vm);
  }

  forget(vm: VmRef): void {
    this.written.add(vm.uuid);
  }

  /** Each look is taken once: in its turn, or sooner if a diff asks for it. */
  private async readAhead(fleet: Fleet): Promise<Looks> {
    const listed = await this.driver.vms.list().catch((error: unknown): ListedVm[] => {
      if (wentUnanswered(error)) throw error;
      return [];
    });
    // On a cluster that is mostly other people's, reading everything would cost more than it saves.
    const few = listed.length > 2 * fleet.size;
    const looks: Looks = new Map(listed.map((vm) => [vm.vmId, lazily(() => vm.look({ few }).catch(() => undefined))]));
    const read = (vmIds: string[]): Promise<unknown> =>
      pLimit(READ_AHEAD_CONCURRENCY).map(
        vmIds.filter((vmId) => !this.diffed.has(vmId)),
        (vmId) => looks.get(vmId)?.(),
      );
    if (!few) void read([...looks.keys()]);
    else if (fleet.size >= READ_STATE_FROM) void fleet.vmIds().then(read);
    return looks;
  }
}
