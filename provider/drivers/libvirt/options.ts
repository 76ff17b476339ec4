// The arguments that only libvirt has.
import { z } from "zod";
import { block, optional } from "../../schema/declare";
import { cacheMode } from "../../schema/hardware";
import { ipv4Address } from "../../schema/network";
import { broken, type Problem } from "../../schema/problem";
import { integer, KIB, line, listOf, oneOf, prose, size } from "../../schema/scalars";
import type { VmSpec } from "../../schema/vm";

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
  maxCores: optional(
    integer(1, 4096),
    "Up to this many, `cores` can rise with no restart. Default: `cores`. A change restarts.",
  ),
  maxMemory: optional(
    size,
    "Below this, `memory` changes with no restart, by balloon. Default: `memory`. A change restarts.",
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
}: Partial<VmSpec> & { libvirt?: z.output<typeof vmOptions> }): Problem[] {
  const { maxCores = Infinity, maxMemory = Infinity } = libvirt ?? {};
  return broken([
    [
      cloudInit?.via === "platform",
      "cloudInit.via",
      '"platform" is for Proxmox. libvirt has no cloud-init drive of its own',
    ],
    [cores > maxCores, "cores", "must not be above libvirt.maxCores"],
    [memory > maxMemory, "memory", "must not be above libvirt.maxMemory"],
  ]);
}
