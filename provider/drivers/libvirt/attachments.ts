import type { PciSettingKey, UsbSettingKey } from "../../schema/attachments";
import type { NewAttachment } from "../contract";
import {
  type Attachment,
  type AttachmentChange,
  type Disk,
  type Effect,
  LIVE,
  never,
  STAGED,
  type Value,
} from "../model";
import { familyOf } from "./capacity";
import { cdElements, isRaw, ownSeedElement, scsiController, setDiskSource, sourceOf, targetOf } from "./devices";
import type { RuledVm } from "./platform";
import { pathOfVolume, type Pool } from "./storage";
import { add, all, type Element, ensure, first, read, remove, set } from "./xml";

// CD drives and the host's PCI and USB devices in a definition. A device of the host has no slot, so what identifies it is
// its place.

const PCI_PARTS = ["domain", "bus", "slot", "function"];
/** IDE on the old chipset, which has no SATA. The other names are ones that disks never get. */
const IDE_DRIVES = ["hdc", "hdd", "hdb", "hda"];
const OTHER_DRIVES = ["sdza", "sdzb", "sdzc", "sdzd"];
const SATA_PORTS = [5, 4, 3, 2, 1, 0];

type Entry =
  { read: (device: Element) => Value; write: (device: Element, value: Value) => unknown } | { always: Value };

const hex = (device: Element, path: string, width: number): string =>
  Number(read(device, `source/${path}`))
    .toString(16)
    .padStart(width, "0");

const TABLES: Record<"pci" | "usb", Record<string, Entry>> = {
  pci: {
    address: {
      read(device) {
        const [domain, bus, slot, rest] = PCI_PARTS.map((part, index) =>
          hex(device, `address@${part}`, [4, 2, 2, 1][index]!),
        );
        return `${domain}:${bus}:${slot}.${rest}`;
      },
      write(device, address) {
        const numbers = String(address).split(/[:.]/);
        set(
          ensure(device, "source/address"),
          Object.fromEntries(PCI_PARTS.map((part, index) => [part, `0x${numbers[index]}`])),
        );
      },
    },
    romBar: {
      read: (device) => read(device, "rom@bar") !== "off",
      write: (device, on) =>
        on ? first(device, "rom")?.removeAttribute("bar") : set(ensure(device, "rom"), { bar: "off" }),
    },
    mapping: { always: "" },
    pcie: { always: false },
    primaryGpu: { always: false },
    mdev: { always: "" },
  } satisfies Record<PciSettingKey, Entry>,
  usb: {
    id: {
      read: (device) =>
        first(device, "source/vendor") ? `${hex(device, "vendor@id", 4)}:${hex(device, "product@id", 4)}` : "",
      write(device, id) {
        const [vendor, product] = String(id).split(":");
        remove(first(device, "source"));
        set(ensure(device, "source/vendor"), { id: `0x${vendor}` });
        set(ensure(device, "source/product"), { id: `0x${product}` });
      },
    },
    port: { always: "" },
    mapping: { always: "" },
    usb3: { always: false },
  } satisfies Record<UsbSettingKey, Entry>,
};

function placeOfHostDevice({ kind, settings }: NewAttachment): string {
  return `${kind} ${String(settings.address ?? settings.id)}`;
}

function describeAll(domain: Element, pools: Pool[]): [Attachment, Element][] {
  const drives = cdElements(domain)
    .filter((cd) => cd !== ownSeedElement(domain))
    .map((cd): [Attachment, Element] => {
      const source = sourceOf(cd, pools) ?? "";
      const alias = source ? pathOfVolume(source, pools) : undefined;
      return [{ kind: "cdrom", place: read(cd, "target@dev") ?? "", settings: { source }, alias }, cd];
    });
  const hostDevices = all(domain, "devices/hostdev").flatMap((device): [Attachment, Element][] => {
    const kind = read(device, "@type");
    if ((kind !== "pci" && kind !== "usb") || isRaw(device)) return [];
    const values = Object.entries(TABLES[kind]).map(
      ([key, entry]) => [key, "read" in entry ? entry.read(device) : entry.always] as const,
    );
    const settings = Object.fromEntries(values);
    return [[{ kind, place: placeOfHostDevice({ kind, settings }), settings }, device]];
  });
  return [...drives, ...hostDevices];
}

export function readAttachments(domain: Element, pools: Pool[]): Attachment[] {
  return describeAll(domain, pools).map(([attachment]) => attachment);
}

export function findAttachmentElement(domain: Element, wanted: Attachment | undefined): Element | undefined {
  return describeAll(domain, []).find(([{ place }]) => place === wanted?.place)?.[1];
}

export function placeAttachment(
  wanted: NewAttachment,
  vm: RuledVm,
  taken: { places: string[]; disks: Disk[] },
): string | undefined {
  if (wanted.kind !== "cdrom") return placeOfHostDevice(wanted);
  const used = [
    ...taken.places,
    ...taken.disks.map(targetOf),
    ...vm.otherTargets.filter((name) => name !== wanted.place),
  ];
  const hasIde = familyOf(String(vm.stored.settings["libvirt.machine"] ?? "pc")) === "pc";
  return [...(wanted.place ? [wanted.place] : []), ...(hasIde ? IDE_DRIVES : OTHER_DRIVES)].find(
    (name) => !used.includes(name),
  );
}

export function classifyAttachment({ kind, from, to }: AttachmentChange): Effect {
  const { source, address } = to?.settings ?? {};
  if (kind === "cdrom") {
    if (source && !String(source).includes("/")) return never('must be "POOL/NAME", or a path on the host', "source");
    return from && to ? LIVE : STAGED;
  }
  for (const [key, entry] of Object.entries(TABLES[kind]))
    if ("always" in entry && to?.settings[key]) return never("is for Proxmox. Leave it out", key);
  if (address && !String(address).includes("."))
    return never(`must name one function on libvirt, as in "${String(address)}.0". Give each its own key`, "address");
  return STAGED;
}

export function editAttachment(domain: Element, { kind, from, to }: AttachmentChange, pools: Pool[]): void {
  const existing = findAttachmentElement(domain, from) ?? findAttachmentElement(domain, to);
  if (!to) return remove(existing);
  if (kind === "cdrom") return insertDisc(existing ?? addDrive(domain, to.place), to, pools);
  // Managed, so that libvirt takes it from its driver on the host at the start, and gives it back at the stop.
  const device =
    existing ?? add(ensure(domain, "devices"), "hostdev", { mode: "subsystem", type: kind, managed: "yes" });
  for (const [key, entry] of Object.entries(TABLES[kind])) {
    const value = to.settings[key];
    if ("write" in entry && value !== undefined && (!existing || value !== entry.read(device)))
      entry.write(device, value);
  }
}

export function insertDisc(drive: Element, { settings: { source } }: Attachment, pools: Pool[]): void {
  setDiskSource(drive, pathOfVolume(String(source), pools), "raw");
  if (!source) remove(first(drive, "source"));
}

/** An installer needs no driver for IDE or SATA. Machines of other architectures have neither. */
function addDrive(domain: Element, dev: string): Element {
  const devices = ensure(domain, "devices");
  const bus = dev.startsWith("hd") ? "ide" : read(domain, "os/type@arch") === "x86_64" ? "sata" : "scsi";
  const onSata = all(devices, "disk").filter((disk) => read(disk, "target@bus") === "sata");
  const port = SATA_PORTS.find((unit) => !onSata.some((disk) => Number(read(disk, "address@unit")) === unit));
  const drive = add(devices, "disk", { device: "cdrom" });
  add(drive, "target", { dev, bus });
  if (bus === "sata") add(drive, "address", { type: "drive", controller: 0, bus: 0, target: 0, unit: port });
  if (bus === "scsi")
    add(drive, "address", {
      type: "drive",
      controller: scsiController(domain),
      bus: 0,
      target: 2,
      unit: Math.max(OTHER_DRIVES.indexOf(dev), 0),
    });
  return drive;
}
