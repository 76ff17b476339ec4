import { z } from "zod";
import { integer, KIB, line, listOf, oneOf, prose, size } from "./scalars";

// What only one platform has. Each option reaches its driver as a setting named by its path, such as "proxmox.cpuType".

const flag = z.boolean();

function block<Shape extends z.ZodRawShape>(shape: Shape): z.ZodOptional<ReturnType<z.ZodObject<Shape>["partial"]>> {
  return z.strictObject(shape).partial().optional() as never;
}

export const vmOptions = {
  proxmox: block({
    vmId: integer(100, 999_999_999),
    pool: line,
    agent: flag,
    cpuType: line,
    sockets: integer(1, 16),
    kvm: flag,
    args: line,
    osType: line,
    vga: line,
    machine: line,
    hotplug: listOf(oneOf("network", "disk", "cpu", "memory", "usb", "cloudinit")).transform((kinds) =>
      [...new Set(kinds)].sort(),
    ),
    config: z.record(z.string().regex(/^[a-z][\w-]*$/), z.union([line, z.number(), flag])),
  }),
  libvirt: block({
    type: oneOf("kvm", "qemu"),
    machine: line,
    cpuMode: oneOf("host-passthrough", "host-model", "maximum"),
    serialConsole: flag,
    maxCores: integer(1, 4096),
    maxMemory: size,
    devices: listOf(prose(64 * KIB).transform((xml) => xml.trim())),
  }),
  hypercore: block({
    machineType: line,
    operatingSystem: line,
    affinity: block({ strict: flag, preferredNode: z.string().trim(), backupNode: z.string().trim() }),
    snapshotSchedule: z.string().trim(),
  }),
};

const format = oneOf("raw", "qcow2");
const cache = oneOf("none", "writethrough", "writeback", "directsync", "unsafe");

export const diskOptions = {
  proxmox: block({ format, cache, discard: flag, ssd: flag, iothread: flag, backup: flag }),
  libvirt: block({ format, cache, discard: flag }),
  hypercore: block({ tieringPriority: integer(0, 11), cache: oneOf("none", "writethrough", "writeback") }),
};

export const nicOptions = {
  proxmox: block({ firewall: flag, mtu: integer(1, 65520), queues: integer(0, 64) }),
  libvirt: block({ bridge: line }),
  hypercore: block({ connected: flag }),
};
