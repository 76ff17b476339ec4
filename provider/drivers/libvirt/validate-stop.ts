import type { Stop } from "../contract";
import { type Change, isSwap, pathOf } from "../model";
import { sourceOf } from "./devices";
import type { Host } from "./host";
import type { Domain } from "./observe";
import { XmlFlag } from "./rpc/domains";
import { ignoringRefusal, isMissingFile } from "./rpc/errors";
import { pathOfVolume, type Pool, type Volume, volumeAt } from "./storage";
import { whyNoNetwork } from "./validate";
import { all, type Element, parseXml, read } from "./xml";

// A running VM holds its files and devices open, so it lives on without much that its next start would need.

export async function validateStop(host: Host, vm: Domain, { restarts, changes }: Stop): Promise<string | undefined> {
  if (!(await host.domains.isPersistent(vm.uuid))) {
    const remedy = `To make it persistent, ${host.advice.define(vm.uuid)}`;
    return `It is a transient domain, which libvirt forgets when it stops. ${remedy}.`;
  }
  if (!restarts) return undefined;

  const domain = parseXml(await host.domains.xml(vm.uuid, XmlFlag.inactive));
  const changed = changes.map(pathOf);
  const missing = await Promise.all([
    missingFile(host, vm, domain, changes),
    missingNetwork(host, vm, changes),
    changed.includes("libvirt.machine") ? undefined : missingMachine(host, domain),
    changed.includes("libvirt.devices") ? undefined : missingHostDevice(host, domain),
  ]);
  const what = missing.find(Boolean);
  return what && `It could not start again, so it is not stopped: ${what}.`;
}

async function missingFile(host: Host, vm: Domain, domain: Element, changes: Change[]): Promise<string | undefined> {
  const pools = await host.storage.pools(true);
  const replaced = changes.flatMap((change) => {
    if (isSwap(change)) return change.swap.part === "seed" ? vm.stored.seed : vm.stored.disks[0]?.volume;
    return change.kind === "disk" && !change.to ? change.from?.volume : [];
  });
  const leaving = replaced.flatMap((volume) => (volume ? pathOfVolume(volume, pools) : []));

  for (const drive of all(domain, "devices/disk")) {
    const volume = sourceOf(drive, pools);
    const isOptional = (read(drive, "source@startupPolicy") ?? "mandatory") !== "mandatory";
    if (!volume || isOptional || leaving.includes(pathOfVolume(volume, pools))) continue;
    const pool = pools.find(({ name }) => name === read(drive, "source@pool"));
    if (pool && !pool.active)
      return `pool "${pool.name}" is not active. To start it, ${host.advice.start({ kind: "pool", name: pool.name })}`;
    const gone = await firstMissing(host, vm, drive, volume, pools);
    if (gone)
      return `${gone}, which drive ${read(drive, "target@dev")} needs, is missing. Put it back, or take it off the VM`;
  }
  return undefined;
}

/** Of the drive's file and the files under it, one that is proven gone. */
async function firstMissing(
  host: Host,
  vm: Domain,
  drive: Element,
  top: string,
  pools: Pool[],
): Promise<string | undefined> {
  const file = read(drive, "source@file");
  // A domain can read only its raw files, but those in any folder.
  if (file && read(drive, "driver@type") === "raw") {
    const isGone = await host.domains.peek(vm.uuid, file, { offset: 0, length: 1 }).then(() => false, isMissingFile);
    if (isGone) return file;
  }
  const seen = new Set<string>();
  for (let id: string | undefined = top; id && !seen.has(id);) {
    seen.add(id);
    const volume: Volume | "missing" | undefined = await host.storage.probe(id);
    if (volume === "missing") return pathOfVolume(id, pools);
    id = volume?.backing && volumeAt(volume.backing.path, pools);
  }
  return undefined;
}

async function missingNetwork(host: Host, { stored }: Domain, changes: Change[]): Promise<string | undefined> {
  const edited = changes.flatMap((change) => (change.kind === "nic" ? (change.from?.mac ?? []) : []));
  const needed = stored.nics.flatMap(({ mac, settings }) => (edited.includes(mac) ? [] : (settings.network ?? [])));
  if (needed.length === 0) return undefined;
  const active = await host.activeNetworks();
  const name = needed.find((each) => !active.some((network) => network.name === each));
  return name === undefined ? undefined : whyNoNetwork(host, String(name), active);
}

/** A newer QEMU drops old machine types, while the old QEMU still runs. */
async function missingMachine(host: Host, domain: Element): Promise<string | undefined> {
  const { arch, machines } = await host.guests();
  const machine = read(domain, "os/type@machine");
  if (!machine || read(domain, "os/type@arch") !== arch || machines.includes(machine)) return undefined;
  // The host's list is that of its default emulator, and the domain may name another.
  if (await host.offers(machine, read(domain, "devices/emulator"))) return undefined;
  return `this host has no machine type "${machine}" any more. Set libvirt.machine to one that it has`;
}

async function missingHostDevice(host: Host, domain: Element): Promise<string | undefined> {
  for (const [bus, numbers] of Object.entries(DEVICE_NUMBERS)) {
    const wanted = all(domain, "devices/hostdev")
      .filter(
        (device) =>
          read(device, "@type") === bus && (read(device, "source@startupPolicy") ?? "mandatory") === "mandatory",
      )
      .map((device) => numbers.map(([inDomain]) => Number(read(device, `source/${inDomain}`))))
      .filter((each) => !each.some(Number.isNaN));
    if (wanted.length === 0) continue;
    const listed = (await host.devices(bus as "pci" | "usb").catch(ignoringRefusal)) ?? [];
    const present = listed.map((device) =>
      numbers.map(([, onHost]) => Number(read(device, `capability/${onHost}`))).join(),
    );
    // An empty list means that the host's devices can't be seen.
    const gone = present.length > 0 && wanted.find((each) => !present.includes(each.join()));
    if (gone) {
      const id = gone.map((each) => each.toString(16)).join(":");
      return `the host has no ${bus.toUpperCase()} device ${id}. Plug it in, or take it off the VM`;
    }
  }
  return undefined;
}

/** What identifies a passed-through device, as a domain and as the host spell it. */
const DEVICE_NUMBERS = {
  pci: ["domain", "bus", "slot", "function"].map((part) => [`address@${part}`, part]),
  usb: ["vendor@id", "product@id"].map((part) => [part, part]),
};
