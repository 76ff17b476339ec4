import type { World } from "../world";
import { hypercoreWorld } from "./hypercore";
import { libvirtWorld } from "./libvirt";
import { proxmoxWorld } from "./proxmox";

/** With `instant`, a simulator's tasks take no time, and its requests skip the network. */
export const WORLDS: Record<string, (instant: boolean) => Promise<World>> = {
  "proxmox-8.4": (instant) => proxmoxWorld("8.4", instant),
  "proxmox-9.2": (instant) => proxmoxWorld("9.2", instant),
  "hypercore-lenient": (instant) => hypercoreWorld("lenient", instant),
  "hypercore-strict": (instant) => hypercoreWorld("strict", instant),
  libvirt: libvirtWorld,
};
