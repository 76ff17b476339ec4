import { childrenOf, type Element, ensure, first, remove, set } from "./xml";

// Two elements of a domain's <metadata> are ours. Their namespaces are part of the stored format.

export const RECORD = { prefix: "steadyvm", namespace: "urn:pulumi-steadyvm:record", tag: "record" };
export const NOTES = { prefix: "steadyvm-notes", namespace: "urn:pulumi-steadyvm:notes", tag: "notes" };

/** Counts by level, such as "sockets". */
export type Topology = Record<string, number>;

/** What the record doesn't say about a VM's volumes. Each is named as "pool/name". */
export interface VolumeNotes {
  /** What its creation sets out to make, until that is attached. */
  unfinished?: string[];
  /** The boot disks and seeds of its swaps, each noted before it is made. Release 0.1.0 kept no such list. */
  made?: string[];
  /** Its disks that we didn't name, so that they are still known under an external snapshot. */
  disks?: string[];
  /** For each volume that we detached while it was under an external snapshot, the overlay to attach again. */
  overlays?: Record<string, string>;
}

/** What libvirt has no field for, or doesn't read back as it was written. */
export interface Notes extends VolumeNotes {
  /** The prefix of its volumes' names. It stays the same when the VM is renamed. */
  stem?: string;
  tags?: string[];
  template?: boolean;
  /** The raw devices, as declared, but with their passwords sealed. */
  devices?: string[];
  /** The addresses that we have reserved for its NICs. In a running domain, those that it was started with. */
  reserved?: { network: string; mac: string; ip: string }[];
  /** Whether it was made with our default video card. */
  display?: boolean;
  /** A running domain shows "host-model" as the custom CPU that it became. */
  cpuMode?: string;
  /** The `<cpu>` from before we first changed it. */
  cpuBefore?: string;
  /** The CPU topology from before we resized it. */
  topology?: Topology;
  /** The `maxMemory` of a VM whose memory has reached it. */
  memoryLimit?: number;
  /** Whether we gave it its NUMA cell, for `maxMemory`. */
  ownCell?: boolean;
  /** A value and its maximum, from before we raised the value to that maximum or above. */
  outgrown?: Partial<Record<"cores" | "memory", { value: number; max: number }>>;
}

function elementOf(domain: Element, { namespace }: typeof RECORD): Element | undefined {
  return childrenOf(first(domain, "metadata")).find(({ namespaceURI }) => namespaceURI === namespace);
}

function write(domain: Element, which: typeof RECORD, content: string): void {
  remove(elementOf(domain, which));
  const element = domain.ownerDocument!.createElementNS(which.namespace, `${which.prefix}:${which.tag}`);
  ensure(domain, "metadata").appendChild(set(element, {}, content));
}

export function recordOf(domain: Element): string | undefined {
  return elementOf(domain, RECORD)?.textContent?.trim();
}

export function setRecord(domain: Element, record: string): void {
  write(domain, RECORD, record);
}

export function notesOf(domain: Element): Notes {
  try {
    return { ...(JSON.parse(elementOf(domain, NOTES)?.textContent ?? "{}") as Notes) };
  } catch {
    return {};
  }
}

export function note(domain: Element, update: Notes): void {
  write(domain, NOTES, JSON.stringify({ ...notesOf(domain), ...update }));
}

/** Notes can be copied with a definition, so a stem counts only on the domain whose UUID it ends in. */
export function stemOf(domain: Element, uuid: string): string {
  const { stem } = notesOf(domain);
  return stem?.endsWith(uuid.slice(0, 8)) ? stem : newStem("vm", uuid);
}

export function newStem(name: string, uuid: string): string {
  return `${
    name
      .replace(/[^\w.-]+/g, "-")
      .replace(/^[.-]+/, "")
      .slice(0, 64) || "vm"
  }-${uuid.slice(0, 8)}`;
}
