// CPUs and memory: their settings depend on each other, and on what can be hot-plugged.
import { formatSize, GIB, MIB } from "../../schema/scalars";
import {
  type Effect,
  LIVE,
  type ObservedVm,
  OFFLINE,
  type SettingChange,
  type Settings,
  STAGED,
  type Value,
} from "../model";
import { type Config, isOn } from "./config";
import { RAW } from "./raw-settings";
import { type After, asList, asText, hotplugs } from "./setting";

/** Proxmox keeps no maximum for a VM's memory, and plugs in up to this much. */
export const MOST_MEMORY = 4096 * GIB;

const NUMA_NODES = Array.from({ length: 8 }, (_, index) => `numa${index}`);

export function topology(config: Config): { sockets: number; max: number; total: number } {
  const sockets = Number(config.sockets ?? 1);
  const max = sockets * Number(config.cores ?? 1);
  return { sockets, max, total: Number(config.vcpus ?? max) };
}

export function writeTopology(_value: Value | undefined, config: Config, after: After): Config {
  const now = topology(config);
  const [total, sockets] = [Number(after("cores") ?? now.total), Number(after("proxmox.sockets") ?? now.sockets)];
  const max = keptMaximum(after);
  return {
    sockets: String(sockets),
    cores: String(Math.ceil((max ?? total) / sockets)),
    vcpus: max ? String(total) : undefined,
  };
}

/** A maximum that the program doesn't declare goes once the cores have outgrown it, or the sockets don't fit it. */
function keptMaximum(after: After): number | undefined {
  const max = Number(after("maxCores") ?? 0);
  return max > 0 && max >= Number(after("cores")) && max % Number(after("proxmox.sockets")) === 0 ? max : undefined;
}

export function unevenSockets(after: After, argument = keptMaximum(after) ? "maxCores" : "cores"): string | undefined {
  const [cores, sockets] = [Number(after(argument) ?? 0), Number(after("proxmox.sockets") ?? 1)];
  if (cores % sockets === 0) return undefined;
  return `${cores} cores can't be spread over ${sockets} sockets: change ${argument} or proxmox.sockets`;
}

export function coresEffect({ from, to }: SettingChange, vm: ObservedVm): Effect {
  const { settings } = vm.running ?? vm.stored;
  // State from release 0.1.0 has it under the second name.
  const room = settings.maxCores ?? settings["proxmox.maxCores"];
  if (!hotplugs(vm, "cpu") || room === undefined) return STAGED;
  // A write goes by the stored maximum, which someone may have staged a change to.
  const fits = Number(to) <= Number(room) && settings.maxCores === vm.stored.settings.maxCores;
  return Number(to) > Number(from) && fits ? LIVE : OFFLINE;
}

/** Proxmox would apply the `vcpus` that comes with it at once. */
export function maxCoresEffect(_change: SettingChange, vm: ObservedVm): Effect {
  return hotplugs(vm, "cpu") ? OFFLINE : STAGED;
}

export function forHeadroom(wanted: Settings, { stored }: ObservedVm): Settings {
  const kinds = [...(wanted.maxCores ? ["cpu"] : []), ...(wanted.maxMemory ? ["memory"] : [])];
  const hotplug = asList(wanted["proxmox.hotplug"] ?? stored.settings["proxmox.hotplug"]);
  return {
    "proxmox.hotplug": [...new Set([...hotplug, ...kinds])].sort(),
    ...(wanted.maxMemory && { [`${RAW}numa`]: wanted[`${RAW}numa`] ?? true }),
  };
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
  if (!isOn(asText(after(`${RAW}numa`) ?? false))) return `with memory hot-plug, the VM needs ${RAW}numa: true`;
  const node = NUMA_NODES.find((key) => after(RAW + key) !== undefined);
  if (node) return `with memory hot-plug, Proxmox can't start a VM that has ${node}. Remove that, or do without`;
  const wanted = Number(after("memory") ?? 0);
  // The first GiB is fixed. The rest comes in modules, whose size doubles after every 32.
  let [below, above] = [0, GIB];
  for (let modules = 0; above < wanted; modules++)
    [below, above] = [above, above + 512 * MIB * 2 ** Math.floor(modules / 32)];
  if (above === wanted) return undefined;
  const nearest = [below, above].filter(Boolean).map(formatSize).join(" or ");
  return `with memory hot-plug, Proxmox can't give a VM ${formatSize(wanted)}. Set memory to ${nearest}`;
}
