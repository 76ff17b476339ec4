import type { Stop } from "../contract";
import { type Attachment, type Change, diskAddress, isAttachmentChange, isSwap, pathOf, type VmConfig } from "../model";
import { settingsIn } from "../setting-table";
import { route } from "./api";
import type { Cluster } from "./cluster";
import { type Config, keysLike, parseProperties, storageOf, UNUSED_KEY, VOLUME_KEY, volumeIn } from "./config";
import { isCloudInitDrive, seedKey } from "./devices";
import { says } from "./failures";
import { modelOf, type ProxmoxVm, rawConfigs, readConfigs } from "./observe";
import { hasOwnDrive } from "./own-drive";
import { writersPrivileges } from "./privileges";
import { ANYTHING } from "./replies";
import { configKeyOf, valuesAfter } from "./settings";
import { bridgeProblem, coresProblem, machineProblem } from "./validate";
import { hostDeviceProblem } from "./validate-devices";

// A running VM lives on without much that its next start would need. Lists hide what a login may not see, so a thing
// counts as missing only if the login would have seen it.

const FILE_STORAGES = ["dir", "nfs", "cifs", "cephfs"];
/** Some other storages give no format for a volume that is there. */
const NO_SUCH_FILE = /volume_size_info on .* failed - no format/;
const NO_SUCH_BLOCK_VOLUME = /Failed to find logical volume|dataset does not exist/;

/** `config` is what it is to start from, if that is not what is stored: a snapshot's. */
export async function validateStop(
  cluster: Cluster,
  vm: ProxmoxVm,
  stop: Stop,
  config?: Config,
): Promise<string | undefined> {
  const path = `/vms/${vm.vmId}`;
  if ((await writersPrivileges(cluster)) && !(await cluster.may(path, "VM.PowerMgmt")))
    return `Stopping it takes VM.PowerMgmt on ${path}, which this login lacks. Grant it.`;

  const changed = stop.changes.map(
    (change) => (change.kind === "setting" && configKeyOf(change.key)) || pathOf(change),
  );
  if (!stop.restarts) return undefined;
  const stored = config ?? (rawConfigs.get(vm) ?? (await readConfigs(cluster, vm))).stored;
  const model = modelOf(stored, vm);
  const node = String(settingsIn(stop.changes).node ?? vm.node);
  const after = valuesAfter({ stored: model }, stop.changes);
  // A move has checks of its own for networks and storages.
  const stays = node === vm.node;
  const problems = await Promise.all([
    changed.includes("machine") ? undefined : machineProblem(cluster, node, stored.machine ?? ""),
    coresProblem(cluster, node, Math.max(Number(after("cores")), Number(after("maxCores") ?? 0))),
    ...(stays ? keptBridges(model, stop.changes) : []).map((bridge) => missingBridge(cluster, node, bridge)),
    ...(stays ? keptVolumes(stored, stop.changes) : []).map((volume) => missingVolume(cluster, vm, volume)),
    ...(stays ? keptHostDevices(model, stop.changes) : []).map((device) => hostDeviceProblem(cluster, node, device)),
  ]);
  const problem = problems.find(Boolean);
  return problem && `It could not start again, so it is not stopped: ${problem}.`;
}

function keptBridges({ nics }: VmConfig, changes: Change[]): string[] {
  const leaving = changes
    .filter((change) => change.kind === "nic")
    .filter(({ from, to }) => from?.settings.network !== to?.settings.network)
    .map(({ from }) => from?.mac);
  const kept = nics.filter(({ mac, settings }) => settings.network && !leaving.includes(mac));
  return [...new Set(kept.map(({ settings }) => String(settings.network)))];
}

function keptHostDevices({ attachments = [] }: VmConfig, changes: Change[]): Attachment[] {
  const edited = changes.map((change) =>
    isAttachmentChange(change) ? change.from?.place : change.kind === "setting" && configKeyOf(change.key),
  );
  return attachments.filter(({ kind, place }) => kind !== "cdrom" && !edited.includes(place));
}

async function missingBridge(cluster: Cluster, node: string, bridge: string): Promise<string | undefined> {
  if (!(await bridgeProblem(cluster, node, bridge))) return undefined;
  // A network with another name may be in any zone.
  const path = bridge.startsWith("vmbr") ? `/sdn/zones/localnetwork/${bridge}` : "/sdn/zones";
  const problem = `${node} has no bridge "${bridge}" among its networks. Add it there, or move the NIC`;
  return (await cluster.may(path, "SDN.Use")) ? problem : undefined;
}

function keptVolumes(config: Config, changes: Change[]): string[] {
  const leaving = changes.flatMap((change) => {
    if (change.kind === "setting") return configKeyOf(change.key);
    if (isAttachmentChange(change)) return change.from?.place;
    if (isSwap(change)) return change.swap.disk ? diskAddress(change.swap.disk) : seedKey(config);
    return change.kind === "disk" && change.from && !change.to ? diskAddress(change.from) : [];
  });
  const stays = (key: string | undefined): boolean => !leaving.includes(key);
  const drives = keysLike(config, VOLUME_KEY).filter((key) => !UNUSED_KEY.test(key) && stays(key));
  // Proxmox builds its own cloud-init drive at each start, and reads the snippets for it.
  const readsSnippets = hasOwnDrive(config) && stays(seedKey(config)) && stays("cicustom");
  return [
    ...drives.map((key) => volumeIn(config, key)),
    ...(readsSnippets ? Object.values(parseProperties(config.cicustom)) : []),
    stays("hookscript") ? config.hookscript : undefined,
  ].flatMap((volume) => (volume && storageOf(volume) ? volume : []));
}

async function missingVolume(cluster: Cluster, { node }: ProxmoxVm, volume: string): Promise<string | undefined> {
  const name = storageOf(volume) ?? "";
  const storage = (await cluster.storagesOn(node).fresh()).find((row) => row.storage === name);
  if (storage && !storage.active)
    return `the storage "${name}", which holds ${volume}, is offline on ${node}. Bring it back`;
  if (!storage) {
    const wouldShow = await cluster.may(`/storage/${name}`, "Datastore.Audit");
    return wouldShow ? `the storage "${name}", which holds ${volume}, is not enabled on ${node}. Enable it` : undefined;
  }
  // A snippet is read whatever its storage is said to take.
  const kind = /^[^:]+:(iso|snippets)\//.exec(volume)?.[1] ?? "images";
  if (kind !== "snippets" && !storage.content.split(",").includes(kind)) {
    const command = `pvesm set ${name} --content ${storage.content},${kind}`;
    return `the storage "${name}", which holds ${volume}, no longer takes ${kind} content. Run \`${command}\``;
  }
  if (isCloudInitDrive(volume)) return undefined;
  const isGone = await cluster.api.get(route`/nodes/${node}/storage/${name}/content/${volume}`, ANYTHING).then(
    () => false,
    (error: unknown) => says(error, FILE_STORAGES.includes(storage.type) ? NO_SUCH_FILE : NO_SUCH_BLOCK_VOLUME),
  );
  return isGone ? `${volume} is missing. Put it back, or take it off the VM` : undefined;
}
