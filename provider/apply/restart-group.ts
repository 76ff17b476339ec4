import pLimit from "p-limit";
import type { VmDriver } from "../drivers/contract";
import { nameOf, type VmRef } from "../drivers/model";
import { SteadyError, wentUnanswered } from "../errors";
import { recordOn } from "../record/record-format";
import { HOUR, NotYet, SECOND, waitUntil } from "../time";
import { Abandoned, capped, type Context } from "./job";

/** How long the engine gets to tell us of further members, or to begin on one that is down. */
const GRACE = 10 * SECOND;
const SCAN_CONCURRENCY = 8;

interface Member {
  name: string;
  vms: VmDriver;
  vm: VmRef;
  meantToRun: boolean;
}

/** One job's place in its group. */
export interface Membership {
  /** Resolves when this VM may go down. */
  awaitTurn(): Promise<void>;
  leave(outcome: "ready" | "failed"): void;
}

/**
 * The VMs that restart in turn. A member waits only for members whose operation is under way, never for one that the
 * engine has yet to begin, so no `--parallel` can deadlock it.
 */
export class RestartGroup {
  private readonly members = new Map<string, Member>();
  private readonly announced = new Set<string>();
  /** By URN: the members that should be running, and that this run has not seen. They are gone, or out of reach. */
  private readonly missing = new Map<string, string>();
  private readonly lookingFor = new Set<string>();
  private readonly scans = new Map<VmDriver, Promise<void>>();
  private readonly active = new Set<string>();
  private readonly turns = new Set<string>();
  private rollCall?: Promise<unknown>;
  private failed?: string;

  /** `id` is what members carry in their records. */
  constructor(
    readonly name: string,
    readonly id: string,
  ) {}

  /** The engine has reached this resource. A VM that doesn't exist yet has no `member`. */
  announce(urn: string, member?: Member): void {
    this.announced.add(urn);
    if (!member) return;
    this.members.set(member.vm.uuid, member);
    this.missing.delete(urn);
  }

  /** A member that should be running counts as down, unless `look` announces it. */
  async lookFor<T>(urn: string, name: string, look: () => Promise<T>): Promise<T> {
    if (!this.announced.has(urn)) this.missing.set(urn, name);
    this.lookingFor.add(urn);
    return look().finally(() => {
      this.lookingFor.delete(urn);
      this.announced.add(urn);
    });
  }

  /** While a member that was gone is made anew, the others wait for it. */
  async remake<T>(urn: string, make: () => Promise<T>): Promise<T> {
    this.active.add(urn);
    const made = await make().finally(() => this.active.delete(urn));
    this.missing.delete(urn);
    return made;
  }

  /** `size` is the number of members that the program declares. */
  join(job: Context, self: VmRef & { name: string }, maxUnavailable: number, size: number): Membership {
    this.active.add(self.uuid);
    return {
      awaitTurn: async () => {
        await (this.rollCall ??= this.awaitAnnouncements(job, size));
        await this.scan(job.vms, size);
        await this.takeTurn(job, self.uuid, maxUnavailable);
      },
      leave: (outcome) => {
        if (this.turns.delete(self.uuid) && outcome === "failed") this.failed ??= self.name;
        this.active.delete(self.uuid);
      },
    };
  }

  /** A site that doesn't answer holds up the engine's diffs, so that time doesn't count. */
  private awaitAnnouncements({ clock }: Context, size: number): Promise<unknown> {
    let since = clock.now();
    return waitUntil({ clock, what: "the group", timeout: Infinity, maxPause: 100 }, async () => {
      if (this.lookingFor.size > 0) since = clock.now();
      return this.announced.size >= size || clock.now() - since >= GRACE || new NotYet("");
    });
  }

  /** Finds the members that the engine won't reach before this one is done, or at all under `--target`. */
  private scan(vms: VmDriver, size: number): Promise<void> {
    // A VM that we may not read is none of ours, but one that doesn't answer may be a missing member that is down.
    const passOver = (error: unknown): undefined => {
      if (!wentUnanswered(error) || this.announced.size >= size) return undefined;
      throw this.heldBack(`a VM that may be a member can't be seen. ${error.message.replace(/\.$/, "")}`);
    };
    const find = async (): Promise<void> => {
      const seen = await pLimit(SCAN_CONCURRENCY).map(await vms.list(), (vm) => vm.look().catch(passOver));
      for (const vm of seen) {
        if (!vm || this.members.has(vm.uuid) || recordOn(vm)?.group !== this.id) continue;
        this.members.set(vm.uuid, { name: nameOf(vm), vms, vm, meantToRun: true });
      }
    };
    if (!this.scans.has(vms)) this.scans.set(vms, find());
    return this.scans.get(vms)!;
  }

  private async takeTurn(job: Context, uuid: string, maxUnavailable: number): Promise<void> {
    const { clock, reporter } = job;
    const what = `its turn in restart group ${JSON.stringify(this.name)}`;
    let lastActive = clock.now();
    await waitUntil(
      { clock, what, timeout: capped(job, 24 * HOUR), progress: reporter.progress, maxPause: 500 },
      async () => {
        if (await job.abandoned()) throw new Abandoned();
        const down = this.turns.size < maxUnavailable && !this.failed ? await this.downBesides(uuid) : [];
        if (this.failed) throw this.heldBack(`${JSON.stringify(this.failed)} failed to restart. Fix that first`);

        // Nothing is awaited from here on, so two members can't take one turn.
        const unavailable = [...new Set([...down, ...this.turns, ...this.missing.keys()])];
        if (unavailable.length < maxUnavailable) return this.turns.add(uuid);
        const names = unavailable.map((each) => JSON.stringify(this.nameOf(each))).join(", ");
        if (unavailable.some((each) => this.active.has(each) || this.lookingFor.has(each))) lastActive = clock.now();
        if (clock.now() - lastActive < GRACE) return new NotYet(`${names} is not back yet`);
        const why = unavailable.some((each) => this.missing.has(each))
          ? "is gone or out of reach, and counts as down. Bring it back"
          : "is down. Start it with `pulumi up --target URN` and its URN";
        throw this.heldBack(`${names} ${why}, or raise maxUnavailable`);
      },
    );
  }

  private nameOf(uuidOrUrn: string): string {
    return this.members.get(uuidOrUrn)?.name ?? this.missing.get(uuidOrUrn) ?? uuidOrUrn;
  }

  private async downBesides(uuid: string): Promise<string[]> {
    const others = [...this.members.values()].filter(({ vm, meantToRun }) => meantToRun && vm.uuid !== uuid);
    const looks = others.map(async ({ vms, vm }) => {
      const seen = await vms.observe(vm).catch(() => undefined);
      const record = seen && recordOn(seen);
      // One that waits for its turn has journalled nothing, and one that an earlier run left unready is down.
      return seen?.power === "running" && !record?.pendingUpdate?.awaitsReady ? [] : [vm.uuid];
    });
    return (await Promise.all(looks)).flat();
  }

  private heldBack(why: string): SteadyError {
    return new SteadyError(
      "refused",
      `Its restart is held back: in restart group ${JSON.stringify(this.name)}, ${why}.`,
    );
  }
}
