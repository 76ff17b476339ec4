import { RestartGroup } from "../apply/restart-group";
import type { Driver } from "../drivers/contract";
import type { Environment, Platform } from "../drivers/platform";
import type { Digest } from "../images";
import { groupIdOf } from "../plan/resources/declaration";
import { randomId } from "../record/digest";
import type { Content } from "../record/record";
import { type Schemas, schemasFor } from "../schema";
import type { HypervisorSpec } from "../schema/hypervisor";
import type { Clock } from "../time";
import type { Engine } from "./engine";
import { Hypervisor } from "./hypervisor";

export interface SessionOptions {
  engine: Engine;
  clock: Clock;
  env: Environment;
  platforms: readonly Platform[];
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
  private readonly hypervisors = new Map<string, Promise<Hypervisor>>();
  private readonly groups = new Map<string, RestartGroup>();

  constructor(private readonly options: SessionOptions) {
    this.engine = options.engine;
    this.clock = options.clock;
    this.env = options.env;
    this.platforms = options.platforms;
    this.schemas = schemasFor(options.platforms);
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

  async close(): Promise<void> {
    await Promise.allSettled([...this.hypervisors.values()].map(async (each) => (await each).driver.close()));
  }
}
