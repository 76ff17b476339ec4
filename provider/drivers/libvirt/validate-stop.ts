import type { Stop } from "../contract";
import { type Change, isAttachmentChange, isSwap, pathOf } from "../model";
import { findAttachmentElement } from "./attachments";
import { diskElements, findNicElement, sourceOf } from "./devices";
import type { Host } from "./host";
import type { Domain } from "./observe";
import { removeRawDevices } from "./raw-devices";
import { XmlFlag } from "./rpc/domains";
import { ignoringRefusal, isMissingFile } from "./rpc/errors";
import { topOf } from "./snapshots";
import { pathOfVolume, type Pool, volumeAt } from "./storage";
import { pathsOf } from "./usage";
import { whyNoNetwork, whyTransient } from "./validate";
import { isMandatory, missingHostDevice } from "./validate-devices";
import { all, type Element, first, parseXml, read, remove } from "./xml";

// A running VM holds its files and devices open, so it lives on without much that its next start would need.

export async function validateStop(host: Host, vm: Domain, { restarts, changes }: Stop): Promise<string | undefined> {
  const transient = await whyTransient(host, vm);
  if (transient) return `${transient}.`;

  const pools = await host.storage.pools(true);
  const domain = await withoutLeaving(host, vm, changes, pools);
  if (!restarts) return dataOnlyInOpenFile(host, vm, domain, pools);

  if (changes.some((change) => pathOf(change) === "libvirt.machine"))
    first(domain, "os/type")?.removeAttribute("machine");
  const what = await missingForStart(host, vm, domain, pools);
  return what && `It could not start again, so it is not stopped: ${what}.`;
}

/** Of all that a definition needs, one thing that is proven gone, with the remedy. */
export async function missingForStart(
  host: Host,
  vm: Domain,
  domain: Element,
  pools: Pool[],
): Promise<string | undefined> {
  const missing = await Promise.all([
    missingFile(host, vm, domain, pools),
    missingNetwork(host, domain),
    missingMachine(host, domain),
    missingHostDevice(host, domain),
  ]);
  return missing.find(Boolean);
}

/** The stored definition, without the devices that the changes remove or replace. */
async function withoutLeaving(host: Host, vm: Domain, changes: Change[], pools: Pool[]): Promise<Element> {
  const domain = parseXml(await host.domains.xml(vm.uuid, XmlFlag.inactive));
  const removeDrive = (volume: string | undefined): void => {
    const path = volume && pathOfVolume(topOf(vm.covered, volume), pools);
    remove(
      ...all(domain, "devices/disk").filter((drive) => pathOfVolume(sourceOf(drive, pools) ?? "", pools) === path),
    );
  };
  for (const change of changes) {
    if (isSwap(change)) removeDrive(change.swap.part === "seed" ? vm.stored.seed : vm.stored.disks[0]?.volume);
    else if (change.kind === "disk" && !change.to) removeDrive(change.from?.volume);
    else if (isAttachmentChange(change)) remove(findAttachmentElement(domain, change.from));
    else if (change.kind === "nic" && change.from) remove(findNicElement(domain, change.from.mac));
    else if (change.kind === "setting" && change.key === "libvirt.devices")
      removeRawDevices(domain, { except: change.to as string[] | undefined });
  }
  return domain;
}

/** A disk whose file was deleted lives on for as long as QEMU has it open. */
async function dataOnlyInOpenFile(host: Host, vm: Domain, domain: Element, pools: Pool[]): Promise<string | undefined> {
  const open = (vm.running?.disks ?? []).map(({ volume }) => topOf(vm.covered, volume));
  for (const drive of diskElements(domain)) {
    const volume = sourceOf(drive, pools) ?? "";
    if (!open.includes(volume) || (await host.storage.probe(volume)) !== "missing") continue;
    const cause = `${pathOfVolume(volume, pools)} is missing, so a stop would lose what drive ${nameOf(drive)} holds`;
    return `It is not stopped: ${cause}. Put the file back, or save the data and stop the VM by hand.`;
  }
  return undefined;
}

export async function missingFile(host: Host, vm: Domain, domain: Element, pools: Pool[]): Promise<string | undefined> {
  for (const drive of all(domain, "devices/disk").filter(isMandatory)) {
    const pool = pools.find(({ name }) => name === read(drive, "source@pool"));
    if (pool && !pool.active)
      return `pool "${pool.name}" is not active. To start it, ${host.advice.start({ kind: "pool", name: pool.name })}`;
    const gone = await firstMissing(host, vm, drive, pools);
    if (gone) return `${gone}, which drive ${nameOf(drive)} needs, is missing. Put it back, or take it off the VM`;
  }
  return undefined;
}

/** Of the drive's file and the files under it, one that is proven gone. */
async function firstMissing(host: Host, vm: Domain, drive: Element, pools: Pool[]): Promise<string | undefined> {
  const file = read(drive, "source@file") ?? read(drive, "source@dev");
  // A domain can read only its raw files, but those in any folder.
  if (file && read(drive, "driver@type") === "raw") {
    const isGone = await host.domains.peek(vm.uuid, file, { offset: 0, length: 1 }).then(() => false, isMissingFile);
    if (isGone) return file;
  }
  // The loop also visits what is added to the set on the way.
  const layers = new Set(pathsOf(drive, pools).map((path) => volumeAt(path, pools)));
  for (const id of layers) {
    const volume = await host.storage.probe(id);
    if (volume === "missing") return pathOfVolume(id, pools);
    if (volume?.backing) layers.add(volumeAt(volume.backing.path, pools));
  }
  return undefined;
}

async function missingNetwork(host: Host, domain: Element): Promise<string | undefined> {
  const nics = all(domain, "devices/interface");
  if (nics.length === 0) return undefined;
  const needed = nics.flatMap((nic) => (read(nic, "@type") === "network" && read(nic, "source@network")) || []);
  const active = await host.networks.active();
  const name = needed.find((each) => !active.some((network) => network.name === each));
  if (name !== undefined) return whyNoNetwork(host, name, active);

  const networks = await Promise.all(active.map((network) => host.networks.xml(network).catch(ignoringRefusal)));
  const used = networks.filter((xml) => needed.includes(read(xml, "name") ?? ""));
  const bridges = [
    ...nics.filter(isPlainPort).map((nic) => read(nic, "@type") === "bridge" && read(nic, "source@bridge")),
    ...used.filter(isPlainPort).map((xml) => isOnHostBridge(xml) && read(xml, "bridge@name")),
  ].flatMap((bridge) => bridge || []);
  const gone = bridges.length > 0 && (await missingBridge(host, bridges));
  return gone ? `the host has no bridge "${gone}". Put it back, or move the NIC to another` : undefined;
}

/** Of these bridges, one that is proven not to be on the host. */
export async function missingBridge(host: Host, bridges: string[]): Promise<string | undefined> {
  const active = await host.networks.active();
  const networks = await Promise.all(active.map((network) => host.networks.xml(network).catch(ignoringRefusal)));
  const listed = (await host.interfaces().catch(ignoringRefusal)) ?? [];
  // Some hosts list only the interfaces in their configuration files. One that lists libvirt's own bridges lists all.
  const isComplete = networks.some((xml) => !isOnHostBridge(xml) && listed.includes(read(xml, "bridge@name") ?? ""));
  return isComplete ? bridges.find((bridge) => !listed.includes(bridge)) : undefined;
}

function isOnHostBridge(network: Element | undefined): boolean {
  return read(network, "forward@mode") === "bridge";
}

/** An Open vSwitch bridge need not be an interface of the host. */
function isPlainPort(nicOrNetwork: Element | undefined): boolean {
  return !first(nicOrNetwork, "virtualport");
}

function nameOf(drive: Element): string | undefined {
  return read(drive, "target@dev");
}

/** A newer QEMU drops old machine types, while the old QEMU still runs. */
async function missingMachine(host: Host, domain: Element): Promise<string | undefined> {
  const { arch, machines } = await host.guests();
  const machine = read(domain, "os/type@machine");
  if (!machine || read(domain, "os/type@arch") !== arch || machines.includes(machine)) return undefined;
  // The host's list is that of its default emulator, and the domain may name another.
  if (await host.offers(machine, read(domain, "devices/emulator"))) return undefined;
  // A short name such as "pc" counts as any of its versions, so it would change nothing.
  const family = machine.replace(/\d+(\.\d+)*$/, "");
  const versions = machines
    .filter((each) => each.startsWith(family))
    .sort(new Intl.Collator("en", { numeric: true }).compare);
  const example = versions.length > 0 ? `, such as "${versions.at(-1)}"` : "";
  return `this host has no machine type "${machine}" any more. Set libvirt.machine to a version that it has${example}`;
}
