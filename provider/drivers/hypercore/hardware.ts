import { SteadyError } from "../../errors";
import { type Disk, diskAddress, type VmRef } from "../model";
import { dataDisks, diskAt, diskFields } from "./devices";
import { lacking, type Site } from "./site";
import type { BlockDevice, Domain, NetDevice } from "./wire";

type Device = BlockDevice | NetDevice;
type Finder = (domain: Domain) => Device | undefined;

/** What a new disk is filled from. */
export type Filling = { image: string } | { snapshot: string; disk: string };

const role = "VM Create/Edit";

function pathOf(device: object): string {
  return "macAddress" in device ? "/VirDomainNetDevice" : "/VirDomainBlockDevice";
}

/** The writes to one VM's devices. Each may be repeated. `noun` names the device in messages. */
export class Hardware {
  constructor(
    private readonly site: Site,
    private readonly vm: Pick<VmRef, "uuid">,
  ) {}

  /** Adds a device, unless `find` finds it. */
  async add(noun: string, fields: Partial<Device>, find: Finder, filling?: Filling): Promise<void> {
    const template = { virDomainUUID: this.vm.uuid, ...fields };
    // A copy with a new disk id may not boot.
    const copy = { options: { regenerateDiskID: false, readOnly: false }, template };
    const [path, body] = !filling
      ? [pathOf(fields), template]
      : "image" in filling
        ? [`/VirtualDisk/${filling.image}/attach`, copy]
        : [`/VirDomainBlockDevice/${filling.disk}/clone`, { ...copy, snapUUID: filling.snapshot }];
    const isDone = async (): Promise<boolean> => Boolean(find(await this.site.current(this.vm)));
    const compose = async (): Promise<object | undefined> => ((await isDone()) ? undefined : body);
    await this.site.api.write({ what: `add ${noun}`, role, method: "POST", path, compose, isDone });
  }

  /** The planner knows a new disk by its place, so one that the cluster puts elsewhere is taken away again. */
  async addDisk(disk: Disk, name: string | undefined, filling?: Filling): Promise<BlockDevice> {
    const noun = `the disk ${diskAddress(disk)}`;
    const fields = { ...diskFields(disk), capacity: disk.size, slot: disk.slot, name };
    const earlier = new Set((await this.site.current(this.vm)).blockDevs.map(({ uuid }) => uuid));
    const find = (domain: Domain): BlockDevice | undefined =>
      diskAt(domain, disk) ??
      domain.blockDevs.find(({ uuid, type }) => type === "IDE_DISK" && type === fields.type && !earlier.has(uuid));
    await this.add(noun, fields, find, filling);

    const made = find(await this.site.current(this.vm));
    if (made?.slot === disk.slot) return made;
    if (!made) throw new SteadyError("busy", `${this.site.api.label} doesn't list ${noun} that it has just added.`);
    await this.remove(noun, made);
    throw new SteadyError("refused", `${this.site.api.label} would not put ${noun} in that slot. Use bus: "virtio".`);
  }

  async edit<T extends Device>(noun: string, device: T, wanted: Partial<T>): Promise<void> {
    const body = lacking(device, wanted);
    if (!body) return;
    const isDone = async (): Promise<boolean> => {
      const current = (await this.reread(device)) as T | undefined;
      return current !== undefined && !lacking(current, body);
    };
    const path = `${pathOf(device)}/${device.uuid}`;
    await this.site.api.write({ what: `change ${noun}`, role, method: "PATCH", path, body, isDone });
  }

  async remove(noun: string, device: Device): Promise<void> {
    const isDone = async (): Promise<boolean> => !(await this.reread(device));
    const path = `${pathOf(device)}/${device.uuid}`;
    await this.site.api.write({ what: `delete ${noun}`, role, method: "DELETE", path, isDone });
  }

  /** With no boot order, a VM stops booting once it has a second virtio disk. */
  ensureBootOrder(): Promise<void> {
    return this.site.patch(this.vm, "set the boot order", (domain) =>
      domain.bootDevices.length > 0
        ? {}
        : {
            bootDevices: dataDisks(domain)
              .slice(0, 1)
              .map(({ uuid }) => uuid),
          },
    );
  }

  private async reread({ uuid }: Device): Promise<Device | undefined> {
    const { blockDevs, netDevs } = await this.site.current(this.vm);
    return [...blockDevs, ...netDevs].find((device) => device.uuid === uuid);
  }
}
