import { MIB } from "../../schema/scalars";
import { diskAddress, type Settings, type Value } from "../model";
import { diskElements, nicElements, placeOfDisk } from "./devices";
import { note, notesOf } from "./metadata";
import { rawDevices, setRawDevices } from "./raw-devices";
import {
  add,
  adopt,
  all,
  childrenOf,
  type Element,
  ensure,
  first,
  parseXml,
  read,
  remove,
  serialise,
  set,
} from "./xml";

// A domain's own settings, read from a definition and written into one.

/** libvirt reports KiB, and rounds a running domain's up to whole MiB. */
export function memoryOf(domain: Element, tag: "memory" | "currentMemory"): number | undefined {
  const kib = read(domain, tag) ?? read(domain, "memory");
  return kib === undefined ? undefined : Math.ceil(Number(kib) / 1024) * MIB;
}

function vcpusOf(domain: Element): { cores?: number; max?: number } {
  const max = Number(read(domain, "vcpu")) || undefined;
  return { cores: Number(read(domain, "vcpu@current")) || max, max };
}

function ptyPorts(domain: Element): Element[] {
  return [...all(domain, "devices/serial"), ...all(domain, "devices/console")].filter(
    (port) => read(port, "@type") === "pty",
  );
}

function firmwareOf(domain: Element): string {
  return read(domain, "os@firmware") === "efi" || read(domain, "os/loader@type") === "pflash" ? "uefi" : "bios";
}

export function readSettings(domain: Element): Settings {
  const { tags = [], template = false } = notesOf(domain);
  const { cores, max } = vcpusOf(domain);
  return {
    name: read(domain, "name"),
    cores,
    memory: memoryOf(domain, "currentMemory"),
    firmware: firmwareOf(domain),
    tpm: first(domain, "devices/tpm") !== undefined,
    bootOrder: bootOrderOf(domain),
    description: read(domain, "description")?.trim() ?? "",
    tags,
    template,
    "libvirt.type": read(domain, "@type"),
    "libvirt.machine": read(domain, "os/type@machine"),
    "libvirt.cpuMode": read(domain, "cpu@mode") ?? "custom",
    "libvirt.serialConsole": ptyPorts(domain).length > 0,
    "libvirt.maxCores": max,
    "libvirt.maxMemory": memoryOf(domain, "memory"),
    "libvirt.devices": rawDevices(domain),
  };
}

function bootables(domain: Element): Map<string, Element> {
  const disks = diskElements(domain);
  const nameOf = (device: Element, index: number): string =>
    disks.includes(device)
      ? diskAddress(placeOfDisk(device))
      : (read(device, "mac@address") ?? read(device, "target@dev") ?? `${device.tagName}${index}`);
  const devices = ["disk", "interface", "hostdev", "redirdev"].flatMap((tag) =>
    all(domain, `devices/${tag}`).map((each, index) => [nameOf(each, index), each] as const),
  );
  return new Map(devices);
}

/** Also reads the older `<os><boot dev>` form, where "hd" means the first disk, and so on. */
function bootOrderOf(domain: Element): string[] {
  const devices = [...bootables(domain)];
  const order = (device: Element): number => Number(read(device, "boot@order") ?? 0);
  const numbered = devices
    .filter(([, device]) => order(device) > 0)
    .sort(([, one], [, other]) => order(one) - order(other));
  const cd = all(domain, "devices/disk").find((disk) => read(disk, "@device") === "cdrom");
  const kinds: Record<string, Element | undefined> = {
    hd: diskElements(domain)[0],
    network: nicElements(domain)[0],
    cdrom: cd,
  };
  const byKind = all(domain, "os/boot").flatMap((boot) =>
    devices.filter(([, device]) => device === kinds[read(boot, "@dev") ?? ""]),
  );
  return [...numbered, ...byKind].map(([name]) => name);
}

function setBootOrder(domain: Element, names: string[]): void {
  const devices = bootables(domain);
  remove(...all(domain, "os/boot"), ...[...devices.values()].map((device) => first(device, "boot")));
  for (const [index, device] of names.flatMap((name) => devices.get(name) ?? []).entries())
    add(device, "boot", { order: index + 1 });
}

function setVcpus(domain: Element, cores: number, max: number): void {
  // A topology, or a list of single vCPUs, has to agree with the counts.
  if (max !== vcpusOf(domain).max) remove(first(domain, "cpu/topology"));
  remove(first(domain, "vcpus"));
  set(ensure(domain, "vcpu"), { current: cores < max ? cores : undefined }, max);
}

function setMemory(domain: Element, current: number, max: number): void {
  set(ensure(domain, "memory"), { unit: "KiB" }, max / 1024);
  set(ensure(domain, "currentMemory"), { unit: "KiB" }, current / 1024);
}

/** Keeps a maximum that is above the old value. A maximum that equals the old value changes with it. */
function maximumFor(value: number, current = 0, max = 0): number {
  return max > current ? Math.max(max, value) : value;
}

function setCpuMode(domain: Element, mode: string): void {
  const cpu = ensure(domain, "cpu");
  const { cpuBefore = serialise(cpu) } = notesOf(domain);
  const before = parseXml(cpuBefore);
  const layout = childrenOf(cpu).filter(({ tagName }) => ["topology", "numa"].includes(tagName));
  remove(cpu, ...childrenOf(before).filter(({ tagName }) => ["topology", "numa"].includes(tagName)));
  const next = (read(before, "@mode") ?? "custom") === mode ? adopt(domain, before) : add(domain, "cpu", { mode });
  for (const element of layout) next.appendChild(element);
  note(domain, { cpuMode: mode, cpuBefore });
}

function setFirmware(domain: Element, firmware: string): void {
  // A clone keeps its source's own kind of UEFI, with or without Secure Boot.
  if (firmware === firmwareOf(domain)) return;
  remove(...["loader", "nvram", "firmware"].map((tag) => first(domain, `os/${tag}`)));
  const os = set(ensure(domain, "os"), { firmware: firmware === "uefi" ? "efi" : undefined });
  // Left to itself, libvirt picks firmware with Microsoft's keys, which refuses any unsigned boot loader.
  // Asking for no Secure Boot at all would fail on hosts whose only firmware is built with it.
  if (firmware === "uefi") add(add(os, "firmware"), "feature", { name: "enrolled-keys", enabled: "no" });
}

/** `name`, `node` and `autostart` are not written through the definition. */
export function writeSetting(domain: Element, key: string, value: Value | undefined): void {
  const { cores, max } = vcpusOf(domain);
  const [memory, maxMemory] = [memoryOf(domain, "currentMemory"), memoryOf(domain, "memory")];
  const amount = Number(value);
  const devices = ensure(domain, "devices");
  switch (key) {
    case "cores":
      return setVcpus(domain, amount, maximumFor(amount, cores, max));
    case "libvirt.maxCores":
      return setVcpus(domain, Math.min(cores ?? amount, amount), amount);
    case "memory":
      return setMemory(domain, amount, maximumFor(amount, memory, maxMemory));
    case "libvirt.maxMemory":
      return setMemory(domain, Math.min(memory ?? amount, amount), amount);
    case "firmware":
      return setFirmware(domain, value === "uefi" ? "uefi" : "bios");
    case "tpm":
      remove(...all(devices, "tpm"));
      if (value) add(add(devices, "tpm"), "backend", { type: "emulator", version: "2.0" });
      return;
    case "bootOrder":
      return setBootOrder(domain, (value as string[] | undefined) ?? []);
    case "description":
      remove(first(domain, "description"));
      if (value) add(domain, "description", {}, String(value));
      return;
    case "tags":
    case "template":
      return note(domain, { [key]: value });
    case "libvirt.type":
      set(domain, { type: String(value) });
      return;
    case "libvirt.machine":
      set(ensure(domain, "os/type"), { machine: String(value) });
      return;
    case "libvirt.cpuMode":
      return setCpuMode(domain, String(value));
    case "libvirt.serialConsole":
      remove(...ptyPorts(domain));
      if (value) add(devices, "serial", { type: "pty" });
      return;
    case "libvirt.devices":
      return setRawDevices(domain, (value as string[] | undefined) ?? []);
    default:
  }
}
