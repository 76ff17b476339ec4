import type { World } from "../world";
import { hypercoreWorld } from "./hypercore";
import { libvirtWorld } from "./libvirt";
import { proxmoxWorld } from "./proxmox";

export const WORLDS: Record<string, () => Promise<World>> = {
  "proxmox-8.4": () => proxmoxWorld("8.4"),
  "proxmox-9.2": () => proxmoxWorld("9.2"),
  "hypercore-lenient": () => hypercoreWorld("lenient"),
  "hypercore-strict": () => hypercoreWorld("strict"),
  libvirt: libvirtWorld,
};
