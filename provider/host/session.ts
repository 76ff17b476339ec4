import { openDriver } from "../drivers";
import { RestartGroup } from "../reconcile/group";
import { digest, randomId } from "../reconcile/record";
import { type Connection, connectionFor, type Environment } from "../spec/connection";
import type { HypervisorSpec } from "../spec/hypervisor";
import type { Driver } from "../drivers/contract";
import type { Clock } from "../time";
import type { Engine } from "./engine";
import { Hypervisor } from "./hypervisor";

/** What all the resources of one Pulumi command share. They are served by one process. */
export class Session {
  readonly run: string = randomId();
  /** The number of calls from the engine that are under way. */
  busy = 0;
  private readonly hypervisors = new Map<string, Promise<Hypervisor>>();
  private readonly groups = new Map<string, RestartGroup>();

  constructor(
    readonly engine: Engine,
    readonly clock: Clock,
    readonly env: Environment,
    private readonly open: (connection: Connection, context: { clock: Clock }) => Promise<Driver> = openDriver,
  ) {}

  hypervisor(spec: HypervisorSpec): Promise<Hypervisor> {
    const connection = connectionFor(spec, this.env);
    const key = JSON.stringify({ ...connection, onUnreachable: undefined });
    const { clock } = this;
    if (!this.hypervisors.has(key)) {
      this.hypervisors.set(
        key,
        this.open(connection, { clock }).then((driver) => new Hypervisor(driver, clock)),
      );
    }
    return this.hypervisors.get(key)!;
  }

  /** A group's name counts within its stack. */
  group(name: string, urn: string): RestartGroup {
    const id = digest([...urn.split("::").slice(0, 2), name].join("::"));
    if (!this.groups.has(id)) this.groups.set(id, new RestartGroup(name, id));
    return this.groups.get(id)!;
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.hypervisors.values()].map(async (each) => (await each).driver.close()));
  }
}
