// What a VM and an imported template have in common.
import { z } from "zod";
import { type Block, block, optional, type SpecOf, withType } from "./declare";
import { imageLink } from "./links";
import { addressing, mac } from "./network";
import { optionsOf, type PlatformSchema } from "./platform";
import { integer, KIB, line, listOf, oneOf, prose, size } from "./scalars";

export const diskKey = z.string().regex(/^(?!nic\d+$)[A-Za-z][\w-]{0,19}$/, {
  error: 'must be up to 20 letters, digits, "-" or "_", begin with a letter, and not look like "nic0"',
});

export const cacheMode = withType(oneOf("none", "writethrough", "writeback", "directsync", "unsafe"), {
  is: "alias",
  name: "CacheMode",
  doc: "How the host caches a disk's writes.",
});

const blockDevice = line.refine(
  (path) => /^\/dev(\/[^\s,/]+)+$/.test(path) && !path.includes("/../"),
  'must be a path under /dev with no space or comma, such as "/dev/disk/by-id/ata-…"',
);

const serial = line.refine((text) => /^[\w.+-]{1,20}$/.test(text), 'must be up to 20 letters, digits and "_.+-"');

/** Every driver's table has an entry for each of these. */
export const diskSettings = {
  storage: optional(
    line,
    "Where it is kept. Default: the VM's `storage`. Proxmox moves it live, libvirt refuses a change, and HyperCore has none.",
  ),
  device: optional(
    blockDevice,
    'A block device of the host, such as `"/dev/disk/by-id/…"`, in place of `size`. It is never resized or erased, and dropping its key only detaches it. On Proxmox it takes a `root@pam` password login. It can\'t change.',
  ),
  serial: optional(
    serial,
    "The serial number that the guest sees. Default: the platform's, or ours. A change restarts.",
  ),
};

const diskShape = {
  size: optional(
    size,
    "Required for a new blank disk. It grows in place, live. Shrinking is refused, and a disk found larger is left so.",
  ),
  ...diskSettings,
  bus: optional(
    oneOf("virtio", "scsi", "sata", "ide"),
    'Default: `"scsi"` on Proxmox, and `"virtio"` elsewhere. HyperCore has only that and `"ide"`. A change restarts.',
  ),
  slot: optional(
    integer(0, 255),
    "Its place on the bus, from 0. It also picks out a disk that came with the VM. Default: the first free one. A change restarts; HyperCore refuses it.",
  ),
  source: optional(imageLink, "An image to fill it from, once. A change is refused."),
};

/** Every driver's table has an entry for each of these. */
export const nicSettings = {
  network: optional(
    line,
    'A Proxmox bridge (default `"vmbr0"`; changes live) or a libvirt network (default `"default"`; a change restarts).',
  ),
  vlan: optional(
    integer(0, 4094),
    "Its VLAN tag, or 0 for none, which is the default. Changes live on Proxmox, and restarts elsewhere.",
  ),
  model: optional(
    oneOf("virtio", "e1000", "e1000e", "rtl8139", "vmxnet3", "pcnet"),
    'Default: `"virtio"`. A change restarts.',
  ),
};

const nicShape = {
  slot: optional(
    integer(0, 31),
    "Which of the VM's NICs this is. Default: its place in the list. A change removes the NIC and adds another.",
  ),
  ...nicSettings,
  mac: optional(mac, "In any usual notation. Default: made up once. A change restarts."),
  ipv4: optional(
    addressing(4),
    "Set by cloud-init, so a later change needs `cloudInit.onChange`. Default: DHCP on the first NIC.",
  ),
  ipv6: optional(
    addressing(6),
    "Set by cloud-init, so a later change needs `cloudInit.onChange`. Default: the guest's own.",
  ),
};

/** The platforms join tags with "," or ";", and people paste them that way. */
const tags = listOf(line).transform((typed) => {
  const split = typed.flatMap((entry) => entry.split(/[,;]/)).map((tag) => tag.trim());
  return [...new Map(split.filter(Boolean).map((tag) => [tag.toLowerCase(), tag])).values()];
});

const description = prose(4 * KIB)
  .transform((text) => text.trim())
  .refine((text) => !text.includes("<!-- steadyvm:"), "must not hold the ownership record: leave out that comment");

/** Every driver's table has an entry for each of these. */
export const hardwareSettings = {
  cores: optional(
    integer(1, 4096),
    "The CPUs that the guest sees, in total. Required if the source has none to inherit. A change restarts, except a rise within `maxCores`.",
  ),
  memory: optional(
    size,
    'Such as `"8GiB"`. Required if the source has none to inherit. A change restarts, except a rise within `maxMemory`.',
  ),
  firmware: optional(oneOf("bios", "uefi"), 'Default: the source\'s, or `"bios"`. A change restarts.'),
  secureBoot: optional(
    z.boolean(),
    "With UEFI, boot only what Microsoft's keys have signed. Default: the source's, or `false`. On Proxmox a change restarts, with fresh UEFI variables. Elsewhere it is decided when the VM gets UEFI.",
  ),
  tpm: optional(z.boolean(), "An emulated TPM 2.0. Default: the source's, or none. A change restarts."),
  bootOrder: optional(
    listOf(line),
    'Keys of `disks` and `cdroms`, and NICs as `"nic0"`. Default: the boot disk, and on a new VM with no `source` its CDs after that. A change restarts.',
  ),
  description: optional(description, "Free text. Default: the source's. Changes live.", { alwaysLive: true }),
  tags: optional(tags, "Added to any that others gave it; one that you drop is removed. Changes live.", {
    alwaysLive: true,
  }),
};

export type DiskSpec = SpecOf<typeof diskShape>;
export type NicSpec = SpecOf<typeof nicShape>;

/** It also holds its platform's options, under the platform's name. So do its disks and NICs. */
export interface HardwareSpec extends SpecOf<typeof hardwareSettings> {
  disks?: Record<string, DiskSpec>;
  nics?: NicSpec[];
}

export function hardwareBlock(platforms: readonly PlatformSchema[]): Block<HardwareSpec> {
  const disk = block("DiskArgs", "One disk. What is left out stays as it is.", {
    ...diskShape,
    ...optionsOf(platforms, "disk"),
  });
  const nic = block("NicArgs", "One NIC. What is left out stays as it is, and it keeps its MAC across edits.", {
    ...nicShape,
    ...optionsOf(platforms, "nic"),
  });
  return block(
    "HardwareArgs",
    "What a VM and a template have in common. Only what is declared is managed: the rest keeps the source's value.",
    {
      ...hardwareSettings,
      disks: optional(
        z.record(diskKey, disk),
        "By a name of your choice; `boot` is the source's own. Adding one is live where the platform can. Dropping a key needs `deleteDisks`.",
      ),
      nics: optional(
        z.array(nic).max(32),
        "Entry *i* is the VM's NIC *i*, and edits the source's if it has one. Adding or removing one is live where the platform can.",
      ),
      ...optionsOf(platforms, "vm"),
    },
  );
}
