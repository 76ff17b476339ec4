import { SteadyError } from "../../errors";
import type { ListedVm } from "../contract";
import { type Disk, diskAddress, type Power, type VmConfig } from "../model";
import { readAttachments } from "./attachments";
import { bootOrderOf } from "./boot";
import { readDisk, readNic } from "./device-settings";
import { diskElements, nicElements, readSeed, sourceOf } from "./devices";
import { findForeignSeed } from "./foreign-seeds";
import type { Host } from "./host";
import { freeSlots } from "./memory-slots";
import { type Notes, notesOf, recordOf, stemOf, type VolumeNotes } from "./metadata";
import { hasClearPassword } from "./passwords";
import type { RuledVm } from "./platform";
import { type DomainStats, Listing, XmlFlag } from "./rpc/domains";
import { Code, ignoring, ignoringRefusal } from "./rpc/errors";
import { readSettings, runningSettings } from "./settings";
import { type CoveredDisk, coveredDisks } from "./snapshots";
import { type Pool, poolOf, volumeAt } from "./storage";
import { all, type Element, first, parseXml, read } from "./xml";

export interface Domain extends RuledVm {
  /** The drive that holds another tool's seed. */
  foreignSeed?: string;
  asleep: boolean;
  covered: CoveredDisk[];
  notes: VolumeNotes & Pick<Notes, "reserved">;
  /** Whether its notes hold a device's password in clear, as release 0.1.0 wrote them. */
  showsPassword: boolean;
}

interface Facts {
  stats: DomainStats;
  autostart: boolean;
  saved: boolean;
  /** True if it comes from a list of all domains, and so may be a stranger's. */
  listed?: boolean;
  /** Its disks at an earlier look. */
  lastSeen?: Disk[];
}

const ASLEEP = 7;
/** By `virDomainState`. 0, "no state", is left out: it doesn't say whether the guest runs. */
const POWER: Record<number, Power> = {
  1: "running",
  2: "running", // blocked on a resource
  3: "paused",
  4: "stopping",
  5: "stopped",
  6: "crashed",
  [ASLEEP]: "paused",
};
/** By `virDomainPausedReason`: the pauses that end by themselves. */
const PASSING_PAUSES: Record<number, string> = {
  2: "migrating",
  3: "being saved",
  4: "being dumped",
  9: "taking a snapshot",
  11: "starting",
};

export function observe(host: Host, uuid: string, lastSeen?: Disk[]): Promise<Domain | undefined> {
  const { domains } = host;
  const look = async (): Promise<Domain | undefined> => {
    const [stats, autostart, saved] = await Promise.all([
      domains.stats(uuid),
      domains.autostarts(uuid),
      domains.hasSavedMemory(uuid),
    ]);
    return describe(host, uuid, { stats: stats.get(uuid) ?? {}, autostart, saved, lastSeen });
  };
  return look().catch(ignoring(Code.noDomain));
}

/** Lists all domains in three calls. A domain's XML is read only when `look` is called. */
export async function list(host: Host): Promise<ListedVm<Domain>[]> {
  const { domains } = host;
  const those = async (which: number): Promise<Set<string>> =>
    new Set((await domains.list(which)).map(({ uuid }) => uuid));
  const [stats, autostarting, saved] = await Promise.all([
    domains.stats(),
    those(Listing.autostarting),
    those(Listing.withSavedMemory),
  ]);
  return [...stats].map(([uuid, own]) => {
    const facts = { stats: own, autostart: autostarting.has(uuid), saved: saved.has(uuid), listed: true };
    return { vmId: uuid, look: () => describe(host, uuid, facts).catch(ignoring(Code.noDomain)) };
  });
}

async function describe(host: Host, uuid: string, facts: Facts): Promise<Domain> {
  const { stats, autostart, saved, listed, lastSeen = [] } = facts;
  const { domains, storage } = host;
  const state = Number(stats["state.state"] ?? 0);
  const reported = POWER[state];
  const up = reported !== "stopped";
  const [stored, guest, node, pools] = await Promise.all([
    domains.xml(uuid, XmlFlag.inactive).then(parseXml),
    up
      ? domains.xml(uuid, XmlFlag.live).then(parseXml)
      : saved
        ? domains.savedXml(uuid).then(parseXml, ignoring(Code.wrongState))
        : undefined,
    host.name(),
    storage.pools(),
  ]);
  // Checked only now: a domain that was just deleted has no state either, and the calls above report that.
  if (!reported) throw unknownState(stored, state);
  // The domain may have stopped since its state was read. Its XML then has no id.
  const live = up && guest?.hasAttribute("id") ? guest : undefined;
  const power = live ? reported : saved && guest ? "saved" : "stopped";

  const definitions: [Element, ...Element[]] = guest ? [stored, guest] : [stored];
  // Release 0.1.0 didn't note the disks of a VM that it adopted.
  const unnoted = recordOf(stored) && !notesOf(stored).disks ? lastSeen.flatMap(({ volume }) => volume ?? []) : [];
  const covered = await coveredDisks(host, definitions, unnoted);
  const sizes = await sizesOf(host, stats, definitions, pools);
  // The CDs of VMs that we don't manage are not read: one on a dead NFS share would stall the run.
  const foreignSeed = listed && !recordOf(stored) ? undefined : await findForeignSeed(host, stored);
  // A VM that we made has no reservation but those in its notes. Any other may, if it is to be managed.
  const { reserved: noted = [], stem } = notesOf(stored);
  const mayHaveReservation = noted.length > 0 || (!stem && (!listed || recordOf(stored)));
  const reserved = mayHaveReservation ? await host.reservations.of(stored, !listed) : undefined;
  const surroundings = { pools, sizes, node, autostart, foreignSeed, covered, reserved };
  const vm = fromDefinition(stored, surroundings);
  return {
    ...vm,
    power,
    boot: live?.getAttribute("id") ?? undefined,
    running: guest && power !== "stopped" ? runningConfig(guest, stored, vm, surroundings) : undefined,
    busy: power === "paused" && state !== ASLEEP ? PASSING_PAUSES[Number(stats["state.reason"])] : undefined,
    asleep: state === ASLEEP,
    plugs: plugsOf(live),
  };
}

function unknownState(domain: Element, state: number): SteadyError {
  const name = JSON.stringify(read(domain, "name"));
  const remedy =
    "Try again. If the state stays, look at the VM on the host, and report it as a bug in pulumi-steadyvm.";
  return new SteadyError("refused", `libvirt reports an unknown power state (${state}) for VM ${name}. ${remedy}`);
}

/** What describing a domain takes, besides its XML. */
interface Surroundings {
  pools: Pool[];
  sizes: Map<string, number>;
  node: string;
  autostart: boolean;
  foreignSeed?: string;
  covered: CoveredDisk[];
  /** Addresses by MAC. */
  reserved?: Map<string, string>;
}

/** Describes a domain from its stored definition alone, as if it were off. */
export function fromDefinition(domain: Element, surroundings: Surroundings): Domain {
  const uuid = read(domain, "uuid") ?? "";
  const disks = diskElements(domain);
  const { unfinished, made, disks: noted, overlays, reserved, devices = [] } = notesOf(domain);
  return {
    uuid,
    vmId: uuid,
    power: "stopped",
    stored: configOf(domain, surroundings),
    record: recordOf(domain),
    recordReverts: true,
    stem: stemOf(domain, uuid),
    otherTargets: all(domain, "devices/disk").flatMap((disk) =>
      disks.includes(disk) ? [] : (read(disk, "target@dev") ?? []),
    ),
    foreignSeed: surroundings.foreignSeed,
    asleep: false,
    covered: surroundings.covered,
    notes: { unfinished, made, disks: noted, overlays, reserved },
    showsPassword: devices.some(hasClearPassword),
    plugs: plugsOf(undefined),
  };
}

function configOf(domain: Element, surroundings: Surroundings): VmConfig {
  const { pools, sizes, covered, foreignSeed, reserved = new Map<string, string>() } = surroundings;
  const attachments = readAttachments(domain, pools);
  const settings = readSettings(domain, surroundings);
  const disks = diskElements(domain).map((disk) => readDisk(disk, pools, sizes, covered));
  const boot = bootOrderOf(domain)
    .flatMap((name) => disks.filter((disk) => diskAddress(disk) === name))
    .slice(0, 1);
  return {
    settings,
    disks: [...new Set([...boot, ...disks])],
    nics: nicElements(domain).map((nic, slot) => readNic(nic, slot, reserved)),
    attachments: attachments.length > 0 ? attachments : undefined,
    seed: readSeed(domain, foreignSeed),
  };
}

function runningConfig(live: Element, definition: Element, { stored }: Domain, surroundings: Surroundings): VmConfig {
  // The guest has the addresses that were reserved when it started.
  const reserved = new Map(surroundings.reserved);
  for (const { mac } of notesOf(definition).reserved ?? []) reserved.delete(mac);
  for (const { mac, ip } of notesOf(live).reserved ?? []) reserved.set(mac, ip);
  const config = configOf(live, { ...surroundings, reserved });
  return {
    ...config,
    settings: runningSettings({ live, definition, stored: stored.settings, shown: config.settings }),
  };
}

async function sizesOf(
  host: Host,
  stats: DomainStats,
  definitions: Element[],
  pools: Pool[],
): Promise<Map<string, number>> {
  const sizes = new Map<string, number>();
  for (let index = 0; index < Number(stats["block.count"] ?? 0); index++) {
    const [path, capacity] = [stats[`block.${index}.path`], stats[`block.${index}.capacity`]];
    if (path && capacity) sizes.set(volumeAt(String(path), pools), Number(capacity));
  }
  // The statistics omit a disk that waits for the next start, and omit all disks while the domain is busy with a job.
  const volumes = new Set(definitions.flatMap(diskElements).flatMap((disk) => sourceOf(disk, pools) ?? []));
  for (const id of volumes) {
    if (!sizes.has(id) && poolOf(id)) sizes.set(id, (await host.storage.find(id).catch(ignoringRefusal))?.size ?? 0);
  }
  return sizes;
}

function plugsOf(live: Element | undefined): Domain["plugs"] {
  const controllers = all(live, "devices/controller");
  const addresses = [...(first(live, "devices")?.getElementsByTagName("address") ?? [])].filter(
    (each) => read(each, "@type") === "pci",
  );
  const onBus = (index: number): Element[] => addresses.filter((each) => Number(read(each, "@bus")) === index);
  const ports = controllers.filter((each) => read(each, "@model") === "pcie-root-port");
  // Each PCI Express device needs a port of its own. Plain PCI has 32 slots on one bus.
  const free = controllers.some((each) => read(each, "@model") === "pci-root")
    ? 30 - new Set(onBus(0).map((each) => read(each, "@slot"))).size
    : ports.filter((port) => onBus(Number(read(port, "@index"))).length === 0).length;
  const agent = all(live, "devices/channel").find((each) => read(each, "target@name") === "org.qemu.guest_agent.0");
  return {
    pci: first(live, "features/acpi") ? free : 0,
    scsi: controllers.some((each) => read(each, "@model") === "virtio-scsi"),
    balloon: Boolean(read(live, "devices/memballoon@model")?.startsWith("virtio")),
    agent: read(agent, "target@state") === "connected",
    slots: freeSlots(live),
  };
}
