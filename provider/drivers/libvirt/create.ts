import { randomUUID } from "node:crypto";
import { SteadyError } from "../../errors";
import { refuseIfAny } from "../../schema/problem";
import type { NewVm, Reporter } from "../contract";
import type { Disk, VmRef } from "../model";
import { setFirmware } from "./boot";
import { familyOf } from "./capacity";
import { makeOwn, sharedDisk, sharedWithSource } from "./clone";
import { addDisk, editDisk } from "./device-settings";
import { diskElements, findDiskElement, setDiskSource } from "./devices";
import { addDefaultDisplay } from "./display";
import type { Host } from "./host";
import { newStem, note, notesOf, setRecord } from "./metadata";
import { completeNotes, updateNotes } from "./notes";
import { type Domain, fromDefinition } from "./observe";
import { redefine } from "./redefine";
import { XmlFlag } from "./rpc/domains";
import { AT_CREATION, vmSetting, writeSettings } from "./settings";
import { isLinked, type LibvirtSource, volumeToCopy } from "./sources";
import { poolOf } from "./storage";
import { validateSettings } from "./validate";
import type { Recipe, Volumes } from "./volumes";
import { add, adopt, all, type Element, ensure, parseXml, read, remove, serialise, set } from "./xml";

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

async function blueprint(
  host: Host,
  request: NewVm<LibvirtSource>,
  uuid: string,
  forReal: boolean,
): Promise<Blueprint> {
  const { source } = request;
  const stem = newStem(request.name, uuid);
  const domain = source?.domain ? await copyOf(host, source.domain, stem, forReal) : await blank(host, request);
  set(ensure(domain, "name"), {}, request.name);
  set(ensure(domain, "uuid"), {}, uuid);
  setRecord(domain, request.record);
  note(domain, { stem, made: [], unfinished: undefined });
  const keys = AT_CREATION.filter((key) => !source?.domain || vmSetting(key).atCreation !== "unless cloned");
  const given = keys.map((key) => ({ key, to: request.settings[key] })).filter(({ to }) => to !== undefined);
  refuseIfAny(writeSettings(domain, given));
  if (!source?.domain) addDefaultDisplay(domain);
  if (!source) return { domain, disks: [] };
  const shared = request.settings["libvirt.devices"] === undefined && sharedDisk(domain);
  if (shared) {
    const remedy = "Declare the clone's own libvirt.devices, or take that disk off the source";
    refuseIfAny([{ path: "source", message: `has a disk that its clones would all write to, ${shared}. ${remedy}` }]);
  }

  const { bus = "virtio", slot = 0, size = 0, settings = {} } = request.bootDisk ?? {};
  const originals = source.domain?.stored.disks ?? [{ volume: source.volume.id, bus, slot, size, settings }];
  const disks: Blueprint["disks"] = [];
  for (const [index, original] of originals.entries()) {
    const format = String((index === 0 && settings["libvirt.format"]) || "qcow2");
    const from = source.domain && index > 0 ? await volumeToCopy(host, source.domain, original) : source.volume;
    const volume = `${request.storage ?? poolOf(from.id)}/${stem}.${index === 0 ? "boot0" : `disk${index}`}.${format}`;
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
  // Secure Boot takes a mode of the CPU that only q35 has.
  const usual = arch === "aarch64" ? "virt" : settings.secureBoot ? "q35" : "";
  if (usual === "q35") set(ensure(domain, "os/type"), { machine: usual });
  if (["q35", "virt"].includes(familyOf(String(settings["libvirt.machine"] ?? usual)))) {
    const devices = ensure(domain, "devices");
    add(devices, "controller", { type: "pci", model: "pcie-root", index: 0 });
    for (let port = 0; port < EXPRESS_PORTS; port++)
      add(devices, "controller", { type: "pci", model: "pcie-root-port" });
  }
  return domain;
}

/** Only a login that may write is shown a console's password. A preview does without it. */
async function copyOf(host: Host, source: Domain, stem: string, forReal: boolean): Promise<Element> {
  const domain = parseXml(await host.domains.xml(source.uuid, XmlFlag.inactive | (forReal ? XmlFlag.secure : 0)));
  makeOwn(domain, stem, source.foreignSeed);
  return domain;
}

function attach(domain: Element, { disk, recipe, element }: Blueprint["disks"][number], path: string): void {
  if (!element) return void add(addDisk(domain, disk, path, recipe.format), "boot", { order: 1 });
  const copy = adopt(ensure(domain, "devices"), element);
  setDiskSource(copy, path, recipe.format);
  editDisk(domain, copy, disk);
}

export async function draft(host: Host, request: NewVm<LibvirtSource>): Promise<Domain> {
  const { domain, disks } = await blueprint(host, request, randomUUID(), false);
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
  const vm = fromDefinition(domain, { pools, sizes, node: await host.name(), autostart: false, covered: [] });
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
  const { domain, disks } = await blueprint(host, request, uuid, true);
  if (!request.settings["libvirt.type"] && !request.source?.domain && read(domain, "@type") === "qemu") {
    reporter.warn(
      'this host has no KVM, so the VM is emulated, and slow. Set libvirt.type to "qemu" if that is meant.',
    );
  }
  const shared = sharedWithSource(domain);
  if (shared.length > 0) reporter.warn(`it shares ${shared.join(", ")} with its source, so the two can't run at once.`);

  const planned = disks.flatMap(({ disk }) => disk.volume ?? []);
  if (unfinished) {
    await completeNotes(host, unfinished, { creation: true, swaps: [] });
    await updateNotes(host, uuid, (notes) => ({ unfinished: [...new Set([...(notes.unfinished ?? []), ...planned])] }));
  } else {
    note(domain, { unfinished: planned });
    if (await host.domains.named(request.name))
      throw new SteadyError("refused", "name: another VM has just taken it. Choose another, or use adopt.");
    await host.domains.define(serialise(domain), false);
  }
  if (disks.length === 0) return made;

  const paths: string[] = [];
  for (const { disk, recipe } of disks) paths.push((await volumes.make(disk.volume ?? "", recipe, reporter)).path);
  await redefine(host, uuid, (defined) => {
    if (diskElements(defined).length > 0) return;
    for (const [index, each] of disks.entries()) attach(defined, each, paths[index] ?? "");
    // An earlier attempt may have begun other volumes, as in another pool. Those stay noted, and go with the VM.
    note(defined, { unfinished: notesOf(defined).unfinished?.filter((id) => !planned.includes(id)) });
    if (all(defined, "devices/disk/boot").length > 0) remove(...all(defined, "os/boot"));
    // A copy of a VM gets its card only now. Any earlier, libvirt could give the card the PCI address of a disk.
    addDefaultDisplay(defined);
  });
  return made;
}
