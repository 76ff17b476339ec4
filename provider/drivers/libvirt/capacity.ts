import { MIB } from "../../schema/scalars";
import { note, notesOf } from "./metadata";
import { add, adopt, childrenOf, type Element, ensure, parseXml, read, remove, serialise, set } from "./xml";

// A definition's CPUs and memory.

/** What the guest starts with, and how far that can rise with no restart. */
export interface Amount {
  value: number;
  max: number;
}

export interface Resource {
  name: "cores" | "memory";
  read(domain: Element): Amount;
  write(domain: Element, amount: Amount): void;
}

export const CORES: Resource = {
  name: "cores",
  read(domain) {
    const max = Number(read(domain, "vcpu") ?? 0);
    return { value: Number(read(domain, "vcpu@current") ?? max), max };
  },
  write(domain, { value, max }) {
    set(ensure(domain, "vcpu"), { current: value < max ? value : undefined }, max);
  },
};

export const MEMORY: Resource = {
  name: "memory",
  read(domain) {
    // libvirt reports KiB, and rounds a running domain's up to whole MiB.
    const bytes = (kib = "0"): number => Math.ceil(Number(kib) / 1024) * MIB;
    const max = read(domain, "memory");
    return { value: bytes(read(domain, "currentMemory") ?? max), max: bytes(max) };
  },
  write(domain, { value, max }) {
    set(ensure(domain, "memory"), { unit: "KiB" }, max / 1024);
    set(ensure(domain, "currentMemory"), { unit: "KiB" }, value / 1024);
  },
};

/** A maximum above the old value stays, or rises if it has to. One that equals the old value follows it. */
export function setAmount(domain: Element, resource: Resource, value: number): void {
  const old = resource.read(domain);
  const { outgrown } = notesOf(domain);
  const earlier = outgrown?.[resource.name];
  const hadHeadroom = old.max > old.value;
  // Going back to the value from before, as a rollback does, brings back the headroom from before.
  const max = hadHeadroom ? Math.max(old.max, value) : earlier?.value === value ? earlier.max : value;
  resource.write(domain, { value, max });

  const lost = hadHeadroom && value >= old.max ? old : undefined;
  if (lost ?? earlier) note(domain, { outgrown: { ...outgrown, [resource.name]: lost } });
}

export function setMaximum(domain: Element, resource: Resource, max: number): void {
  resource.write(domain, { value: Math.min(resource.read(domain).value || max, max), max });
}

export function setCpuMode(domain: Element, mode: string): void {
  const cpu = ensure(domain, "cpu");
  const { cpuBefore = serialise(cpu) } = notesOf(domain);
  const before = parseXml(cpuBefore);
  const layout = childrenOf(cpu).filter(({ tagName }) => ["topology", "numa"].includes(tagName));
  remove(cpu, ...childrenOf(before).filter(({ tagName }) => ["topology", "numa"].includes(tagName)));
  const next = (read(before, "@mode") ?? "custom") === mode ? adopt(domain, before) : add(domain, "cpu", { mode });
  for (const element of layout) next.appendChild(element);
  note(domain, { cpuMode: mode, cpuBefore });
}

/** As in "q35" for "pc-q35-7.2". */
export function familyOf(machine: string): string {
  return machine.startsWith("pc-q35-") ? "q35" : machine.replace(/^(pc|virt)-.*/, "$1");
}
