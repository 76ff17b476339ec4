import { diskElements, setSeed, sourceOf } from "./devices";
import { note, notesOf } from "./metadata";
import { all, childrenOf, type Element, first, read, remove, set } from "./xml";

// A clone has all that its source's definition has, except what has to be each VM's own.

/** libvirt makes these up afresh, or does without. */
const OWN_ELEMENTS = ["title", "devices/interface/mac", "devices/interface/target", "devices/tpm/backend/source"];
const OWN_ATTRIBUTES = {
  "devices/interface/virtualport/parameters": { interfaceid: undefined, instanceid: undefined },
  "devices/vsock/cid": { address: undefined, auto: "yes" },
};
const PORTS = ["serial", "parallel", "console", "channel"];

/** Turns a source's definition into a clone's, whose files on the host get `stem` in their names. */
export function makeOwn(domain: Element, stem: string, foreignSeed: string | undefined): void {
  remove(...OWN_ELEMENTS.flatMap((path) => all(domain, path)));
  for (const [path, attributes] of Object.entries(OWN_ATTRIBUTES))
    for (const element of all(domain, path)) set(element, attributes);
  for (const id of all(domain, "genid")) set(id, {}, "");
  remove(
    ...all(domain, "sysinfo/system/entry").filter((each) => ["uuid", "serial"].includes(read(each, "@name") ?? "")),
  );

  // Each VM needs its own file of UEFI variables. Keep that file's template, which has to match the firmware.
  const nvram = first(domain, "os/nvram");
  if (nvram?.hasAttribute("template")) set(nvram, { type: undefined }, "");
  else remove(nvram);

  for (const display of all(domain, "devices/graphics")) ownDisplay(display);
  for (const port of portsOf(domain)) ownPort(port, stem);
  if (notesOf(domain).stem) setSeed(domain, undefined, foreignSeed);
  note(domain, { template: undefined, disks: undefined, overlays: undefined, reserved: undefined });
}

function portsOf(domain: Element): Element[] {
  return childrenOf(first(domain, "devices")).filter(({ tagName }) => PORTS.includes(tagName));
}

function ownDisplay(display: Element): void {
  if (display.hasAttribute("port") || display.hasAttribute("tlsPort"))
    set(display, { port: undefined, tlsPort: undefined, autoport: "yes" });
  if (display.hasAttribute("websocket")) set(display, { websocket: -1 });
  for (const each of [display, ...all(display, "listen")]) set(each, { socket: undefined });
}

function ownPort(port: Element, stem: string): void {
  const type = read(port, "@type");
  const source = first(port, "source");
  const binds = type === "unix" && read(source, "@mode") !== "connect";
  // libvirt finds a place for a channel's socket by itself.
  if (binds && port.tagName === "channel") remove(source);
  else if (source?.hasAttribute("path") && (binds || type === "file"))
    set(source, { path: `${read(source, "@path")}.${stem}` });
  for (const log of all(port, "log")) set(log, { file: `${read(log, "@file")}.${stem}` });
}

/** What a clone can't have a copy of, so that it and its source can't run at the same time. */
export function sharedWithSource(domain: Element): string[] {
  const listening = portsOf(domain).filter(
    (port) => read(port, "@type") === "tcp" && read(port, "source@mode") === "bind",
  );
  const shared = [
    ...all(domain, "devices/hostdev").map((device) => `a ${read(device, "@type")} device of the host`),
    ...listening.map((port) => `TCP port ${read(port, "source@service")}`),
  ];
  return [...new Set(shared)];
}

/** A disk that isn't copied, such as one from `libvirt.devices`, and that both VMs would write to. */
export function sharedDisk(domain: Element): string | undefined {
  const copied = diskElements(domain);
  const isWritten = (disk: Element): boolean => !["readonly", "shareable", "transient"].some((tag) => first(disk, tag));
  const disks = all(domain, "devices/disk").filter((disk) => !copied.includes(disk) && isWritten(disk));
  return disks.map((disk) => sourceOf(disk, [])).find(Boolean);
}
