import type { Connection } from "../spec/connection";
import type { Platform } from "../spec/hypervisor";
import type { Driver, DriverContext, VmRules } from "./contract";

/** Loads only the driver in use: their libraries take longer to load than a small preview takes to run. */
export async function openDriver(connection: Connection, context: DriverContext): Promise<Driver> {
  switch (connection.platform) {
    case "libvirt":
      return (await import("./libvirt/index.js")).openLibvirt(connection, context);
    case "hypercore":
      return (await import("./hypercore/index.js")).openHypercore(connection, context);
    case "proxmox":
      return (await import("./proxmox/index.js")).openProxmox(connection, context);
  }
}

/** A platform's rules alone, for planning with no hypervisor at hand. */
export async function rulesFor(platform: Platform): Promise<VmRules> {
  switch (platform) {
    case "libvirt":
      return (await import("./libvirt/rules.js")).rules;
    case "hypercore":
      return (await import("./hypercore/rules.js")).rules;
    case "proxmox":
      return (await import("./proxmox/rules.js")).rules;
  }
}
