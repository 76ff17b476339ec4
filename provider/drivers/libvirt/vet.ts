import { seedFiles } from "../../cloud-init/files";
import { failedAs, messageOf } from "../../errors";
import type { Problem } from "../../spec/problem";
import { type Change, type DiskChange, type NicChange, type ObservedVm, pathOf, type Settings } from "../model";
import type { Host } from "./host";
import { DEFAULT_POOL } from "./rules";
import { isLinked, type LibvirtSource } from "./sources";
import { poolOf } from "./storage";
import { all, type Element, parseXml, read } from "./xml";

// Define accepts much that start then refuses, so whatever a look-up can tell is checked while the VM still runs.

const VLANS_ON_BRIDGES_SINCE = 11_000_000;

export function nameProblems(name: string): Problem[] {
  const fits = !name.includes("/") && Buffer.byteLength(name) <= 200;
  return fits ? [] : [{ path: "name", message: 'must be at most 200 bytes long, with no "/"' }];
}

export async function vet(host: Host, vm: ObservedVm, changes: Change[]): Promise<Problem[]> {
  const edits = changes.filter((change) => change.kind === "setting");
  const settings = { ...vm.stored.settings, ...Object.fromEntries(edits.map(({ key, to }) => [key, to])) };
  const found = await Promise.all([
    vetSettings(
      host,
      settings,
      edits.map(({ key }) => key),
    ),
    ...changes.map((change) => vetChange(host, vm, change)),
    vetTemplate(host, vm, changes),
  ]);
  return found.flat();
}

export async function vetSettings(host: Host, settings: Settings, changed: string[]): Promise<Problem[]> {
  if (changed.length === 0) return [];
  const problems = changed.includes("name") ? nameProblems(String(settings.name)) : [];
  const check = (path: string, fine: unknown, message: string): void => {
    if (changed.includes(path) && !fine) problems.push({ path, message });
  };
  const { types, machines } = await host.guests();
  const [type, machine] = [String(settings["libvirt.type"]), settings["libvirt.machine"] as string | undefined];
  check("libvirt.type", types.includes(type), `this host offers only ${types.join(" and ")}`);
  check("libvirt.machine", machines.includes(machine ?? ""), `this host's QEMU has no such machine. Try "pc" or "q35"`);
  if (problems.length > 0 || !types.includes(type)) return problems;

  const limits = await host.limits(type, machine && machines.includes(machine) ? machine : undefined);
  if (!limits) return problems;
  const most = Number(read(limits, "vcpu@max") ?? Infinity);
  for (const key of ["cores", "libvirt.maxCores"])
    check(key, Number(settings[key]) <= most, `this host allows at most ${most}`);
  check(
    "firmware",
    settings.firmware !== "uefi" || offers(limits, "os", "firmware", "efi"),
    "this host has no UEFI firmware: install OVMF on it",
  );
  check(
    "tpm",
    !settings.tpm || offers(limits, "devices/tpm", "backendModel", "emulator"),
    "this host can't emulate a TPM: install swtpm on it",
  );
  const mode = all(limits, "cpu/mode").find((each) => read(each, "@name") === settings["libvirt.cpuMode"]);
  check("libvirt.cpuMode", read(mode, "@supported") !== "no", `is not on offer for a VM of type ${type}`);
  for (const [index, xml] of ((settings["libvirt.devices"] as string[] | undefined) ?? []).entries()) {
    check(
      "libvirt.devices",
      isOneDevice(xml),
      `entry ${index} must be well-formed XML for one device, such as "<watchdog model='i6300esb'/>"`,
    );
  }
  return problems;
}

function offers(limits: Element, path: string, name: string, value: string): boolean {
  const choices = all(limits, `${path}/enum`).find((each) => read(each, "@name") === name);
  return all(choices, "value").some((each) => each.textContent === value);
}

function isOneDevice(xml: string): boolean {
  try {
    return parseXml(xml).tagName !== "devices";
  } catch {
    return false;
  }
}

async function vetChange(host: Host, vm: ObservedVm, change: Change): Promise<Problem[]> {
  const poolProblems = async (path: string, pool: unknown): Promise<Problem[]> => {
    const message = await host.storage.unusable(String(pool));
    return message ? [{ path, message }] : [];
  };
  const home = vm.stored.disks[0]?.settings.storage;
  try {
    switch (change.kind) {
      case "nic":
        return await vetNic(host, change);
      case "disk":
        if (!change.to || change.from) return [];
        return [
          ...(change.to.id ? [] : await poolProblems(`${pathOf(change)}.storage`, change.to.settings.storage)),
          ...(await vetVolume(host, vm, change)),
        ];
      case "grow":
        return poolOf(change.disk.volume ?? "")
          ? []
          : [{ path: pathOf(change), message: "the disk is in no storage pool, so libvirt can't grow it" }];
      case "reimage": {
        const source = change.source as LibvirtSource;
        if (source.volume) await isLinked(host, source, change.clone, "qcow2");
        return change.storage ? await poolProblems("storage", change.storage) : [];
      }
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

/** A new disk's volume is made over whatever has its name, and one that comes back is attached as it is. */
async function vetVolume(host: Host, { stored, running }: ObservedVm, change: DiskChange): Promise<Problem[]> {
  const { id, volume = "" } = change.to ?? {};
  const problem = (message: string): Problem[] => [{ path: pathOf(change), message }];
  if (!change.again) {
    const remedy = "Delete that volume, or choose another key";
    return (await host.storage.find(volume)) ? problem(`${volume} exists already, and may hold data. ${remedy}`) : [];
  }
  if (!id || [...stored.disks, ...(running?.disks ?? [])].some((disk) => disk.volume === volume)) return [];
  // A snapshot's overlay is made behind the pool's back.
  for (const disk of stored.disks) if (poolOf(disk.volume ?? "")) await host.storage.findRefreshing(disk.volume ?? "");
  host.usage.changed();
  const users = await host.usage.usersOf(volume);
  const remedy = "If that is an external snapshot, merge it with `virsh blockcommit`. If not, detach it there";
  return users.length > 0 ? problem(`${volume} can't be attached again while ${users[0]} uses it. ${remedy}`) : [];
}

async function vetNic(host: Host, change: NicChange): Promise<Problem[]> {
  const { from, to } = change;
  const bridge = to?.settings["libvirt.bridge"];
  const name = to?.settings.network ?? (from || bridge || host.isSession ? undefined : "default");
  if (!to || !name || (bridge && bridge !== from?.settings["libvirt.bridge"])) return [];

  const networks = await host.activeNetworks();
  const network = networks.find((each) => each.name === name);
  if (!network) {
    const offer = `The active ones are: ${networks.map((each) => each.name).join(", ") || "none"}. For a host bridge, use libvirt.bridge`;
    return [
      { path: `${pathOf(change)}.network`, message: `there is no active network ${JSON.stringify(name)}. ${offer}` },
    ];
  }
  if (!to.settings.vlan) return [];
  const xml = await host.networkXml(network);
  const mode = read(xml, "forward@mode") ?? "";
  const tags =
    read(xml, "virtualport@type") === "openvswitch" ||
    ["hostdev", "passthrough"].includes(mode) ||
    (await host.version()) >= VLANS_ON_BRIDGES_SINCE;
  return tags
    ? []
    : [
        {
          path: `${pathOf(change)}.vlan`,
          message: `network "${network.name}" can't tag: before libvirt 11 that takes Open vSwitch or SR-IOV`,
        },
      ];
}

/** A template's disks are the bases of its linked clones. */
async function vetTemplate(host: Host, vm: ObservedVm, changes: Change[]): Promise<Problem[]> {
  const risky = changes.find(
    (change) =>
      pathOf(change) === "template" ||
      ["grow", "reimage"].includes(change.kind) ||
      (change.kind === "disk" && !change.to),
  );
  if (!vm.stored.settings.template || !risky) return [];
  const users = (
    await Promise.all(vm.stored.disks.map(({ volume = "" }) => host.usage.usersOf(volume, [vm.uuid])))
  ).flat();
  return users.length > 0
    ? [{ path: pathOf(risky), message: `can't change while ${users[0]} depends on this template. Make a new template` }]
    : [];
}
