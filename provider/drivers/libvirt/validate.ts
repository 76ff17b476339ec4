import { seedFiles } from "../../cloud-init/files";
import { failedAs, messageOf } from "../../errors";
import type { Problem } from "../../schema/problem";
import {
  type Change,
  type DiskChange,
  type GrowChange,
  type NicChange,
  pathOf,
  type SettingChange,
  type Settings,
  type Swap,
} from "../model";
import { findNicElement } from "./devices";
import type { Host } from "./host";
import type { Domain } from "./observe";
import { XmlFlag } from "./rpc/domains";
import { Code, ignoring } from "./rpc/errors";
import type { Network } from "./rpc/networks";
import { vmSetting, writeSettings } from "./settings";
import { coveredDisks, howToMerge, topOf } from "./snapshots";
import { isLinked, type LibvirtSource } from "./sources";
import { DEFAULT_POOL, poolOf } from "./storage";
import { historyOf, type Uses } from "./usage";
import { validateAttachment, validateHostDisk, validateReservation } from "./validate-devices";
import { parseXml, read } from "./xml";

// libvirt accepts many definitions that it then refuses to start. These checks find them before the VM is stopped.

const VLANS_ON_BRIDGES_SINCE = 11_000_000;

export async function validate(host: Host, vm: Domain, changes: Change<LibvirtSource>[]): Promise<Problem[]> {
  const transient = changes.length > 0 && (await whyTransient(host, vm));
  if (transient) return [{ path: "", message: transient }];
  const edits = changes.filter((change) => change.kind === "setting");
  const settings = { ...vm.stored.settings, ...Object.fromEntries(edits.map(({ key, to }) => [key, to])) };
  const found = await Promise.all([
    validateSettings(
      host,
      settings,
      edits.map(({ key }) => key),
    ),
    validateDependents(host, vm, edits),
    ...changes.map((change) => validateChange(host, vm, change)),
    validateReattached(host, vm, changes),
    validateTemplate(vm, changes, () => host.usage.asListed()),
  ]);
  return [...found.flat(), ...validateMacs(vm, changes)];
}

/** Such a domain has no stored definition, so it takes neither a change nor our record. */
export async function whyTransient({ domains, advice }: Host, { uuid, power }: Domain): Promise<string | undefined> {
  if (power === "stopped" || (await domains.isPersistent(uuid))) return undefined;
  return `It is a transient domain, which libvirt forgets when it stops. To make it persistent, ${advice.define(uuid)}`;
}

export async function validateSettings(host: Host, settings: Settings, changed: string[]): Promise<Problem[]> {
  if (changed.length === 0) return [];
  const guests = await host.guests();
  const [type, machine] = [String(settings["libvirt.type"]), String(settings["libvirt.machine"])];
  const knownMachine = guests.machines.includes(machine) ? machine : undefined;
  const limits = guests.types.includes(type) ? await host.limits(type, knownMachine) : undefined;
  return changed.flatMap((path) => {
    const message = vmSetting(path).check?.(settings[path], {
      ...guests,
      type,
      machine,
      firmware: settings.firmware,
      limits,
    });
    return message ? [{ path, message }] : [];
  });
}

/** Tries the changes on a copy of the definition. A draft has none, and had them tried when it was drafted. */
async function validateDependents(host: Host, vm: Domain, changes: SettingChange[]): Promise<Problem[]> {
  const sizing = changes.filter(({ key }) => vmSetting(key).sizes);
  if (sizing.length === 0) return [];
  const xml = await host.domains.xml(vm.uuid, XmlFlag.inactive).catch(ignoring(Code.noDomain));
  return xml ? writeSettings(parseXml(xml), sizing) : [];
}

async function validateChange(host: Host, vm: Domain, change: Change<LibvirtSource>): Promise<Problem[]> {
  const poolProblems = async (path: string, pool: unknown): Promise<Problem[]> => {
    const message = await host.storage.unusable(String(pool));
    return message ? [{ path, message }] : [];
  };
  const home = vm.stored.disks[0]?.settings.storage;
  try {
    switch (change.kind) {
      case "nic":
        return [...(await validateNic(host, vm, change)), ...(await validateReservation(host, vm, change))];
      case "cdrom":
      case "pci":
      case "usb":
        return await validateAttachment(host, change);
      case "disk": {
        if (!change.to || change.from) return [];
        if (change.to.settings.device) return await validateHostDisk(host, vm, change);
        // A disk that comes back is in the pool that it was made in, which may have been renamed or removed since.
        const pool = change.to.id ? poolOf(change.to.volume ?? "") : change.to.settings.storage;
        const isAttached = vm.stored.disks.some(({ volume }) => volume === change.to?.volume);
        const problems = pool === "" || isAttached ? [] : await poolProblems(`${pathOf(change)}.storage`, pool);
        return problems.length > 0 ? problems : await validateNewVolume(host, change);
      }
      case "grow":
        return await validateGrowth(host, vm, change);
      case "reimage": {
        const { source } = change;
        if (source.volume) await isLinked(host, source, change.clone, "qcow2");
        return change.storage ? await poolProblems("storage", change.storage) : [];
      }
      case "restore":
        return await validateOldBootDisk(host, vm, change.swap);
      case "reseed":
        seedFiles(change.seed);
        return vm.stored.disks.length > 0 ? await poolProblems("cloudInit", home ?? DEFAULT_POOL) : [];
      default:
        return [];
    }
  } catch (error) {
    if (!failedAs(error, "refused")) throw error;
    return [{ path: "", message: messageOf(error).replace(/\.$/, "") }];
  }
}

async function validateGrowth({ storage }: Host, vm: Domain, change: GrowChange): Promise<Problem[]> {
  const top = topOf(vm.covered, change.disk.volume);
  const problem = (message: string): Problem[] => [{ path: pathOf(change), message }];
  if (!poolOf(top)) return problem("the disk is in no storage pool, so libvirt can't grow it");
  // A disk whose file has gone reads as empty. So does one that is still to be made, which is not attached yet.
  const isEmpty = vm.stored.disks.some(({ volume, size }) => volume === change.disk.volume && size === 0);
  return isEmpty && (await storage.probe(top)) === "missing"
    ? problem(`the volume ${top} is gone. Put it back, or detach it to get a blank disk`)
    : [];
}

/** A VM that is off is not refused, since the update that fails still starts it. */
async function validateOldBootDisk({ storage }: Host, vm: Domain, { part, previous }: Swap): Promise<Problem[]> {
  if (part !== "boot" || !previous || vm.power === "stopped" || (await storage.probe(previous)) !== "missing")
    return [];
  const problem = `an unfinished run replaced the boot disk, and the old one, ${previous}, is gone`;
  return [{ path: "source", message: `${problem}. Declare that run's source again, and run \`pulumi up\`` }];
}

/** A new disk's volume would replace any volume that has its name. */
async function validateNewVolume(host: Host, change: DiskChange): Promise<Problem[]> {
  const { volume = "" } = change.to ?? {};
  if (change.again || !(await host.storage.find(volume))) return [];
  const remedy = "Choose another key, or delete that volume if nobody needs its data";
  return [{ path: pathOf(change), message: `${volume} exists already, and may hold data. ${remedy}` }];
}

/** A disk that has left the VM can be attached again only if nothing uses it. Often, a snapshot's overlay does. */
async function validateReattached(host: Host, vm: Domain, changes: Change[]): Promise<Problem[]> {
  const attached = [...vm.stored.disks, ...(vm.running?.disks ?? [])].map(({ volume = "" }) => volume);
  const returning = changes.flatMap((change) =>
    change.kind === "disk" &&
    change.again &&
    !change.from &&
    change.to?.id &&
    !vm.notes.overlays?.[change.to.volume ?? ""] &&
    !attached.includes(change.to.volume ?? "")
      ? [{ path: pathOf(change), volume: change.to.volume ?? "" }]
      : [],
  );
  if (returning.length === 0) return [];

  const volumes = returning.map(({ volume }) => volume);
  const uses = await host.usage.asListed();
  const live = parseXml(await host.domains.xml(vm.uuid, XmlFlag.live));
  const covered = await coveredDisks(host, [live], volumes);
  const problems: Problem[] = [];
  let advice = covered.length > 0 ? `. ${await howToMerge(host, vm, covered, uses)}` : "";
  for (const { path, volume } of returning) {
    if (covered.some((disk) => disk.volume === volume)) {
      problems.push({ path, message: `${volume} is under an external snapshot${advice}` });
      // One command merges all the disks, so it is printed once.
      advice = "";
      continue;
    }
    const [user] = uses.usersOf([volume], [historyOf(vm.uuid)]);
    if (user)
      problems.push({ path, message: `${volume} can't be attached again while ${user} uses it. Detach it there` });
  }
  return problems;
}

async function validateNic(host: Host, vm: Domain, change: NicChange): Promise<Problem[]> {
  const { from, to } = change;
  if (!to) return [];
  const problem = (field: string, message: string): Problem[] => [{ path: `${pathOf(change)}.${field}`, message }];
  const bridge = to.settings["libvirt.bridge"];
  if (bridge && (!to.settings.network || bridge !== from?.settings["libvirt.bridge"])) {
    if (!to.settings.vlan || (await canTagOnBridge(host, vm, from?.mac))) return [];
    return problem("vlan", "a host bridge can't tag before libvirt 11. For Open vSwitch, name a libvirt network on it");
  }
  const name = to.settings.network ?? (from || host.isSession ? undefined : "default");
  if (!name) {
    const isUserMode = !from && to.settings.vlan;
    return isUserMode ? problem("vlan", "a session's own network can't tag. Name a libvirt.bridge") : [];
  }

  const networks = await host.networks.active();
  const network = networks.find((each) => each.name === name);
  if (!network) return problem("network", await whyNoNetwork(host, String(name), networks));
  if (!to.settings.vlan || (await canTag(host, network))) return [];
  const takes = 'Open vSwitch, SR-IOV, or libvirt 11 and a network in "bridge" mode';
  return problem("vlan", `network "${network.name}" can't tag: that takes ${takes}`);
}

/** libvirt accepts two NICs with one MAC, and we could no longer tell them apart. */
function validateMacs({ stored }: Domain, changes: Change[]): Problem[] {
  const nics = changes.filter((change) => change.kind === "nic");
  const staying = stored.nics.filter(({ mac }) => !nics.some(({ from }) => from?.mac === mac));
  const clashing = nics.filter(
    ({ from, to }) => stored.nics.some(({ mac }) => mac === from?.mac) && staying.some(({ mac }) => mac === to?.mac),
  );
  const message = "is on another NIC of this VM, which the program doesn't declare. Declare that NIC, or detach it";
  return clashing.map((change) => ({ path: `${pathOf(change)}.mac`, message }));
}

export async function whyNoNetwork(host: Host, name: string, active: Network[]): Promise<string> {
  const missing = `there is no active network ${JSON.stringify(name)}`;
  if ((await host.networks.inactive()).some((each) => each.name === name))
    return `${missing}. To start it, ${host.advice.start({ kind: "net", name })}`;
  const names = active.map((each) => each.name).join(", ") || "none";
  return `${missing}. The active ones are: ${names}. For a host bridge, use libvirt.bridge`;
}

/** Before libvirt 11, the NIC itself has to say that its bridge is Open vSwitch. Only one made by another tool does. */
async function canTagOnBridge(host: Host, vm: Domain, mac: string | undefined): Promise<boolean> {
  if ((await host.version()) >= VLANS_ON_BRIDGES_SINCE) return true;
  if (!mac) return false;
  const nic = findNicElement(parseXml(await host.domains.xml(vm.uuid, XmlFlag.inactive)), mac);
  return read(nic, "virtualport@type") === "openvswitch";
}

/** As `virDomainActualNetDefValidate` decides at the start. A bridge that libvirt itself made, as for NAT, never can. */
async function canTag(host: Host, network: Network): Promise<boolean> {
  const xml = await host.networks.xml(network);
  const [mode = "", port] = [read(xml, "forward@mode"), read(xml, "virtualport@type")];
  if (["hostdev", "passthrough"].includes(mode)) return true;
  // With no bridge's name, this mode means macvtap.
  if (mode !== "bridge" || !read(xml, "bridge@name")) return false;
  return port ? port === "openvswitch" : (await host.version()) >= VLANS_ON_BRIDGES_SINCE;
}

/** A template's disks are the bases of its linked clones. */
export async function validateTemplate(vm: Domain, changes: Change[], survey: () => Promise<Uses>): Promise<Problem[]> {
  const risky = changes.find(
    (change) =>
      pathOf(change) === "template" ||
      ["grow", "reimage"].includes(change.kind) ||
      (change.kind === "disk" && !change.to),
  );
  if (!vm.stored.settings.template || !risky) return [];
  const volumes = vm.stored.disks.map(({ volume }) => topOf(vm.covered, volume));
  const users = (await survey()).usersOf(volumes, [vm.uuid, historyOf(vm.uuid)]);
  return users.length > 0
    ? [{ path: pathOf(risky), message: `can't change while ${users[0]} depends on this template. Make a new template` }]
    : [];
}
