import { isDeepStrictEqual } from "node:util";
import { type Amount, CORES } from "./capacity";
import { limitOf, modulesIn, writeSlots } from "./memory-slots";
import { note, notesOf, type Topology } from "./metadata";
import { all, type Element, first, read, set } from "./xml";

// What else in a definition depends on its CPUs and its memory. It follows them, or the change is refused.

const LEVELS = ["sockets", "dies", "clusters", "cores", "threads"];
const BY_HAND = "Change both together with `virsh edit`";

/** Call it once the vCPUs are written. It fits the rest to them, or says why it can't. */
export function followCores(domain: Element, before: Amount): string | undefined {
  const now = CORES.read(domain);
  if (isDeepStrictEqual(now, before)) return undefined;
  if (first(domain, "vcpus")) return `can't change, because the VM lists each vCPU in <vcpus>. ${BY_HAND}`;
  if (now.max === before.max) return undefined;
  const cell = onlyCell(domain);
  if (cell) set(cell, { cpus: `0-${now.max - 1}` });
  else if (hasNumaCells(domain)) return `can't change, because the VM's NUMA cells share out its vCPUs. ${BY_HAND}`;
  const pin = all(domain, "cputune/vcpupin").find((each) => Number(read(each, "@vcpu")) >= now.max);
  if (pin) return `would remove vCPU ${read(pin, "@vcpu")}, which is pinned in <cputune>. ${BY_HAND}`;
  return fitTopology(domain, now.max);
}

/** With NUMA cells, libvirt takes their sum for the memory, whatever else the definition says. */
export function followMemory(domain: Element, before: Amount, now: Amount): string | undefined {
  if (now.max === before.max) return undefined;
  const cell = onlyCell(domain);
  if (modulesIn(domain).length > 0) return `can't change, because the VM's definition has memory modules. ${BY_HAND}`;
  if (cell) set(cell, { memory: now.max / 1024, unit: "KiB" });
  else if (hasNumaCells(domain)) return `can't change, because the VM's NUMA cells share out its memory. ${BY_HAND}`;
  const limit = limitOf(domain);
  if (limit) writeSlots(domain, limit);
  return undefined;
}

/** A single cell has all there is, so nothing is left to decide. */
function onlyCell(domain: Element): Element | undefined {
  const cells = all(domain, "cpu/numa/cell");
  return cells.length === 1 ? cells[0] : undefined;
}

function hasNumaCells(domain: Element): boolean {
  return first(domain, "cpu/numa/cell") !== undefined;
}

function fitTopology(domain: Element, count: number): string | undefined {
  const element = first(domain, "cpu/topology");
  if (!element) return undefined;
  const present = LEVELS.filter((level) => element.hasAttribute(level));
  const current: Topology = Object.fromEntries(present.map((level) => [level, Number(element.getAttribute(level))]));

  // Each topology is worked out from the one that a person chose, so a rollback arrives at exactly the old one.
  const { topology: noted } = notesOf(domain);
  const chosen = noted && isDeepStrictEqual(resized(noted, countOf(current)), current) ? noted : current;
  const next = resized(chosen, count);
  if (!next) {
    const shape = `${chosen.sockets} sockets x ${chosen.cores} cores x ${chosen.threads} threads`;
    const step = countOf({ ...chosen, [growingLevels(chosen)[0]]: 1 });
    return `${count} vCPUs don't fit the VM's CPU topology (${shape}). Choose a multiple of ${step}`;
  }
  set(element, next);
  note(domain, { topology: isDeepStrictEqual(next, chosen) ? undefined : chosen });
  return undefined;
}

function countOf(topology: Topology): number {
  return Object.values(topology).reduce((product, each) => product * each, 1);
}

/** Licences often count sockets, so cores change first, unless each socket has only one. */
function growingLevels({ sockets = 1, cores }: Topology): [string, string] {
  return cores === 1 && sockets > 1 ? ["sockets", "cores"] : ["cores", "sockets"];
}

function resized(topology: Topology, count: number): Topology | undefined {
  return growingLevels(topology)
    .map((level) => ({ ...topology, [level]: count / countOf({ ...topology, [level]: 1 }) }))
    .find((each) => Object.values(each).every(Number.isInteger));
}
