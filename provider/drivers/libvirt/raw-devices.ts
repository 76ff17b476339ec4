import { RAW_ALIAS } from "./devices";
import { fitDefaultDisplay } from "./display";
import { note, notesOf } from "./metadata";
import { isSameDevice, sealDevice, unsealDevice } from "./passwords";
import { adopt, all, childrenOf, type Element, ensure, first, parseXml, read, remove, set } from "./xml";

// `libvirt.devices`. libvirt fills in and respells what it is given, so the declared text is kept in the notes, and
// each device is found again by an alias.

const TAKES_NO_ALIAS = ["graphics", "audio", "lease", "iommu", "panic", "emulator"];
const ONLY_ONE = ["memballoon", "emulator", "iommu", "vsock"];

function locate(domain: Element, xml: string, index: number): Element | undefined {
  const declared = parseXml(xml);
  const alias = read(declared, "alias@name") ?? RAW_ALIAS + index;
  const sameKind = childrenOf(first(domain, "devices")).filter(({ tagName }) => tagName === declared.tagName);
  if (ONLY_ONE.includes(declared.tagName)) return sameKind[0];
  if (!TAKES_NO_ALIAS.includes(declared.tagName)) return sameKind.find((each) => read(each, "alias@name") === alias);
  return sameKind.find((each) => !declared.hasAttribute("type") || read(each, "@type") === read(declared, "@type"));
}

function sealAll(domain: Element, devices: string[]): string[] {
  return devices.map((xml) => sealDevice(xml, read(domain, "uuid") ?? "draft"));
}

/** The declared devices that are still there. */
export function rawDevices(domain: Element): string[] {
  return sealAll(
    domain,
    (notesOf(domain).devices ?? []).filter((xml, index) => locate(domain, xml, index)),
  );
}

export function areSameDevices(declared: string[], observed: string[]): boolean {
  if (declared.length !== observed.length || checkRawDevices(declared)) return false;
  return declared.every((xml, index) => isSameDevice(xml, observed[index] ?? ""));
}

export function removeRawDevices(domain: Element, { except = [] }: { except?: string[] } = {}): void {
  const stays = (xml: string): boolean => except.some((declared) => areSameDevices([declared], [xml]));
  remove(...(notesOf(domain).devices ?? []).map((xml, index) => (stays(xml) ? undefined : locate(domain, xml, index))));
}

export function setRawDevices(domain: Element, declared: string[], passwords: Iterable<string>): void {
  removeRawDevices(domain);
  const unsealed = declared.map((xml) => unsealDevice(xml, passwords));
  for (const [index, { device }] of unsealed.entries()) {
    if (ONLY_ONE.includes(device.tagName)) remove(...all(domain, `devices/${device.tagName}`));
    if (!TAKES_NO_ALIAS.includes(device.tagName) && !first(device, "alias"))
      set(ensure(device, "alias"), { name: RAW_ALIAS + index });
    adopt(ensure(domain, "devices"), device);
  }
  note(domain, {
    devices: sealAll(
      domain,
      unsealed.map(({ noted }) => noted),
    ),
  });
  fitDefaultDisplay(domain);
}

export function checkRawDevices(declared: string[]): string | undefined {
  const index = declared.findIndex((xml) => !isOneDevice(xml));
  if (index < 0) return undefined;
  return `entry ${index} must be well-formed XML for one device, such as "<watchdog model='i6300esb'/>"`;
}

function isOneDevice(xml: string): boolean {
  try {
    return parseXml(xml).tagName !== "devices";
  } catch {
    return false;
  }
}
