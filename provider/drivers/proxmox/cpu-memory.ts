// CPUs and memory: their settings depend on each other, and on what can be hot-plugged.
import { formatSize, GIB, MIB } from "../../schema/scalars";
import { type Effect, LIVE, type ObservedVm, OFFLINE, type SettingChange, STAGED, type Value } from "../model";
import { type Config, isOn } from "./config";
import { RAW } from "./raw-settings";
import { type After, asList, asText, hotplugs } from "./setting";

/** On a VM with `vcpus`, how many CPUs can be plugged in. No argument sets it. */
export const MAX_CORES = "proxmox.maxCores";

export function topology(config: Config): { sockets: number; max: number; total: number } {
  const sockets = Number(config.sockets ?? 1);
  const max = sockets * Number(config.cores ?? 1);
  return { sockets, max, total: Number(config.vcpus ?? max) };
}

export function writeTopology(_value: Value | undefined, config: Config, after: After): Config {
  const now = topology(config);
  const [total, sockets] = [Number(after("cores") ?? now.total), Number(after("proxmox.sockets") ?? now.sockets)];
  if (config.vcpus && total <= now.max && sockets === now.sockets) return { vcpus: String(total) };
  return { sockets: String(sockets), cores: String(Math.ceil(total / sockets)), vcpus: undefined };
}

export function unevenSockets(after: After): string | undefined {
  const [cores, sockets] = [Number(after("cores") ?? 0), Number(after("proxmox.sockets") ?? 1)];
  if (cores % sockets === 0) return undefined;
  return `${cores} cores can't be spread over ${sockets} sockets: change cores or proxmox.sockets`;
}

export function coresEffect({ from, to }: SettingChange, vm: ObservedVm): Effect {
  const room = (vm.running ?? vm.stored).settings[MAX_CORES];
  if (!hotplugs(vm, "cpu") || room === undefined) return STAGED;
  return Number(to) > Number(from) && Number(to) <= Number(room) ? LIVE : OFFLINE;
}

/** Unplugging needs the guest to give memory back, which it often can't. */
export function memoryEffect({ from, to }: SettingChange, vm: ObservedVm): Effect {
  if (!hotplugs(vm, "memory")) return STAGED;
  return Number(to) > Number(from) ? LIVE : OFFLINE;
}

/** Proxmox gives a running guest a new target at once, so one above its present memory has to wait until it is off. */
export function balloonEffect({ from, to }: SettingChange, vm: ObservedVm): Effect {
  if (Number(to) > Number(vm.running?.settings.memory) && !hotplugs(vm, "memory")) return OFFLINE;
  return (from === 0) === (to === 0) ? LIVE : STAGED;
}

export function memoryProblem(to: Value, after: After): string | undefined {
  if (Number(to) % MIB !== 0 || Number(to) < 16 * MIB) return "must be a whole number of MiB, and at least 16";
  // The program may lower it under either name, and the other then still has the old value.
  const balloon = Math.min(Number(after(`${RAW}balloon`) ?? 0) * MIB, Number(after("proxmox.balloon") ?? Infinity));
  if (balloon > Number(to)) return `is below the VM's balloon, ${formatSize(balloon)}: lower proxmox.balloon`;
  return pluggableMemoryProblem(after);
}

/** Proxmox accepts these values, and then can't start the VM. On a running VM it rounds the memory up. */
export function pluggableMemoryProblem(after: After): string | undefined {
  if (!asList(after("proxmox.hotplug")).includes("memory")) return undefined;
  const because = 'with "memory" in proxmox.hotplug';
  if (!isOn(asText(after(`${RAW}numa`) ?? false))) return `${because}, the VM needs ${RAW}numa: true`;
  const wanted = Number(after("memory") ?? 0);
  // The first GiB is fixed. The rest comes in modules, whose size doubles after every 32.
  let possible = GIB;
  for (let modules = 0; possible < wanted; modules++) possible += 512 * MIB * 2 ** Math.floor(modules / 32);
  return possible === wanted ? undefined : `${because}, the next possible size of memory is ${formatSize(possible)}`;
}
