// The arguments that only Proxmox VE has.
import { z } from "zod";
import { block, optional } from "../../schema/declare";
import { cacheMode } from "../../schema/hardware";
import { integer, line, listOf, oneOf } from "../../schema/scalars";

const hotplug = listOf(oneOf("network", "disk", "cpu", "memory", "usb", "cloudinit")).transform((kinds) =>
  [...new Set(kinds)].sort(),
);

const rawConfig = z.record(z.string().regex(/^[a-z][\w-]*$/), z.union([line, z.number(), z.boolean()]));

const startup = block(
  "StartupArgs",
  "A VM's turn when its node starts or shuts down. What is left out stays as it is.",
  {
    order: optional(integer(0, 999_999), "Lower numbers start first and stop last. Default: after all that have one."),
    upDelay: optional(integer(0, 999_999), "Seconds to wait before the next VM is started."),
    downDelay: optional(integer(0, 999_999), "Seconds to wait for it to shut down. Default: 180."),
  },
);

export const vmOptions = block("ProxmoxVmArgs", "What only Proxmox VE has. Each defaults to the source's value.", {
  vmId: optional(integer(100, 999_999_999), "Its number. Default: the next free one. It can't change."),
  pool: optional(line, "The resource pool to be in. Changes live."),
  agent: optional(
    z.boolean(),
    "Whether the guest runs QEMU's agent, which is how its addresses are known. A change restarts.",
  ),
  cpuType: optional(line, 'Such as `"host"` or `"x86-64-v2-AES"`. A change restarts.'),
  sockets: optional(integer(1, 16), "Over how many sockets `cores` is spread, evenly. A change restarts."),
  kvm: optional(z.boolean(), "Hardware virtualisation. A change restarts."),
  args: optional(line, "Extra QEMU arguments, which only a `root@pam` password login may set. A change restarts."),
  osType: optional(line, 'Such as `"l26"` or `"win11"`. A change restarts.'),
  vga: optional(line, 'The display, such as `"virtio"` or `"serial0"`. A change restarts.'),
  machine: optional(line, 'Such as `"q35"`. A change restarts.'),
  hotplug: optional(
    hotplug,
    'What may be plugged into the running VM. With `"memory"`, or `"cpu"` and spare `vcpus`, those rise live. A change restarts if it has or had either.',
  ),
  startup: optional(
    startup,
    "Its turn when its node starts or shuts down. It takes `Sys.Modify` on `/`. Changes live.",
  ),
  config: optional(
    rawConfig,
    "Raw keys of the VM's config, such as `hostpci0`. A change restarts, unless Proxmox applies that key at once.",
  ),
}).refine((options) => !options.startup || options.config?.startup === undefined, {
  path: ["config", "startup"],
  error: "can't be combined with proxmox.startup: keep one of them",
});

export const diskOptions = block(
  "ProxmoxDiskArgs",
  "A disk's options on Proxmox VE. A change restarts, except as noted.",
  {
    format: optional(oneOf("raw", "qcow2"), "Default: the storage's. It changes only together with `storage`."),
    cache: optional(cacheMode, 'Default: `"none"`.'),
    discard: optional(z.boolean(), "Pass the guest's trims on to the storage. Default: `false`."),
    ssd: optional(z.boolean(), "Show it to the guest as an SSD. Default: `false`."),
    iothread: optional(z.boolean(), "Give it an I/O thread of its own. Default: `false`."),
    backup: optional(z.boolean(), "Include it in backups. Default: `true`. Changes live."),
  },
);

export const nicOptions = block("ProxmoxNicArgs", "A NIC's options on Proxmox VE.", {
  firewall: optional(z.boolean(), "Put it behind Proxmox's firewall. Default: `false`. Changes live."),
  mtu: optional(integer(1, 65520), "Default: 1500, or on version 9 the bridge's. A change restarts."),
  queues: optional(integer(0, 64), "Its packet queues. Default: one. A change restarts."),
});
