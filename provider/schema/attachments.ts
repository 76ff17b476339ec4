// CD drives and the host's PCI and USB devices: keyed devices that hold none of the guest's data.
import { z } from "zod";
import { block, optional, type SpecOf } from "./declare";
import type { HardwareSpec } from "./hardware";
import { isoLink } from "./links";
import type { Rule } from "./problem";
import { line, Mistake, normalised } from "./scalars";

const key = z.string().regex(/^(?!nic\d+$|boot$)[A-Za-z][\w-]{0,19}$/, {
  error: 'must be up to 20 letters, digits, "-" or "_", begin with a letter, and not look like "boot" or "nic0"',
});

/** As `lspci -D` prints it. With no function, it stands for all the functions of a device. */
const pciAddress = normalised(line, (typed) => {
  const [, domain = "0000", rest] = /^(?:([\da-f]{4}):)?([\da-f]{2}:[01][\da-f](?:\.[0-7])?)$/i.exec(typed) ?? [];
  if (!rest) throw new Mistake('must be a PCI address, such as "0000:01:00.0"');
  return `${domain}:${rest}`.toLowerCase();
});

const usbId = normalised(line, (typed) => {
  const [, vendor, product] = /^(?:0x)?([\da-f]{4})\s*:\s*(?:0x)?([\da-f]{4})$/i.exec(typed) ?? [];
  if (!vendor) throw new Mistake('must be a vendor and a product, as `lsusb` prints them: "1a86:55d4"');
  return `${vendor}:${product}`.toLowerCase();
});

const usbPort = line.refine((port) => /^\d+-\d+(\.\d+)*$/.test(port), 'must be a bus and a port, such as "1-2.3"');
const plainName = line.refine((name) => /^[\w.:-]+$/.test(name), 'takes only letters, digits and "_.:-"');
const mapping = optional(plainName, "The name of a Proxmox resource mapping, which any login may be allowed to use.");

const cdrom = block("CdromArgs", "One CD drive.", {
  source: optional(
    isoLink,
    'A `DiskImport` with `as: "iso"`, or an ISO that is there: `"local:iso/NAME"` on Proxmox, `"POOL/NAME"` or a path on libvirt, and its name on HyperCore. Default: the drive is empty. Changes live.',
  ),
});

const pci = block("PciArgs", "One PCI device of the host. Give `address` or `mapping`. A change restarts.", {
  address: optional(
    pciAddress,
    'Such as `"0000:01:00.0"`. On Proxmox it takes a `root@pam` password login, and `"0000:01:00"` means all its functions.',
  ),
  mapping,
  romBar: optional(z.boolean(), "Show the guest its ROM. Default: `true`."),
  pcie: optional(z.boolean(), "Proxmox only: put it on PCI Express, which takes a q35 machine. Default: `false`."),
  primaryGpu: optional(z.boolean(), "Proxmox only: make it the guest's display. Default: `false`."),
  mdev: optional(plainName, "Proxmox only: the type of mediated device to make from it. Default: none."),
});

const usb = block("UsbArgs", "One USB device of the host. Give `id`, `port` or `mapping`.", {
  id: optional(
    usbId,
    'Its vendor and product, such as `"1a86:55d4"`. On Proxmox it takes a `root@pam` password login.',
  ),
  port: optional(usbPort, 'Proxmox only: whatever is in this port, such as `"1-2.3"`. It takes that login too.'),
  mapping,
  usb3: optional(z.boolean(), "Proxmox only: connect it to a USB 3 controller. Default: `false`."),
});

export const attachmentArguments = {
  cdroms: optional(
    z.record(key, cdrom),
    "By a name of your choice, which works in `bootOrder`. A new key takes a drive that has its ISO or is empty. Adding or dropping a drive restarts.",
  ),
  pci: optional(z.record(key, pci), "PCI passthrough, by a name of your choice. Adding or dropping one restarts."),
  usb: optional(
    z.record(key, usb),
    "USB passthrough, by a name of your choice. Changes live on Proxmox where it can, and restarts on libvirt.",
  ),
};

export type AttachmentsSpec = SpecOf<typeof attachmentArguments>;

/** The arguments that say which device is meant. Each device has one of them. */
export const IDENTIFIED_BY = { cdrom: ["source"], pci: ["address", "mapping"], usb: ["id", "port", "mapping"] };

/** Every driver that has the kind has a table with an entry for each of these. */
export type PciSettingKey = keyof typeof pci.shape;
export type UsbSettingKey = keyof typeof usb.shape;

export function attachmentRules(
  spec: AttachmentsSpec & Pick<HardwareSpec, "disks">,
  given: (path: string) => boolean,
): Rule[] {
  const hostDevices = (["pci", "usb"] as const).flatMap((kind) => {
    const devices = Object.entries<Record<string, unknown>>(spec[kind] ?? {});
    return devices.flatMap(([name, device], index): Rule[] => {
      const [path, fields] = [`${kind}.${name}`, IDENTIFIED_BY[kind]];
      const [field = "", other] = fields.filter((each) => device[each] ?? given(`${path}.${each}`));
      // A mapping may stand for several devices.
      const twin = field !== "mapping" && devices.slice(0, index).find(([, each]) => each[field] === device[field]);
      return [
        [!field, path, `needs one of ${fields.join(", ")}`],
        [other, `${path}.${other}`, `can't be combined with ${field}`],
        [device[field] && twin, `${path}.${field}`, `is taken by ${kind}.${twin ? twin[0] : ""}`],
      ];
    });
  });
  const drives = Object.keys(spec.cdroms ?? {});
  return [
    ...hostDevices,
    ...drives.map((name): Rule => [spec.disks?.[name], `cdroms.${name}`, "is a key of disks too"]),
  ];
}
