import { isDeepStrictEqual } from "node:util";
import { broken, type Problem } from "../../schema/problem";
import { type AttachmentChange, type DiskChange, nameOf, type NicChange, pathOf } from "../model";
import { editAttachment } from "./attachments";
import { nicElements } from "./devices";
import type { Host } from "./host";
import type { Domain } from "./observe";
import { type Reservation, reservationOf, RESERVE } from "./reservations";
import { XmlFlag } from "./rpc/domains";
import { Code, ignoring, ignoringRefusal } from "./rpc/errors";
import { poolOf, volumeAt } from "./storage";
import { historyOf } from "./usage";
import { all, type Element, parseXml, read } from "./xml";

// Whether the host has the ISOs, devices and addresses that a VM is to get.

export async function validateAttachment(host: Host, change: AttachmentChange): Promise<Problem[]> {
  const { kind, to } = change;
  if (!to) return [];
  if (kind !== "cdrom") {
    const trial = parseXml("<domain/>");
    editAttachment(trial, { kind, key: change.key, to }, []);
    const message = await missingHostDevice(host, trial);
    return broken([[message, pathOf(change), message ?? ""]]);
  }
  // A file outside the pools shows only when it is inserted.
  const id = volumeAt(String(to.settings.source), await host.storage.pools(true));
  const isMissing = poolOf(id) && !(await host.storage.findRefreshing(id).catch(ignoringRefusal));
  if (!isMissing) return [];
  const isos = (await host.storage.listAll()).filter((each) => /(?<!\.seed[\d-]+)\.iso$/i.test(each));
  return [
    {
      path: `${pathOf(change)}.source`,
      message: `there is no volume ${id}. The ISOs are: ${isos.slice(0, 20).join(", ") || "none"}`,
    },
  ];
}

/** Two guests that write to one disk destroy what is on it. */
export async function validateHostDisk(host: Host, { uuid }: Domain, change: DiskChange): Promise<Problem[]> {
  const [user] = (await host.usage.asListed()).usersOf([String(change.to?.settings.device)], [uuid, historyOf(uuid)]);
  return broken([[user, `${pathOf(change)}.device`, `is attached to ${user}. Detach it there first`]]);
}

export async function validateReservation(host: Host, vm: Domain, change: NicChange): Promise<Problem[]> {
  const [wanted] = reservationOf(change.to);
  if (!wanted || isDeepStrictEqual([wanted], reservationOf(change.from))) return [];
  const rival = host.reservations.claim(wanted, nameOf(vm)) ?? (await holderOf(host, wanted, vm));
  const message = rival
    ? `${wanted.ip} is taken by VM ${JSON.stringify(rival)}. Choose another address`
    : await host.reservations.problemWith(wanted, [wanted.mac, ...vm.stored.nics.map(({ mac }) => mac)]);
  return broken([[message, `${pathOf(change)}.${RESERVE}`, message ?? ""]]);
}

/** A NIC's MAC comes from its address, so a reservation for the same MAC may be another VM's, or one that was left. */
async function holderOf(host: Host, wanted: Reservation, vm: Domain): Promise<string | undefined> {
  if (!(await host.reservations.has(wanted))) return undefined;
  for (const { name, uuid } of await host.domains.list()) {
    const xml = uuid !== vm.uuid && (await host.domains.xml(uuid, XmlFlag.inactive).catch(ignoring(Code.noDomain)));
    if (xml && nicElements(parseXml(xml)).some((nic) => read(nic, "mac@address") === wanted.mac)) return name;
  }
  return undefined;
}

export async function missingHostDevice(host: Host, domain: Element): Promise<string | undefined> {
  for (const [bus, numbers] of Object.entries(DEVICE_NUMBERS)) {
    const wanted = all(domain, "devices/hostdev")
      .filter((device) => read(device, "@type") === bus && isMandatory(device))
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

export function isMandatory(device: Element): boolean {
  return (read(device, "source@startupPolicy") ?? "mandatory") === "mandatory";
}
