import { hypercore } from "./hypercore/platform";
import { libvirt } from "./libvirt/platform";
import type { Platform } from "./platform";
import { proxmox } from "./proxmox/platform";

/** The one list of platforms. */
export const PLATFORMS: readonly Platform[] = [proxmox, libvirt, hypercore];
