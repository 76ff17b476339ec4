import { SteadyError } from "../../errors";
import { type Change, type Disk, diskAddress, type NicChange, type Settings, type VmRef } from "../model";
import { settingsIn } from "../setting-table";
import { changeCdrom, withNewCdsInOrder } from "./cdroms";
import { diskAt, diskFields, diskWithId, macOf, nicFields, nicWithMac } from "./devices";
import { Disks } from "./disks";
import { Hardware } from "./hardware";
import { machineTypeFor, stateDevices } from "./machine-types";
import { writeSettings } from "./settings";
import { lacking, type Site } from "./site";
import type { BlockDevice, Domain } from "./wire";

const MACHINE = ["firmware", "tpm", "hypercore.machineType"];

/** Devices first, each by itself, and then all the settings in one write. */
export async function apply(site: Site, vm: VmRef, changes: Change[]): Promise<void> {
  for (const change of withNewCdsInOrder(changes)) await changeDevice(site, vm, change);

  const settings = settingsIn(changes);
  const keys = Object.keys(settings);
  if (keys.length === 0) return;
  if (MACHINE.some((key) => key in settings)) await equipFirmware(site, vm, settings);
  const names = await site.names();
  await site.patch(vm, `change ${keys.join(", ")}`, (domain) => writeSettings(settings, domain, names));
}

async function changeDevice(site: Site, vm: VmRef, change: Change): Promise<void> {
  const disks = new Disks(site, vm);
  switch (change.kind) {
    case "nic":
      return changeNic(site, vm, change);
    case "disk": {
      const { from, to } = change;
      if (!from) return to && disks.add(change.key, to, change.source);
      if (!to) return disks.setAside(from);
      return editDisk(site, vm, from, () => lacking(diskFields(from), diskFields(to)) ?? {});
    }
    case "cdrom":
    case "pci":
    case "usb":
      return changeCdrom(site, vm, change);
    case "grow":
      return editDisk(site, vm, change.disk, ({ capacity }) => ({ capacity: Math.max(capacity, change.to) }));
    case "reimage":
      return disks.reimage(change);
    case "restore":
      return disks.restore(change);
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
  if (to && !from) return hardware.add(noun, nicFields(to.mac, to.settings), (made) => nicWithMac(made, to.mac));
  const domain = await site.current(vm);
  // Halfway through a swap of MACs, two NICs have this one. The NIC that is still in its place is meant.
  const inPlace = from && domain.netDevs.find((each, index) => index === from.slot && macOf(each) === from.mac);
  const device = from && (inPlace ?? nicWithMac(domain, from.mac));
  if (!device) return;
  if (!to) return hardware.remove(noun, device);
  await hardware.edit(noun, device, lacking(nicFields(from.mac, from.settings), nicFields(to.mac, to.settings)) ?? {});
}

/** Adds the devices that the new machine type needs. None is ever removed: a TPM's state holds keys. */
async function equipFirmware(site: Site, vm: VmRef, settings: Settings): Promise<void> {
  const machineType = machineTypeFor(settings, (await site.current(vm)).machineType);
  for (const device of stateDevices(machineType)) {
    const find = ({ blockDevs }: Domain): BlockDevice | undefined => blockDevs.find(({ type }) => type === device.type);
    await new Hardware(site, vm).add(`the ${device.type} device`, device, find);
  }
}
