// Memory rises live by a module that is plugged into the running domain alone. The stored definition gets the new total,
// so each cold start has all its slots free again.
import { CORES, MEMORY } from "./capacity";
import { note, notesOf } from "./metadata";
import { add, all, type Element, ensure, first, parseXml, read, remove, set } from "./xml";

/** Each module takes one of the 64 regions that vhost has by default. */
const SLOTS = 32;

/** How far the memory can rise. A definition that has got there has no slots, and only our notes say it. */
export function limitOf(domain: Element): number | undefined {
  const kib = read(domain, "maxMemory");
  return kib ? Number(kib) * 1024 : notesOf(domain).memoryLimit;
}

export function setLimit(domain: Element, bytes: number | undefined): void {
  const { ownCell } = notesOf(domain);
  // A module belongs to a NUMA cell.
  const needsCell = bytes !== undefined && !first(domain, "cpu/numa/cell");
  if (needsCell) {
    const share = { cpus: `0-${CORES.read(domain).max - 1}`, memory: MEMORY.read(domain).max / 1024, unit: "KiB" };
    add(ensure(domain, "cpu/numa"), "cell", { id: 0, ...share });
  }
  if (bytes === undefined && ownCell) remove(first(domain, "cpu/numa"));
  note(domain, { ownCell: bytes === undefined ? undefined : needsCell || ownCell });
  writeSlots(domain, bytes);
}

/** QEMU doesn't start with slots and no room for a module, so call this whenever the memory has changed. */
export function writeSlots(domain: Element, limit: number | undefined): void {
  const hasRoom = limit !== undefined && limit > MEMORY.read(domain).max;
  const slots = read(domain, "maxMemory@slots") ?? SLOTS;
  if (hasRoom) set(ensure(domain, "maxMemory"), { slots, unit: "KiB" }, limit / 1024);
  else remove(first(domain, "maxMemory"));
  note(domain, { memoryLimit: hasRoom ? undefined : limit });
}

export function modulesIn(domain: Element | undefined): Element[] {
  return all(domain, "devices/memory");
}

/** The guest learns of a new module through ACPI. */
export function freeSlots(live: Element | undefined): number {
  const canPlug = first(live, "features/acpi") && first(live, "cpu/numa/cell");
  return canPlug ? Number(read(live, "maxMemory@slots") ?? 0) - modulesIn(live).length : 0;
}

export function moduleOf(bytes: number): Element {
  const module = parseXml('<memory model="dimm"/>');
  add(ensure(module, "target"), "size", { unit: "KiB" }, bytes / 1024);
  add(ensure(module, "target"), "node", {}, 0);
  return module;
}
