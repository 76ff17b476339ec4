// The arguments that only libvirt has.
import { z } from "zod";
import { block, optional } from "../../schema/declare";
import { cacheMode } from "../../schema/hardware";
import { ipv4Address } from "../../schema/network";
import { broken, type Problem, type Rule } from "../../schema/problem";
import { formatSize, integer, KIB, line, listOf, MIB, oneOf, prose, size } from "../../schema/scalars";
import { HEADROOM, type VmSpec } from "../../schema/vm";

/** Linux on x86 brings memory online in blocks of this size. */
export const MEMORY_BLOCK = 128 * MIB;

export const vmOptions = block("LibvirtVmArgs", "What only libvirt has.", {
  type: optional(
    oneOf("kvm", "qemu"),
    '`"qemu"` is emulation. Default: `"kvm"` if the host has it. A change restarts.',
  ),
  machine: optional(
    line,
    'Such as `"q35"`. Default: the host\'s. A new version restarts, and another chipset is refused.',
  ),
  cpuMode: optional(
    oneOf("host-passthrough", "host-model", "maximum"),
    'Default: `"host-passthrough"` under KVM. A change restarts.',
  ),
  serialConsole: optional(
    z.boolean(),
    "A serial console on a pty, for `virsh console`. Default: `true`. A change restarts.",
  ),
  maxCores: optional(integer(1, 4096), "The same as the VM's own `maxCores`. Default: `cores`. A change restarts."),
  maxMemory: optional(
    size,
    "Below this, `memory` rises and falls with no restart, by balloon. The guest boots with all of it. Default: `memory`. A change restarts.",
  ),
  devices: optional(
    listOf(prose(64 * KIB).transform((xml) => xml.trim())),
    "Further devices, each as its XML element. A change restarts.",
  ),
});

export const diskOptions = block("LibvirtDiskArgs", "A disk's options on libvirt.", {
  format: optional(oneOf("raw", "qcow2"), 'Default: `"qcow2"`. It can\'t change.'),
  cache: optional(cacheMode, "Default: the host's. A change restarts."),
  discard: optional(z.boolean(), "Pass the guest's trims on to the file. Default: `true`. A change restarts."),
});

export const nicOptions = block("LibvirtNicArgs", "A NIC's options on libvirt.", {
  bridge: optional(line, "A bridge on the host, in place of `network`. A change restarts."),
  reserve: optional(
    ipv4Address,
    "An address that the network's DHCP keeps for this NIC, until the NIC or its VM goes. On the first NIC, `ipv4` has it in preview. A change restarts.",
  ),
});

export function checkHardware({
  cores = 0,
  memory = 0,
  libvirt,
  cloudInit,
  ...headroom
}: Partial<VmSpec> & { libvirt?: z.output<typeof vmOptions> }): Problem[] {
  const { maxCores = Infinity, maxMemory = Infinity } = libvirt ?? {};
  const nearest = [Math.floor, Math.ceil].map((round) => round(memory / MEMORY_BLOCK) * MEMORY_BLOCK).filter(Boolean);
  return broken([
    ...Object.values(HEADROOM).map((key): Rule => {
      return [headroom[key] && libvirt?.[key], `libvirt.${key}`, `can't be combined with ${key}: keep one of them`];
    }),
    [
      headroom.maxMemory && memory % MEMORY_BLOCK !== 0,
      "memory",
      `with maxMemory, it goes in steps of ${formatSize(MEMORY_BLOCK)}. Set it to ${nearest.map(formatSize).join(" or ")}`,
    ],
    [(headroom.maxMemory ?? 0) % MEMORY_BLOCK !== 0, "maxMemory", `must be a multiple of ${formatSize(MEMORY_BLOCK)}`],
    [
      cloudInit?.via === "platform",
      "cloudInit.via",
      '"platform" is for Proxmox. libvirt has no cloud-init drive of its own',
    ],
    [cores > maxCores, "cores", "must not be above libvirt.maxCores"],
    [memory > maxMemory, "memory", "must not be above libvirt.maxMemory"],
  ]);
}
