import { hypercorePlatform } from "./hypercore/platform";
import { libvirtPlatform } from "./libvirt/platform";
import type { Platform } from "./platform";
import { proxmoxPlatform } from "./proxmox/platform";

/** The one list of platforms. */
export const PLATFORMS: readonly Platform[] = [proxmoxPlatform, libvirtPlatform, hypercorePlatform];
