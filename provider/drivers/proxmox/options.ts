// The arguments that only Proxmox VE has.
import { z } from "zod";
import { block, optional, withDefault, withType } from "../../schema/declare";
import { cacheMode } from "../../schema/hardware";
import { integer, line, listOf, Mistake, nameOrId, normalised, oneOf, size } from "../../schema/scalars";
import { firewallBlock } from "./firewall-options";
import { nodeIn, plainEntry } from "./ha-nodes";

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

const haNode = line.refine(
  (text) => /^[a-z\d][a-z\d.-]*(:\d{1,4})?$/i.test(text),
  'must be a node, or one with its priority, as in "pve1:2"',
);

const ha = block("HaArgs", "A VM's place in Proxmox's HA. What is left out stays as it is. All of it changes live.", {
  enabled: withDefault(z.boolean(), true, "Default: `true`. `false` takes the VM out of HA."),
  nodes: optional(
    listOf(haNode)
      .transform((nodes) => [...new Set(nodes.map(plainEntry))].sort())
      .refine((nodes) => new Set(nodes.map(nodeIn)).size === nodes.length, "gives a node two priorities"),
    'The only nodes that it may run on, each with a priority if you like, as in `"pve1:2"`. HA migrates a VM that is elsewhere. `[]` means any.',
  ),
  maxRestart: optional(integer(0, 10), "How often a failed start is tried again on the same node. Default: 1."),
  maxRelocate: optional(integer(0, 10), "How many other nodes are tried then. Default: 1."),
});

const balloon = withType(
  z.union([z.literal(false).transform(() => 0), z.literal(0), size], "must be a size, or false"),
  "Size | false",
);

const vlanRange = normalised(nameOrId, (typed) => {
  const ends = typed.split("-").map((each) => (/^\s*\d+\s*$/.test(each) ? Number(each) : NaN));
  if (ends.length > 2 || !ends.every((id) => id >= 1 && id <= 4094) || ends[0]! >= (ends[1] ?? Infinity))
    throw new Mistake('must be a VLAN from 1 to 4094, or a range such as "100-199"');
  return ends.join("-");
});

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
  scsiController: optional(
    oneOf("virtio-scsi-single", "virtio-scsi-pci", "lsi", "lsi53c810", "megasas", "pvscsi"),
    'A new VM has `"virtio-scsi-single"`. A change restarts.',
  ),
  balloon: optional(
    balloon,
    "The least memory that the guest keeps when its node runs short, or `false` for no balloon. Changes live, but to or from `false` it restarts.",
  ),
  protection: optional(z.boolean(), "Makes Proxmox refuse to remove the VM or any of its drives. Changes live."),
  ha: optional(ha, "Puts the VM under HA: `{}` is enough. It takes `Sys.Console` and `Sys.Audit` on `/`."),
  firewall: optional(firewallBlock, "Its own firewall's options and rules."),
  config: optional(
    rawConfig,
    "Raw keys of the VM's config, such as `watchdog`. A change restarts, unless Proxmox applies that key at once.",
  ),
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
  trunks: optional(
    listOf(vlanRange),
    'The only VLANs that reach the guest with their tags, such as `[10, "100-199"]`. `[]` means all. Changes live.',
  ),
});
