import type { Cluster, ClusterNode } from "./cluster";
import { drivesIn, isHostPath } from "./devices";
import { fail } from "./errors";
import type { HostPciDevice, HostUsbDevice } from "./options";
import { FLAG, integer, oneOf, parseProperties, required, TEXT, type Schema, type Values } from "./schema";
import { COMMENT, CONFIG_ID } from "./sections";
import type { Vm } from "./vm";

// A node's own devices, the cluster's names for them, and what keeps a VM from getting one.

export type DeviceKind = "pci" | "usb";

export interface Mapping {
  /** A property string for each node and device. */
  map: string[];
  settings: Values;
}

const ADDRESS = String.raw`[a-f\d]{2}:[a-f\d]{2}(\.[a-f\d])?`;
const addresses = (one: string): RegExp => new RegExp(`^${one}(;${one})*$`);
const HEX_ID = { pattern: /^0x[\da-fA-F]{4}$/ };
const DEVICE_ID = { pattern: /^[\da-f]{4}:[\da-f]{4}$/i };

export const HOST_PCI: Schema = {
  host: { unnamed: true, pattern: addresses(String.raw`([a-f\d]{4,}:)?${ADDRESS}`) },
  mapping: CONFIG_ID,
  driver: { ...oneOf("vfio keep"), since9: true },
  "legacy-igd": FLAG,
  mdev: { pattern: /^[^/.:]+$/ },
  pcie: FLAG,
  rombar: FLAG,
  romfile: TEXT,
  "x-vga": FLAG,
  "device-id": HEX_ID,
  "vendor-id": HEX_ID,
  "sub-device-id": HEX_ID,
  "sub-vendor-id": HEX_ID,
};

export const HOST_USB: Schema = {
  host: { unnamed: true, pattern: /^((0x)?[\da-f]{4}:(0x)?[\da-f]{4}|\d+-\d+(\.\d+)*|spice)$/i },
  mapping: CONFIG_ID,
  usb3: FLAG,
};

const MAPPED: Schema = { node: required(), id: required(DEVICE_ID), description: COMMENT };
export const MAP_ENTRY: Record<DeviceKind, Schema> = {
  pci: {
    ...MAPPED,
    path: required({ pattern: addresses(String.raw`[a-f\d]{4,}:${ADDRESS}`) }),
    iommugroup: integer(),
    "subsystem-id": DEVICE_ID,
  },
  usb: { ...MAPPED, path: { pattern: /^\d+-\d+(\.\d+)*$/ } },
};

export function deviceKindOf(key: string): DeviceKind | undefined {
  return /^hostpci\d+$/.test(key) ? "pci" : /^usb\d+$/.test(key) ? "usb" : undefined;
}

export const parseHostDevice = (kind: DeviceKind, text: string | undefined): Values =>
  parseProperties(text, kind === "pci" ? HOST_PCI : HOST_USB);

const withDomain = (address: string): string => (address.split(":").length > 2 ? address : `0000:${address}`);

/** An address with no function stands for all of them. */
const pciAt = ({ pci }: ClusterNode, address: string): HostPciDevice[] =>
  pci.filter((device) => device.address.startsWith(withDomain(address)));

export function entriesOn(kind: DeviceKind, mapping: Mapping | undefined, node: string): Values[] {
  return (mapping?.map ?? []).map((text) => parseProperties(text, MAP_ENTRY[kind])).filter((it) => it.node === node);
}

/** How one entry of a mapping differs from the node's hardware, if it does. */
export function mismatch(kind: DeviceKind, name: string, entry: Values, node: ClusterNode): string | undefined {
  if (kind === "usb") {
    const device = node.usb.find(({ id, port }) => (entry.path ? port === entry.path : id === entry.id));
    if (!device) return `usb device '${entry.path ?? entry.id}' not found\n`;
    return device.id === entry.id ? undefined : `'id' does not match for '${name}' (${device.id} != ${entry.id})\n`;
  }
  for (const [index, path] of (entry.path ?? "").split(";").entries()) {
    const address = path.includes(".") ? path : `${path}.0`;
    const [device] = pciAt(node, address);
    if (!device) return `pci device '${address}' not found\n`;
    const real = { id: device.id, ...(index === 0 && { iommugroup: device.iommuGroup?.toString() }) };
    for (const [key, value] of Object.entries(real)) {
      if (value === entry[key]) continue;
      if (entry[key] === undefined) return `missing expected property '${key}' for device '${address}'\n`;
      if (value === undefined) return `unexpected property '${key}' configured for device '${address}'\n`;
      return `'${key}' does not match for '${name}' (${value} != ${entry[key]})\n`;
    }
  }
  return undefined;
}

function mappedEntries(cluster: Cluster, node: ClusterNode, kind: DeviceKind, name: string): Values[] {
  const entries = entriesOn(kind, cluster.mappings[kind].get(name), node.name);
  if (entries.length === 0) fail(`${kind.toUpperCase()} device mapping not found for '${name}'`);
  if (kind === "usb" && entries.length > 1) fail("More than one USB mapping per host not supported");
  const problem = entries.map((entry) => mismatch(kind, name, entry, node)).find(Boolean);
  const what = kind === "pci" ? "PCI device mapping" : "USB Mapping";
  return problem ? fail(`${what} invalid (hardware probably changed): ${problem}`) : entries;
}

/** A device that is named by its id or its port may be absent: QEMU waits for it. */
export function checkUsb(cluster: Cluster, node: ClusterNode, text: string | undefined): void {
  const { mapping } = parseHostDevice("usb", text);
  if (mapping) mappedEntries(cluster, node, "usb", mapping);
}

/** The sets of addresses that would each satisfy one `hostpciN`. */
function pciChoices(cluster: Cluster, node: ClusterNode, config: Values, key: string): string[][] {
  const { host, mapping, pcie } = parseHostDevice("pci", config[key]);
  if (host && mapping) fail("Cannot set both 'host' and 'mapping'.");
  const paths = mapping
    ? mappedEntries(cluster, node, "pci", mapping).map(({ path = "" }) => path)
    : [host ?? fail("Either 'host' or 'mapping' must be set.")];
  const functionsAt = (address: string): string[] => {
    const found = pciAt(node, address).map((device) => device.address);
    return found.length > 0 ? found : fail(`no PCI device found for '${address}'`);
  };
  const choices = paths.map((path) => path.split(";").flatMap(functionsAt));
  if (pcie === "1" && !config.machine?.includes("q35")) fail("q35 machine model is not enabled");
  return choices;
}

/** Gives the PCI addresses that the VM would take on that node. Only one running VM can have each. */
export function claimHostDevices(cluster: Cluster, vm: Vm, node: ClusterNode): string[] {
  const claimed: string[] = [];
  const others = [...cluster.vms.values()].filter((other) => other !== vm && other.node === node.name);
  const holderOf = (address: string): Vm | undefined => others.find(({ process }) => process?.pci.includes(address));
  for (const key of Object.keys(vm.config).sort()) {
    if (deviceKindOf(key) === "usb") checkUsb(cluster, node, vm.config[key]);
    if (deviceKindOf(key) !== "pci") continue;
    const choices = pciChoices(cluster, node, vm.config, key);
    const free = choices.find((choice) => choice.every((address) => !claimed.includes(address) && !holderOf(address)));
    claimed.push(...(free ?? refuseTaken(key, choices, holderOf)));
  }
  return claimed;
}

function refuseTaken(key: string, choices: string[][], holderOf: (address: string) => Vm | undefined): never {
  if (choices.length > 1) fail(`could not find a free device for '${key}'`);
  const taken = choices.flat().find(holderOf);
  const message = taken
    ? `PCI device '${taken}' already in use by VMID '${holderOf(taken)?.vmid}'`
    : `device '${choices.flat()[0]}' assigned more than once`;
  return fail(message);
}

/** The VM's drives that are block devices which the node lacks. */
export function missingDisks({ disks }: ClusterNode, config: Values): string[] {
  const paths = drivesIn(config).map(([, { file }]) => file);
  return paths.filter((path) => isHostPath(path) && !disks.some((disk) => disk.path === path));
}

/** Gives the node each block device, and each PCI device by address, that a config names. */
export function installDevicesOf(node: ClusterNode, config: Values): void {
  node.disks.push(...missingDisks(node, config).map((path) => ({ path })));
  for (const key of Object.keys(config).filter((each) => deviceKindOf(each) === "pci")) {
    for (const address of parseHostDevice("pci", config[key]).host?.split(";") ?? []) {
      const full = withDomain(address.includes(".") ? address : `${address}.0`);
      if (pciAt(node, address).length === 0) node.pci.push({ address: full, id: "f0f0:0001" });
    }
  }
}

/** An entry as the web UI writes it, for the device at an address or port, or the USB device with an id. */
export function mapEntryFor(kind: DeviceKind, node: ClusterNode, where: string): string {
  const devices: Partial<HostPciDevice & HostUsbDevice>[] =
    kind === "pci" ? pciAt(node, where) : node.usb.filter(({ id, port }) => id === where || port === where);
  const [device] = devices;
  if (!device) throw new Error(`Node ${node.name} has no ${kind.toUpperCase()} device "${where}".`);
  const path = kind === "pci" ? withDomain(where) : where === device.id ? undefined : where;
  const entry = { id: device.id, iommugroup: device.iommuGroup, node: node.name, path };
  return Object.entries(entry)
    .flatMap(([key, value]) => (value === undefined ? [] : `${key}=${value}`))
    .join(",");
}
