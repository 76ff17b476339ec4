import type { Problem } from "../../schema/problem";
import {
  type AttachmentChange,
  type Change,
  diskAddress,
  type DiskChange,
  type GrowChange,
  type NicChange,
  pathOf,
  type SettingChange,
} from "../model";
import { settingsIn } from "../setting-table";
import { pcieInTheWay, printAttachment, readAttachments } from "./attachments";
import { type Cluster, unlessDenied, vmPath } from "./cluster";
import { DRAFT, isOn, isVmdk, NATURAL_ORDER, parseProperties, storageOf } from "./config";
import { DEFAULT_BRIDGE } from "./device-settings";
import { noStorageFor } from "./files";
import { HA, HaEntry } from "./ha-settings";
import { nodeIn, preferredNodes } from "./ha-nodes";
import { hostDiskTaken, pciDeviceTaken } from "./host-devices";
import { migrationObstacle } from "./migration-checks";
import { crowdedNotes } from "./notes-room";
import type { ProxmoxVm } from "./observe";
import { missingPrivileges, writersPrivileges } from "./privileges";
import { CHECKED_UP_TO, rawProblem } from "./raw-checks";
import { isHostDevice, RAW } from "./raw-settings";
import { protectsTooSoon } from "./rules";
import { asList, asText } from "./setting";
import { configKeyOf, valuesAfter } from "./settings";
import { describeSnapshot, readSnapshots } from "./snapshots";
import { type ProxmoxSource, routeFor } from "./sources";
import { snapshotsHolding } from "./usage";
import { attachmentProblem } from "./validate-devices";

// Look-ups that tell in preview what would fail in `up`. They need only read rights.

const ROOT = "root@pam";
/** Keys that no privilege covers. */
const ROOT_ONLY = /^(args|affinity|arch|hookscript|hugepages|keephugepages|ivshmem|vmgenid|parallel\d)$/;
const BLOCK_STORAGES = ["lvmthin", "zfspool", "zfs", "rbd", "iscsi", "iscsidirect"];

function offer(names: string[]): string {
  return names.length > 0 ? `It sees ${[...names].sort().join(", ")}` : "It sees none";
}

export async function nodeProblem(cluster: Cluster, node: string): Promise<string | undefined> {
  const nodes = await cluster.nodes.recent();
  const found = nodes.find((row) => row.node === node);
  if (!found)
    return `there is no node "${node}". The nodes are ${nodes
      .map((row) => row.node)
      .sort()
      .join(", ")}`;
  return found.status === "offline" ? `${node} is offline` : undefined;
}

export async function poolProblem(cluster: Cluster, pool: string): Promise<string | undefined> {
  const pools = (await cluster.pools.recent()).map(({ poolid }) => poolid);
  if (pools.includes(pool)) return undefined;
  return `there is no pool "${pool}", or this login lacks Pool.Audit on /pool/${pool}. ${offer(pools)}`;
}

export async function storageProblem(
  cluster: Cluster,
  node: string,
  name: string,
  format?: unknown,
): Promise<string | undefined> {
  const storages = await cluster.storagesFor(node, "images");
  const found = storages.find(({ storage }) => storage === name);
  if (found)
    return format === "qcow2" && BLOCK_STORAGES.includes(found.type) ? `${name} can't hold qcow2: use raw` : undefined;
  const hidden = `or this login lacks Datastore.Audit on /storage/${name}`;
  return `${node} has no storage "${name}" that takes disks, ${hidden}. ${offer(storages.map(({ storage }) => storage))}`;
}

export async function coresProblem(cluster: Cluster, node: string, cores: number): Promise<string | undefined> {
  const { maxcpu = Infinity } = (await cluster.nodes.recent()).find((row) => row.node === node) ?? {};
  return cores > maxcpu ? `${cores} is more than the ${maxcpu} CPUs of ${node}` : undefined;
}

/** Proxmox accepts a machine version that is newer than the node's QEMU, and then can't start the VM. */
export async function machineProblem(cluster: Cluster, node: string, value: string): Promise<string | undefined> {
  const versionIn = (text: string): string => /\d+\.\d+/.exec(text)?.[0] ?? "";
  const wanted = versionIn(value);
  if (!wanted) return undefined;
  const offered = await cluster.machinesOn(node).recent();
  const newest = offered
    .map(({ version }) => versionIn(version))
    .sort(NATURAL_ORDER.compare)
    .at(-1);
  if (!newest || NATURAL_ORDER.compare(wanted, newest) <= 0) return undefined;
  return `${node} runs machine versions up to ${newest}. Choose one of those, or upgrade the node`;
}

export async function bridgeProblem(cluster: Cluster, node: string, bridge: string): Promise<string | undefined> {
  const bridges = (await cluster.bridgesOn(node).recent().catch(unlessDenied))?.map(({ iface }) => iface);
  if (!bridges || bridges.includes(bridge)) return undefined;
  const hidden = `or this login lacks SDN.Use on /sdn/zones/localnetwork/${bridge}`;
  return `${node} has no bridge "${bridge}", ${hidden}. ${offer(bridges)}`;
}

export async function validate(cluster: Cluster, vm: ProxmoxVm, changes: Change<ProxmoxSource>[]): Promise<Problem[]> {
  const move = changes.find((change): change is SettingChange => change.kind === "setting" && change.key === "node");
  const node = String(move?.to ?? vm.node);
  const unusable = move && (await nodeProblem(cluster, node));
  if (unusable) return [{ path: "node", message: unusable }];

  const check = new Check(cluster, vm, node, changes);
  const found = changes.map(async (change) => {
    const [message, field] = (await check.of(change)) ?? [];
    return message ? [{ path: field ? `${pathOf(change)}.${field}` : pathOf(change), message }] : [];
  });
  const problems = (await Promise.all([...found, missingPrivileges(cluster, vm, changes)])).flat();
  return [...problems, ...crowdedNotes(vm, changes)];
}

type Finding = [message: string | undefined, field?: string] | undefined;

class Check {
  constructor(
    private readonly cluster: Cluster,
    private readonly vm: ProxmoxVm,
    /** Where the VM will be. */
    private readonly node: string,
    private readonly all: Change[],
  ) {}

  async of(change: Change<ProxmoxSource>): Promise<Finding> {
    const { cluster, node } = this;
    switch (change.kind) {
      case "setting":
        return [await this.setting(change)];
      case "nic":
        return (await this.trunks(change)) ?? [await this.nic(change), "network"];
      case "disk":
        if (change.to?.settings.device ?? change.keepsData) return [await this.hostDisk(change), "device"];
        return change.to && [await this.disk(change), "storage"];
      case "cdrom":
      case "pci":
      case "usb":
        return [await this.attachment(change), change.kind === "cdrom" ? "source" : undefined];
      case "grow":
        return [this.growth(change)];
      case "reseed":
        if (change.seed.via === "platform") return [this.snippetsInTheWay()];
        return (await cluster.storagesFor(node, "iso")).length > 0
          ? undefined
          : [await noStorageFor(cluster, node, "iso")];
      case "reimage":
        // An image that is yet to be imported is on no node.
        if ("node" in change.source) await routeFor(cluster, change.source, { ...change, node });
        return [change.storage && (await storageProblem(cluster, node, change.storage))];
      default:
        return undefined;
    }
  }

  /** A copy that we make is never a vmdk, so only a disk that stays where it is can be refused. */
  private growth({ key, disk }: GrowChange): string | undefined {
    const { vm, all } = this;
    const copied = all.some((change) =>
      change.kind === "disk"
        ? change.key === key && change.from?.settings.storage !== change.to?.settings.storage
        : change.kind === "reimage" && change.swap.previous === disk.volume,
    );
    const present = vm.stored.disks.find(({ volume }) => volume === disk.volume);
    if (vm.uuid === DRAFT || copied || !present || !isVmdk(present.volume)) return undefined;
    const command = `qm disk move ${vm.vmId} ${diskAddress(present)} ${storageOf(present.volume)} --format qcow2`;
    return `Proxmox can't grow a vmdk. Convert it with \`${command}\` on ${vm.node}, which keeps the old file as an unused disk`;
  }

  /** Proxmox moves no disk that a snapshot holds, and makes no template of a VM that has one. */
  private async snapshotsInTheWay(volumes?: string[]): Promise<string | undefined> {
    const { cluster, vm } = this;
    if (vm.uuid === DRAFT) return undefined;
    const snapshots = await readSnapshots(cluster.api, vmPath(vm));
    const names = volumes ? snapshotsHolding(snapshots, volumes) : snapshots.map(describeSnapshot);
    return names.length > 0 ? `can't change while the VM has ${names.join(", ")}. Delete that first` : undefined;
  }

  /** Only a replicated ZFS volume keeps its snapshots through a live migration. */
  private async snapshotsKeepItHere(): Promise<string | undefined> {
    const { cluster, vm } = this;
    const storages = await cluster.storagesOn(vm.node).recent();
    const stuck = storages.filter(({ shared, type }) => !shared && type !== "zfspool").map(({ storage }) => storage);
    const disks = vm.stored.disks.filter(({ volume }) => stuck.includes(storageOf(volume) ?? ""));
    const volumes = disks.flatMap(({ volume = "" }) => (vm.running || !volume.endsWith(".qcow2") ? volume : []));
    return volumes.length > 0 ? this.snapshotsInTheWay(volumes) : undefined;
  }

  private async setting(change: SettingChange): Promise<string | undefined> {
    const { cluster, node, vm, all } = this;
    const { key, to } = change;
    if (key === "node") return (await this.haKeepsItAway()) ?? this.destination();
    if (key === "template") return this.snapshotsInTheWay();
    if (key === "proxmox.pool") return to === undefined ? undefined : poolProblem(cluster, String(to));
    if (configKeyOf(key) === "machine") return pcieInTheWay(vm, all, to) ?? machineProblem(cluster, node, String(to));
    if (configKeyOf(key) === "protection" && isOn(asText(to ?? false))) return protectsTooSoon(vm, all);
    if (key === `${HA}nodes`) return this.haNodes(asList(to));
    if (key === "cores" || key === "maxCores") return coresProblem(cluster, node, Number(to));
    const name = configKeyOf(key) ?? "";
    const needsRoot = ROOT_ONLY.test(name) || [change.from, to].some((each) => isHostDevice(name, each));
    const denial = needsRoot ? await this.onlyRoot(name) : undefined;
    return denial ?? (key.startsWith(RAW) && to !== undefined ? this.rawValue(name, asText(to)) : undefined);
  }

  private async rawValue(key: string, value: string): Promise<string | undefined> {
    const { cluster, node } = this;
    const version = /\d+\.\d+/.exec(await cluster.version.recent())?.[0] ?? "";
    const mistake = NATURAL_ORDER.compare(version, CHECKED_UP_TO) <= 0 ? rawProblem(key, value) : undefined;
    const [device] = readAttachments({ [key]: value });
    return mistake ?? (device && attachmentProblem(cluster, node, device));
  }

  private async haNodes(entries: string[]): Promise<string | undefined> {
    const { cluster, vm, all } = this;
    const known = (await cluster.nodes.recent()).map(({ node }) => node);
    const stranger = entries.map(nodeIn).find((name) => !known.includes(name));
    if (stranger) return nodeProblem(cluster, stranger);
    const foreign = vm.ha && (await new HaEntry(cluster, vm.vmId).nodesProblem());
    if (foreign) return foreign;

    // HA tries a move that can't be made again and again, and may leave the VM off for it.
    const [target] = preferredNodes(entries);
    if (!target || vm.uuid === DRAFT || entries.map(nodeIn).includes(this.node)) return undefined;
    const obstacle = await new Check(cluster, vm, target, all).destination();
    return obstacle && `leaves out ${this.node}, so HA would move the VM. ${obstacle}`;
  }

  private async haKeepsItAway(): Promise<string | undefined> {
    const { cluster, node, vm, all } = this;
    return vm.ha && !(`${HA}nodes` in settingsIn(all)) ? new HaEntry(cluster, vm.vmId).moveProblem(node) : undefined;
  }

  private snippetsInTheWay(): string | undefined {
    const { user, network } = parseProperties(valuesAfter(this.vm, this.all)(`${RAW}cicustom`)?.toString());
    const snippet = user ?? network;
    return (
      snippet &&
      `would be ignored, since the VM's cicustom names ${snippet}. Remove that, or set cloudInit.via to "iso"`
    );
  }

  private async attachment({ from, to }: AttachmentChange): Promise<string | undefined> {
    const { cluster, node, vm } = this;
    const { place = "" } = to ?? from ?? {};
    const needsRoot = [from, to].some((device) => device && isHostDevice(place, printAttachment(device)));
    return (
      (needsRoot ? await this.onlyRoot(place) : undefined) ??
      (to && (await attachmentProblem(cluster, node, to))) ??
      (to && vm.running && pciDeviceTaken(cluster, { ...vm, node }, to))
    );
  }

  private async hostDisk({ from, to }: DiskChange): Promise<string | undefined> {
    const { cluster, node, vm, all } = this;
    const name = String(valuesAfter(vm, all)("name"));
    const taken = to?.volume && !from ? await hostDiskTaken(cluster, { ...vm, node }, name, to.volume) : undefined;
    return taken ?? this.onlyRoot("");
  }

  /** What the VM keeps using has to be on the other node too. */
  private async destination(): Promise<string | undefined> {
    const { cluster, node, vm, all } = this;
    const edited = new Set(
      all.flatMap((change) =>
        change.kind === "disk" ? [change.from?.id] : change.kind === "nic" ? [change.from?.mac] : [],
      ),
    );
    const checks = [
      ...(vm.uuid === DRAFT || node === vm.node
        ? []
        : [migrationObstacle(cluster, vm, node, all), this.snapshotsKeepItHere()]),
      ...vm.stored.disks
        .filter(({ id, settings }) => settings.storage && !edited.has(id))
        .map(({ settings }) => storageProblem(cluster, node, String(settings.storage))),
      ...vm.stored.nics
        .filter(({ mac }) => !edited.has(mac))
        .map((to) => this.nic({ kind: "nic", key: String(to.slot), to })),
    ];
    return (await Promise.all(checks)).find(Boolean);
  }

  private async onlyRoot(name: string): Promise<string | undefined> {
    const login = await this.cluster.api.caller();
    if (login === ROOT) return undefined;
    if (!(await writersPrivileges(this.cluster))) return undefined;
    const mapping = /^(hostpci|usb)/.test(name) ? "use a resource mapping, " : "";
    const remedy = `Log in that way, ${mapping}or set it by hand on the template and leave it out: clones keep it`;
    return `only ${ROOT} with its password may set this, which ${login} is not. ${remedy}`;
  }

  private async nic({ from, to }: NicChange): Promise<string | undefined> {
    const bridge = to && String(to.settings.network ?? DEFAULT_BRIDGE);
    if (!bridge || bridge === from?.settings.network) return undefined;
    return bridgeProblem(this.cluster, this.node, bridge);
  }

  /** Open vSwitch and SDN networks are of other types, and need no such option. */
  private async trunks({ to }: NicChange): Promise<Finding> {
    const { network = DEFAULT_BRIDGE, "proxmox.trunks": trunks } = to?.settings ?? {};
    if (asList(trunks).length === 0) return undefined;
    const bridges = await this.cluster.bridgesOn(this.node).recent().catch(unlessDenied);
    const bridge = bridges?.find(({ iface }) => iface === network);
    if (bridge?.type !== "bridge" || bridge.bridge_vlan_aware) return undefined;
    return [`needs ${bridge.iface} to be "VLAN aware". Turn that on under Network on ${this.node}`, "proxmox.trunks"];
  }

  private async disk({ from, to }: DiskChange): Promise<string | undefined> {
    const { cluster, node } = this;
    const { storage, "proxmox.format": format } = to?.settings ?? {};
    if (from && from.settings.storage === storage) return undefined;
    // One that was detached by hand comes back first, and then moves.
    const volume = from?.volume ?? (to?.id && storage && storageOf(to.volume) !== storage ? to.volume : undefined);
    const held = volume && (await this.snapshotsInTheWay([volume]));
    if (held) return held;
    const name = String(storage ?? (await cluster.defaultStorage(node)));
    return storageProblem(cluster, node, name, format === from?.settings["proxmox.format"] ? undefined : format);
  }
}
