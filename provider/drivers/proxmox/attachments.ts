import type { PciSettingKey, UsbSettingKey } from "../../schema/attachments";
import type { VmRules } from "../contract";
import {
  type Attachment,
  type AttachmentChange,
  type AttachmentKind,
  type Change,
  diskAddress,
  type Effect,
  isAttachmentChange,
  LIVE,
  never,
  type ObservedVm,
  OFFLINE,
  STAGED,
  type Value,
} from "../model";
import {
  type Config,
  DRIVE_KEY,
  isOn,
  keysLike,
  NATURAL_ORDER,
  parseProperties,
  printProperties,
  type Properties,
  volumeIn,
} from "./config";
import { OTHER } from "./device-settings";
import { isCd, isCloudInitDrive, seedKey } from "./devices";
import { RAW } from "./raw-settings";
import { type After, asText, hotplugs } from "./setting";

// CD drives and the host's PCI and USB devices, between a config's text and the model.

const PREFIXES = { pci: "hostpci", usb: "usb" };
const numbered = (prefix: string, count: number): string[] =>
  Array.from({ length: count }, (_, index) => prefix + index);

/** In the order in which they are filled. An installer needs no driver for IDE or SATA. */
const PLACES: Record<AttachmentKind, string[]> = {
  cdrom: ["ide2", "ide0", "ide3", "ide1", ...numbered("sata", 6).reverse()],
  pci: numbered("hostpci", 16),
  usb: numbered("usb", 14),
};

interface Entry {
  /** Its name in the device's property string. */
  property: string;
  read: (text: string | undefined) => Value;
  write: (value: Value | undefined) => string | undefined;
}

const text = (property: string, read = (value: string): string => value): Entry => ({
  property,
  read: (value) => read(value ?? ""),
  write: (value) => value?.toString() || undefined,
});
const flag = (property: string, byDefault = false): Entry => ({
  property,
  read: (value) => (value === undefined ? byDefault : isOn(value)),
  write: (on = byDefault) => (on === byDefault ? undefined : asText(on)),
});
const USB_ID = /^(?:0x)?([\da-f]{4}):(?:0x)?([\da-f]{4})$/i;

const TABLES: Record<AttachmentKind, Record<string, Entry>> = {
  cdrom: {
    source: { ...text("", (volume) => (volume === "none" ? "" : volume)), write: (volume) => String(volume || "none") },
  },
  pci: {
    address: text("host", (address) => address.toLowerCase().replace(/^(?=\w\w:)/, "0000:")),
    mapping: text("mapping"),
    romBar: flag("rombar", true),
    pcie: flag("pcie"),
    primaryGpu: flag("x-vga"),
    mdev: text("mdev"),
  } satisfies Record<PciSettingKey, Entry>,
  usb: {
    id: text("host", (host) => USB_ID.exec(host)?.slice(1).join(":").toLowerCase() ?? ""),
    port: text("host", (host) => (USB_ID.test(host) ? "" : host)),
    mapping: text("mapping"),
    usb3: flag("usb3"),
  } satisfies Record<UsbSettingKey, Entry>,
};

function readAttachment(kind: AttachmentKind, place: string, config: Config): Attachment {
  const { "": head, size: _size, media: _media, ...named } = parseProperties(config[place], place);
  const properties: Properties = { [kind === "cdrom" ? "" : "host"]: head, ...named };
  const entries = Object.entries(TABLES[kind]);
  const other = Object.entries(properties).filter(([name]) => !entries.some(([, { property }]) => property === name));
  const settings = Object.fromEntries(entries.map(([name, { property, read }]) => [name, read(properties[property])]));
  return { kind, place, settings: { ...settings, [OTHER]: printProperties(Object.fromEntries(other)) } };
}

export function readAttachments(config: Config): Attachment[] {
  const isDrive = (key: string): boolean =>
    isCd(key, config[key]) && key !== seedKey(config) && !isCloudInitDrive(volumeIn(config, key));
  const hostDevices = (["pci", "usb"] as const).flatMap((kind) =>
    keysLike(config, new RegExp(`^${PREFIXES[kind]}\\d+$`))
      .filter((key) => !/^(host=)?spice\b/i.test(config[key] ?? ""))
      .map((key) => readAttachment(kind, key, config)),
  );
  return [
    ...keysLike(config, DRIVE_KEY)
      .filter(isDrive)
      .map((key) => readAttachment("cdrom", key, config)),
    ...hostDevices,
  ];
}

export function printAttachment({ kind, settings }: Attachment): string {
  const properties: Properties = {};
  for (const [name, { property, write }] of Object.entries(TABLES[kind]))
    properties[property] ??= write(settings[name]);
  return printProperties({
    ...properties,
    ...(kind === "cdrom" && { media: "cdrom" }),
    ...parseProperties(settings[OTHER]?.toString()),
  });
}

export const placeAttachment: VmRules["placeAttachment"] = ({ kind, place }, { stored }, { places, disks }) => {
  const taken = [...places, ...disks.map(diskAddress), stored.seed?.split("=")[0]];
  const isFree = (key: string): boolean =>
    !taken.includes(key) && (key === place || stored.settings[RAW + key] === undefined);
  return [...(place ? [place] : []), ...PLACES[kind]].find(isFree);
};

/** `after` gives a setting of the VM once all the changes are made. */
export function attachmentEffect({ kind, from, to }: AttachmentChange, vm: ObservedVm, after: After): Effect {
  const { source, pcie } = to?.settings ?? {};
  if (source && source !== from?.settings.source && !/^[\w.-]+:iso\/[^,]+$/.test(String(source)))
    return never('must name an ISO with its storage, as in "local:iso/installer.iso"', "source");
  const machine = String(after(`${RAW}machine`)) + String(after("proxmox.machine"));
  if (pcie && !machine.includes("q35")) return never('needs proxmox.machine: "q35"', "pcie");
  if (kind === "usb") return plugsUsb(vm) ? LIVE : STAGED;
  if (kind === "pci") return STAGED;
  // Proxmox would unplug a SCSI drive at once, whatever we asked for.
  return from && to ? LIVE : (from ?? to)?.place.startsWith("scsi") ? OFFLINE : STAGED;
}

/** Proxmox accepts another machine for a VM that has a device on PCI Express, and then can't start it. */
export function pcieInTheWay({ stored }: ObservedVm, all: Change[], machine: Value | undefined): string | undefined {
  const edited = all.filter(isAttachmentChange).map(({ from }) => from?.place);
  const device = stored.attachments?.find(({ place, settings }) => settings.pcie && !edited.includes(place));
  return device && !String(machine).includes("q35")
    ? `must be "q35" while ${device.place} is on PCI Express. Set its pcie to false too`
    : undefined;
}

/** As `vmconfig_hotplug_pending` decides. */
export function plugsUsb(vm: ObservedVm): boolean {
  const { "proxmox.osType": system, "proxmox.machine": machine } = (vm.running ?? vm.stored).settings;
  const version = /\d+\.\d+/.exec(String(machine))?.[0] ?? "7.1";
  return hotplugs(vm, "usb") && /^(l26|win(8|1\d))$/.test(String(system)) && NATURAL_ORDER.compare(version, "7.1") >= 0;
}
