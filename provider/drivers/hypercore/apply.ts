import { SteadyError } from "../../errors";
import { type Change, type Disk, diskAddress, type NicChange, type Settings, type VmRef } from "../model";
import { bootDevicesFor, diskAt, diskFields, diskWithId, nicFields, nicWithMac } from "./devices";
import { Disks } from "./disks";
import { Hardware } from "./hardware";
import { machineTypeFor, stateDevices } from "./machine-types";
import { fieldsFor, notesOf } from "./notes";
import type { Names } from "./observe";
import { settingsIn } from "./rules";
import { lacking, type Site } from "./site";
import type { BlockDevice, Domain, DomainFields } from "./wire";

const MACHINE = ["firmware", "tpm", "hypercore.machineType"];

/** Devices first, each by itself, and then all the settings in one write. */
export async function apply(site: Site, vm: VmRef, changes: Change[]): Promise<void> {
  for (const change of changes) await changeDevice(site, vm, change);

  const settings = settingsIn(changes);
  const keys = Object.keys(settings);
  if (keys.length === 0) return;
  const machineType = MACHINE.some((key) => key in settings) ? await equipFirmware(site, vm, settings) : undefined;
  const names = await site.names();
  await site.patch(vm, `change ${keys.join(", ")}`, (domain) => ({
    ...domainFields(settings, domain, names),
    machineType,
  }));
}

async function changeDevice(site: Site, vm: VmRef, change: Change): Promise<void> {
  const disks = new Disks(site, vm);
  switch (change.kind) {
    case "nic":
      return changeNic(site, vm, change);
    case "disk": {
      const { from, to } = change;
      if (!from || !to) return to ? disks.add(to, change.source) : disks.setAside(from as Disk);
      return editDisk(site, vm, from, () => lacking(diskFields(from), diskFields(to)) ?? {});
    }
    case "grow":
      return editDisk(site, vm, change.disk, ({ capacity }) => ({ capacity: Math.max(capacity, change.to) }));
    case "reimage":
      return disks.reimage(change);
    case "restore":
      return disks.restore(change.swap);
    case "reseed":
      throw new SteadyError("refused", "HyperCore applies cloud-init data only when it makes a VM.");
    case "setting":
  }
}

async function editDisk(
  site: Site,
  vm: VmRef,
  disk: Disk,
  wanted: (device: BlockDevice) => Partial<BlockDevice>,
): Promise<void> {
  const domain = await site.current(vm);
  const device = disk.id ? diskWithId(domain, disk.id) : diskAt(domain, disk);
  if (device) await new Hardware(site, vm).edit(`the disk ${diskAddress(disk)}`, device, wanted(device));
}

async function changeNic(site: Site, vm: VmRef, { key, from, to }: NicChange): Promise<void> {
  const slot = Number(key);
  const hardware = new Hardware(site, vm);
  const noun = `NIC ${slot}`;
  if (to && !from) return hardware.add(noun, nicFields(to.mac, to.settings), (domain) => nicWithMac(domain, to.mac));
  const device = from && nicWithMac(await site.current(vm), from.mac);
  if (!device) return;
  if (!to) return hardware.remove(noun, device);
  await hardware.edit(noun, device, lacking(nicFields(from.mac, from.settings), nicFields(to.mac, to.settings)) ?? {});
}

/** Adds the devices that the new machine type needs, and returns it. None is ever removed: a TPM's state holds keys. */
async function equipFirmware(site: Site, vm: VmRef, settings: Settings): Promise<string> {
  const machineType = machineTypeFor(settings, (await site.current(vm)).machineType);
  for (const device of stateDevices(machineType)) {
    const find = ({ blockDevs }: Domain): BlockDevice | undefined => blockDevs.find(({ type }) => type === device.type);
    await new Hardware(site, vm).add(`the ${device.type} device`, device, find);
  }
  return machineType;
}

function domainFields(settings: Settings, domain: Domain, names: Names): Partial<DomainFields> {
  const { name, memory, tags, bootOrder } = settings as { name?: string; memory?: number } & Record<string, string[]>;
  const noted = Object.entries(settings).filter(([key]) => ["description", "cores", "template"].includes(key));
  const schedule = settings["hypercore.snapshotSchedule"] as string | undefined;
  return {
    name,
    mem: memory,
    tags: tags?.join(","),
    bootDevices: bootOrder && bootDevicesFor(domain, bootOrder),
    ...(noted.length > 0 && fieldsFor({ ...notesOf(domain), ...Object.fromEntries(noted) })),
    operatingSystem: settings["hypercore.operatingSystem"] as string | undefined,
    snapshotScheduleUUID: names.schedules.find((each) => each.name === schedule)?.uuid ?? schedule,
    affinityStrategy: affinityFor(settings, domain, names),
  };
}

/** The three fields are sent together, since nothing says what a cluster makes of one that is left out. */
function affinityFor(settings: Settings, domain: Domain, { nodes }: Names): DomainFields["affinityStrategy"] {
  if (!Object.keys(settings).some((key) => key.startsWith("hypercore.affinity."))) return undefined;
  const { strictAffinity = false, preferredNodeUUID = "", backupNodeUUID = "" } = domain.affinityStrategy ?? {};
  const node = (key: string): string | undefined => {
    const address = settings[`hypercore.affinity.${key}`] as string | undefined;
    return nodes.find(({ lanIP }) => lanIP === address)?.uuid ?? address;
  };
  return {
    strictAffinity: Boolean(settings["hypercore.affinity.strict"] ?? strictAffinity),
    preferredNodeUUID: node("preferredNode") ?? preferredNodeUUID,
    backupNodeUUID: node("backupNode") ?? backupNodeUUID,
  };
}
