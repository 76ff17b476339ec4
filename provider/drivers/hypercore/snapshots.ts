import { SteadyError } from "../../errors";
import type { HypercoreApi } from "./api";
import type { Snapshot } from "./wire";

/** Snapshots are the only way to copy one disk, or to keep one that is deleted. Ours are found by their labels. */
export class Snapshots {
  constructor(private readonly api: HypercoreApi) {}

  async find(vmUuid: string, label: string): Promise<Snapshot | undefined> {
    return (await this.all()).find((snapshot) => snapshot.domainUUID === vmUuid && snapshot.label === label);
  }

  /** Takes one, unless the VM has one with this label. */
  async ensure(vmUuid: string, label: string): Promise<Snapshot> {
    const isDone = async (): Promise<boolean> => Boolean(await this.find(vmUuid, label));
    const body = { domainUUID: vmUuid, label, type: "USER", replication: false };
    await this.api.write({
      what: "take a snapshot",
      role: "Backup",
      method: "POST",
      path: "/VirDomainSnapshot",
      compose: async () => ((await isDone()) ? undefined : body),
      isDone,
    });
    const snapshot = await this.find(vmUuid, label);
    if (snapshot) return snapshot;
    throw new SteadyError("busy", `${this.api.label} doesn't list the snapshot "${label}" that it has just taken.`);
  }

  /** With no `vmUuid`, of whichever VM. */
  async delete(label: string, vmUuid?: string): Promise<void> {
    for (const snapshot of await this.all())
      if (snapshot.label === label && (!vmUuid || snapshot.domainUUID === vmUuid)) await this.remove(snapshot);
  }

  async remove({ uuid, label }: Snapshot): Promise<void> {
    await this.api.write({
      what: `delete the snapshot "${label}"`,
      role: "Backup",
      method: "DELETE",
      path: `/VirDomainSnapshot/${uuid}`,
      isDone: async () => !(await this.api.get("VirDomainSnapshot", uuid)),
    });
  }

  private all(): Promise<Snapshot[]> {
    return this.api.list("VirDomainSnapshot");
  }
}
