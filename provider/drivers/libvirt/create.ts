import { randomUUID } from "node:crypto";
import { SteadyError } from "../../errors";
import { refuseIfAny } from "../../schema/problem";
import type { NewVm, Reporter } from "../contract";
import type { Disk, VmRef } from "../model";
import { setFirmware } from "./boot";
import { familyOf } from "./capacity";
import { addDisk, editDisk } from "./device-settings";
import { diskElements, findDiskElement, setDiskSource, setSeed } from "./devices";
import { addDefaultDisplay } from "./display";
import type { Host } from "./host";
import { newStem, note, notesOf, setRecord, stemOf } from "./metadata";
import { type Domain, fromDefinition } from "./observe";
import { XmlFlag } from "./rpc/domains";
import { AT_CREATION, vmSetting, writeSettings } from "./settings";
import { isLinked, type LibvirtSource, poolVolume } from "./sources";
import { poolOf } from "./storage";
import { validateSettings } from "./validate";
import type { Recipe, Volumes } from "./volumes";
import { add, adopt, all, type Element, ensure, first, parseXml, read, remove, serialise, set } from "./xml";

/** What libvirt leaves out unless asked: ACPI for shutdown, an agent channel, entropy, a console. */
const BLANK = `<domain>
  <os><type>hvm</type></os>
  <features><acpi/></features>
  <clock offset="utc"/>
  <devices>
    <controller type="scsi" model="virtio-scsi" index="0"/>
    <channel type="unix"><target type="virtio" name="org.qemu.guest_agent.0"/></channel>
    <serial type="pty"/>
    <rng model="virtio"><backend model="random">/dev/urandom</backend></rng>
    <memballoon model="virtio"/>
  </devices>
</domain>`;

/** On PCI Express, each device that is plugged in later needs a port that was there at the start. */
const EXPRESS_PORTS = 16;

interface Blueprint {
  /** Without its disks. */
  domain: Element;
  disks: { disk: Disk; recipe: Recipe; element?: Element }[];
}

async function blueprint(host: Host, request: NewVm<LibvirtSource>, uuid: string): Promise<Blueprint> {
  const { source } = request;
  const domain = source?.domain ? await copyOf(host, source.domain) : await blank(host, request);
  set(ensure(domain, "name"), {}, request.name);
  set(ensure(domain, "uuid"), {}, uuid);
  setRecord(domain, request.record);
  note(domain, { stem: newStem(request.name, uuid), template: undefined });
  const keys = AT_CREATION.filter((key) => !source?.domain || vmSetting(key).atCreation !== "unless cloned");
  const given = keys.map((key) => ({ key, to: request.settings[key] })).filter(({ to }) => to !== undefined);
  refuseIfAny(writeSettings(domain, given));
  if (!source?.domain) addDefaultDisplay(domain);
  if (!source) return { domain, disks: [] };

  const { bus = "virtio", slot = 0, size = 0, settings = {} } = request.bootDisk ?? {};
  const originals = source.domain?.stored.disks ?? [{ volume: source.volume.id, bus, slot, size, settings }];
  const disks: Blueprint["disks"] = [];
  for (const [index, original] of originals.entries()) {
    const format = String((index === 0 && settings["libvirt.format"]) || "qcow2");
    const found = index === 0 ? source.volume : await poolVolume(host, original.volume ?? "", source.name);
    // A definition knows its disk's format. A pool only guesses it from content that the guest wrote.
    const from = source.domain ? { ...found, format: String(original.settings["libvirt.format"]) } : found;
    const volume = `${request.storage ?? poolOf(from.id)}/${stemOf(domain, uuid)}.${index === 0 ? "boot0" : `disk${index}`}.${format}`;
    const recipe = {
      format,
      from,
      size: index === 0 ? size : 0,
      linked: await isLinked(host, source, request.clone, format),
    };
    disks.push({
      disk: { ...original, volume, size: Math.max(recipe.size, from.size) },
      recipe,
      element: findDiskElement(domain, original),
    });
  }
  remove(...diskElements(domain));
  return { domain, disks };
}

async function blank(host: Host, { settings }: NewVm): Promise<Element> {
  const { arch, types } = await host.guests();
  const type = String(settings["libvirt.type"] ?? (types.includes("kvm") ? "kvm" : "qemu"));
  const domain = set(parseXml(BLANK), { type });
  set(ensure(domain, "os/type"), { arch });
  if (arch === "x86_64") add(ensure(domain, "features"), "apic");
  // QEMU's default CPU lacks instructions that current distributions need.
  if (type === "kvm") add(domain, "cpu", { mode: "host-passthrough" });
  if (arch === "aarch64") {
    // It has no BIOS, and libvirt's default CPU to emulate there is a 32-bit one.
    setFirmware(domain, "uefi");
    if (type !== "kvm") add(domain, "cpu", { mode: "maximum" });
  }
  if (["q35", "virt"].includes(familyOf(String(settings["libvirt.machine"] ?? (arch === "aarch64" ? "virt" : ""))))) {
    const devices = ensure(domain, "devices");
    add(devices, "controller", { type: "pci", model: "pcie-root", index: 0 });
    for (let port = 0; port < EXPRESS_PORTS; port++)
      add(devices, "controller", { type: "pci", model: "pcie-root-port" });
  }
  return domain;
}

/** The source's definition, without the parts that must be unique to each VM. */
async function copyOf(host: Host, source: Domain): Promise<Element> {
  const domain = parseXml(await host.domains.xml(source.uuid, XmlFlag.inactive));
  const own = ["title", "genid", "sysinfo", "os/smbios", "devices/interface/mac", "devices/interface/target"];
  const sockets = all(domain, "devices/channel").filter((channel) => read(channel, "@type") === "unix");
  remove(...own.flatMap((path) => all(domain, path)), ...sockets.map((channel) => first(channel, "source")));
  // Each VM needs its own file of UEFI variables. Keep that file's template, which has to match the firmware.
  const nvram = first(domain, "os/nvram");
  if (nvram?.hasAttribute("template")) set(nvram, { type: undefined }, "");
  else remove(nvram);
  for (const display of all(domain, "devices/graphics"))
    if (display.hasAttribute("port")) set(display, { port: undefined, autoport: "yes" });
  if (notesOf(domain).stem) setSeed(domain, undefined, source.foreignSeed);
  return domain;
}

function attach(domain: Element, { disk, recipe, element }: Blueprint["disks"][number], path: string): void {
  if (!element) return void add(addDisk(domain, disk, path, recipe.format), "boot", { order: 1 });
  const copy = adopt(ensure(domain, "devices"), element);
  setDiskSource(copy, path, recipe.format);
  editDisk(domain, copy, disk);
}

export async function draft(host: Host, request: NewVm<LibvirtSource>): Promise<Domain> {
  const { domain, disks } = await blueprint(host, request, randomUUID());
  const pools = await host.storage.pools(true);
  const homes = [...new Set([request.storage, ...disks.map(({ disk }) => poolOf(disk.volume ?? ""))])].filter(
    (each) => each !== undefined,
  );
  const unusable = (await Promise.all(homes.map((pool) => host.storage.unusable(pool)))).filter(
    (each) => each !== undefined,
  );

  for (const [index, nic] of all(domain, "devices/interface").entries())
    add(nic, "mac", { address: `52:54:00:00:00:${index + 10}` });
  for (const each of disks) attach(domain, each, each.disk.volume ?? "");
  const sizes = new Map(disks.map(({ disk }) => [disk.volume ?? "", disk.size]));
  const vm = fromDefinition(domain, { pools, sizes, node: await host.name(), autostart: false });
  const settings = { ...vm.stored.settings, ...request.settings };
  // Where UEFI is the default (aarch64), check that the host has it, though the program didn't ask for it.
  const isDefaultUefi = settings.firmware === "uefi" && !request.source?.domain;
  const given = AT_CREATION.filter(
    (key) => request.settings[key] !== undefined || (key === "firmware" && isDefaultUefi),
  );
  refuseIfAny([
    ...unusable.map((message) => ({ path: "storage", message })),
    ...(await validateSettings(host, { ...settings, name: request.name }, ["name", ...given])),
  ]);
  return vm;
}

/** Defines the domain before making its disks: the domain holds the record, so a killed run can be resumed. */
export async function create(
  host: Host,
  volumes: Volumes,
  request: NewVm<LibvirtSource>,
  unfinished: Domain | undefined,
  reporter: Reporter,
): Promise<VmRef> {
  const uuid = unfinished?.uuid ?? randomUUID();
  const made = { uuid, vmId: uuid };
  if (unfinished?.stored.disks.length) return made;
  const { domain, disks } = await blueprint(host, request, uuid);
  if (!request.settings["libvirt.type"] && !request.source?.domain && read(domain, "@type") === "qemu") {
    reporter.warn(
      'this host has no KVM, so the VM is emulated, and slow. Set libvirt.type to "qemu" if that is meant.',
    );
  }
  if (!unfinished) {
    if (await host.domains.named(request.name))
      throw new SteadyError("refused", "name: another VM has just taken it. Choose another, or use adopt.");
    await host.domains.define(serialise(domain), false);
  }
  if (disks.length === 0) return made;

  const paths = [];
  for (const { disk, recipe } of disks) paths.push((await volumes.make(disk.volume ?? "", recipe, reporter)).path);
  const defined = parseXml(await host.domains.xml(uuid, XmlFlag.inactive | XmlFlag.secure));
  if (diskElements(defined).length > 0) return made;
  for (const [index, each] of disks.entries()) attach(defined, each, paths[index] ?? "");
  if (all(defined, "devices/disk/boot").length > 0) remove(...all(defined, "os/boot"));
  // A copy of a VM gets its card only now. Any earlier, libvirt could give the card the PCI address of a disk.
  addDefaultDisplay(defined);
  await host.domains.define(serialise(defined), false);
  return made;
}
