import pLimit from "p-limit";
import type { Guard } from "../apply/job";
import { RestartGroup } from "../apply/restart-group";
import type { Driver } from "../drivers/contract";
import type { VmRef } from "../drivers/model";
import type { Environment, Platform } from "../drivers/platform";
import { messageOf } from "../errors";
import type { Digest } from "../images";
import type { Placement } from "../plan/placement";
import { groupIdOf } from "../plan/resources/declaration";
import { randomId } from "../record/digest";
import type { Content } from "../record/record";
import { type Schemas, schemasFor } from "../schema";
import type { Hidden } from "../schema/hidden";
import type { HypervisorSpec } from "../schema/hypervisor";
import type { Clock } from "../time";
import type { Engine, KilledCreate } from "./engine";
import type { Guardian } from "./guardian";
import { type Fleet, Hypervisor } from "./hypervisor";
import type { BaseSpec, Call } from "./kind";

export interface SessionOptions {
  engine: Engine;
  clock: Clock;
  env: Environment;
  platforms: readonly Platform[];
  guardian?: Guardian;
  /** Lets a test watch or disturb each driver. */
  wrap?: (driver: Driver) => Driver;
}

/** What all the resources of one Pulumi command share. They are served by one process. */
export class Session {
  readonly engine: Engine;
  readonly clock: Clock;
  readonly env: Environment;
  readonly platforms: readonly Platform[];
  readonly schemas: Schemas;
  readonly run: string = randomId();
  /** The number of calls from the engine that are under way. */
  busy = 0;
  /** By URN: the images that this run is going to make. */
  readonly foreseenImages = new Map<string, { name: string; content: Content }>();
  /** By source key: what state says that each image holds. A record of release 0.1.0 says less. */
  readonly knownImages = new Map<string, Content>();
  /** By sums file and image: the checksums that this run has looked up. */
  readonly checksums = new Map<string, Digest>();
  /** By UUID: when this run last started each VM. */
  readonly starts = new Map<string, number>();
  /** The UUIDs of the VMs that this run has made. */
  readonly made = new Set<string>();
  /** By the URN in its state: the URN that a resource has now. */
  readonly renamed = new Map<string, string>();
  /** By URN: when each `PowerState` had all that it waits for, its VM aside. */
  readonly readySince = new Map<string, number>();
  /** By URN: when all the arguments of each `PowerState` were known. */
  readonly knownSince = new Map<string, number>();
  /** By URN: the nodes that this run has chosen from a list. */
  readonly placements = new Map<string, Placement>();
  readonly placing = pLimit(1);
  /** Those that this run's own creates are going to use. */
  readonly claims = new Set<string>();
  cancelled = false;
  /** The resources that owe a VM power. */
  private readonly debtors = new Set<Call<BaseSpec>>();
  private killed?: Promise<KilledCreate[]>;
  private vmIds?: Promise<string[]>;
  private readonly hypervisors = new Map<string, Promise<Hypervisor>>();
  private readonly groups = new Map<string, RestartGroup>();

  constructor(private readonly options: SessionOptions) {
    this.engine = options.engine;
    this.clock = options.clock;
    this.env = options.env;
    this.platforms = options.platforms;
    this.schemas = schemasFor(options.platforms);
  }

  /** The file with the report that this run is held to, if it is held to one. */
  get approvedReport(): string | undefined {
    return this.env.STEADYVM_APPROVED?.trim();
  }

  /** The schema has made sure that there is one. */
  platformOf(spec: HypervisorSpec): Platform {
    return this.platforms.find(({ name }) => name === spec.platform)!;
  }

  hypervisor(spec: HypervisorSpec): Promise<Hypervisor> {
    const key = JSON.stringify({ ...spec, onUnreachable: undefined });
    const hypervisor = this.hypervisors.get(key) ?? this.open(spec);
    this.hypervisors.set(key, hypervisor);
    return hypervisor;
  }

  private async open(spec: HypervisorSpec): Promise<Hypervisor> {
    const { clock, env, wrap } = this.options;
    const driver = await this.platformOf(spec).open(spec, { clock, env });
    return new Hypervisor(wrap?.(driver) ?? driver, clock);
  }

  group(name: string, urn: string): RestartGroup {
    const id = groupIdOf(name, urn);
    if (!this.groups.has(id)) this.groups.set(id, new RestartGroup(name, id));
    return this.groups.get(id)!;
  }

  async isAbandoned(): Promise<boolean> {
    return this.cancelled || !(await this.engine.isAlive());
  }

  get owesPower(): boolean {
    return this.debtors.size > 0;
  }

  /** From here on, no work begins that a VM's power doesn't depend on. */
  cancel(): void {
    this.cancelled = true;
    for (const { reporter } of this.debtors)
      reporter.warn("cancelled during a restart. Waiting until the VM is running again; nothing else is begun.");
  }

  guardFor(call: Call<BaseSpec>, { uuid }: VmRef): Guard {
    const { guardian } = this.options;
    const { spec, name, hidden, reporter } = call;
    return {
      owe: async (debt) => {
        this.debtors.add(call);
        await guardian?.watch(uuid, { spec, name, secrets: hidden.secrets, debt }).catch((error: unknown) => {
          reporter.warn(`if this run is killed now, the VM stays off until the next one: ${messageOf(error)}`);
        });
      },
      release: () => {
        guardian?.release(uuid);
        this.debtors.delete(call);
      },
    };
  }

  /** What earlier runs of this stack began to make, and never stored. */
  async killedCreates({ stack }: Hidden): Promise<KilledCreate[]> {
    const all = stack ? await (this.killed ??= this.engine.killedCreates(stack)) : [];
    return all.filter(({ claim }) => !this.claims.has(claim));
  }

  fleetOf({ fleetSize, stack }: Hidden): Fleet {
    return { size: fleetSize, vmIds: async () => (stack ? (this.vmIds ??= this.engine.vmIds(stack)) : []) };
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.hypervisors.values()].map(async (each) => (await each).driver.close()));
  }
}
