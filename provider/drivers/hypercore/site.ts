import { isDeepStrictEqual } from "node:util";
import { SteadyError } from "../../errors";
import { MINUTE } from "../../time";
import type { Search } from "../contract";
import type { VmRef } from "../model";
import type { HypercoreApi } from "./api";
import { toVm, type Vm } from "./observe";
import type { Names } from "./settings";
import type { Cluster, Collection, Domain, DomainFields, Item } from "./wire";

const RUNNING_TASKS_TIMEOUT = 60 * MINUTE;

/** The fields of `wanted` that `current` doesn't have yet, or `undefined` if there are none. */
export function lacking<T extends object>(current: T, wanted: Partial<T>): Partial<T> | undefined {
  const differing = Object.entries(wanted).filter(
    ([key, value]) => value !== undefined && !isDeepStrictEqual(current[key as keyof T], value),
  );
  return differing.length > 0 ? (Object.fromEntries(differing) as Partial<T>) : undefined;
}

/** One cluster's VMs, and the facts about it that hold for a run. */
export class Site {
  private readonly facts = new Map<string, Promise<unknown[]>>();

  constructor(readonly api: HypercoreApi) {}

  async cluster(): Promise<Cluster> {
    const [cluster] = await this.once("Cluster");
    if (cluster?.uuid) return cluster;
    throw new SteadyError("refused", `${this.api.label} names no cluster. Check that the node has joined one.`);
  }

  async isAtLeast(version: string): Promise<boolean> {
    return (await this.cluster()).icosVersion.localeCompare(version, "en", { numeric: true }) >= 0;
  }

  async names(): Promise<Names> {
    const [nodes, schedules] = await Promise.all([this.once("Node"), this.once("VirDomainSnapshotSchedule")]);
    return { nodes, schedules };
  }

  async describe(domain: Domain): Promise<Vm> {
    return toVm(domain, await this.names());
  }

  get(uuid: string): Promise<Domain | undefined> {
    return this.api.get("VirDomain", uuid);
  }

  /** A fresh look at a VM that has to be there. */
  async current({ uuid }: Pick<VmRef, "uuid">): Promise<Domain> {
    const domain = await this.get(uuid);
    if (domain) return domain;
    throw new SteadyError("refused", `The VM ${uuid} is no longer on ${this.api.label}.`);
  }

  all(): Promise<Domain[]> {
    return this.api.list("VirDomain");
  }

  /**
   * By name or UUID. A replica bears the name of another cluster's VM, so only its UUID finds it.
   * With `afterCreations`, running tasks end first: until then, a VM that one of them makes may be unlisted or have no devices.
   */
  async find(nameOrId: string, { afterCreations, trustListing }: Search = {}): Promise<Domain[]> {
    const matches = ({ uuid, name, sourceVirDomainUUID }: Domain): boolean =>
      uuid === nameOrId.toLowerCase() || (name === nameOrId && !sourceVirDomainUUID);
    const afresh = async (): Promise<Domain[]> => (await this.all()).filter(matches);
    if (afterCreations)
      return this.api.tasks
        .waitForRunning({ timeout: RUNNING_TASKS_TIMEOUT, progress: afterCreations.progress })
        .then(afresh);

    // The list has every VM in full, so it is too slow to fetch again for each VM.
    const listed = (await this.api.recent("VirDomain")).filter(matches);
    const seen = await Promise.all(listed.map(({ uuid }) => this.get(uuid)));
    const found = seen.filter((domain) => domain !== undefined).filter(matches);
    return found.length > 0 || trustListing ? found : afresh();
  }

  /** Writes those of the fields that differ. They are worked out from the VM as it is when the write's turn comes. */
  async patch(vm: Pick<VmRef, "uuid">, what: string, wanted: (domain: Domain) => Partial<DomainFields>): Promise<void> {
    const compose = async (): Promise<Partial<DomainFields> | undefined> => {
      const domain = await this.current(vm);
      return lacking(domain, wanted(domain));
    };
    const isDone = async (): Promise<boolean> => !(await compose());
    await this.api.write({
      what,
      role: "VM Create/Edit",
      method: "PATCH",
      path: `/VirDomain/${vm.uuid}`,
      compose,
      isDone,
    });
  }

  /** The VM has to be off. Its disks and snapshots go with it. */
  async delete({ uuid }: Pick<VmRef, "uuid">): Promise<void> {
    const isDone = async (): Promise<boolean> => !(await this.get(uuid));
    await this.api.write({
      what: "delete the VM",
      role: "VM Delete",
      method: "DELETE",
      path: `/VirDomain/${uuid}`,
      isDone,
    });
  }

  private once<C extends Collection>(collection: C): Promise<Item<C>[]> {
    let items = this.facts.get(collection);
    if (!items) {
      this.facts.set(collection, (items = this.api.list(collection)));
      items.catch(() => this.facts.delete(collection));
    }
    return items as Promise<Item<C>[]>;
  }
}
