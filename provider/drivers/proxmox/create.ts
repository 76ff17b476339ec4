import { type Problem, refuseIfAny } from "../../schema/problem";
import type { NewVm, Reporter } from "../contract";
import type { Disk, VmRef } from "../model";
import { joinDescription } from "../shared-text";
import { BLANK, finishClone, type Identity, idTaken, makeBlank, makeClone } from "./allocate";
import type { Cluster } from "./cluster";
import { type Config, DRAFT } from "./config";
import { Editor } from "./editor";
import { refusal } from "./failures";
import { preferredNodes } from "./ha-nodes";
import { HA } from "./ha-settings";
import { modelOf, type ProxmoxVm } from "./observe";
import { rules } from "./rules";
import { splitNotes } from "./notes";
import { asList } from "./setting";
import { type CloneRoute, linkedFormat, type ProxmoxSource, routeFor } from "./sources";
import { nodeProblem, poolProblem, storageProblem } from "./validate";

type Request = Omit<NewVm<ProxmoxSource>, "nics">;

function declaredNode({ connection }: Cluster, { settings, source }: Request): string | undefined {
  // Made anywhere else, it would have to be moved by HA, which can't move every VM.
  const preferred = preferredNodes(asList(settings[`${HA}nodes`]));
  const forHa = preferred.find((node) => node === (connection.node ?? source?.node)) ?? preferred[0];
  return (settings.node as string | undefined) ?? forHa ?? connection.node;
}

function routeOf(cluster: Cluster, request: Request): Promise<CloneRoute> | undefined {
  const { source, storage, clone, bootDisk } = request;
  const format = bootDisk?.settings?.["proxmox.format"] as string | undefined;
  return source && routeFor(cluster, source, { node: declaredNode(cluster, request), storage, clone, format });
}

export function identityOf({ name, record, settings }: Request, inherited: Config = {}): Identity {
  const description = String(settings.description ?? splitNotes(inherited.description).description);
  return {
    name,
    description: joinDescription({ description, record }),
    pool: settings["proxmox.pool"] as string | undefined,
    vmId: settings["proxmox.vmId"] as number | undefined,
  };
}

export async function draft(cluster: Cluster, request: Request): Promise<ProxmoxVm> {
  const { name, record, storage } = request;
  const cloning = await routeOf(cluster, request);
  const node = cloning?.node ?? declaredNode(cluster, request) ?? (await cluster.defaultNode());
  const { description, pool, vmId } = identityOf(request, cloning?.config);
  const at = (path: string, message: string | undefined): Problem[] => (message ? [{ path, message }] : []);
  refuseIfAny(at("node", await nodeProblem(cluster, node)));
  if (vmId && !(await cluster.isFree(vmId))) throw refusal(idTaken(vmId));

  const config: Config = { ...(cloning?.config ?? BLANK), name, description, template: undefined };
  const stored = modelOf(config, { node, vmId: cloning?.source.vmId ?? "", pool });
  stored.settings["proxmox.vmId"] = vmId;
  if (cloning) stored.disks = stored.disks.map((disk) => clonedDisk(disk, cloning));
  // Nobody chose Proxmox's defaults of one core and 512 MiB, so the program has to give these.
  for (const key of ["cores", "memory"])
    if ((cloning?.source.isImage ?? true) && !config[key]) delete stored.settings[key];
  const vm: ProxmoxVm = {
    uuid: DRAFT,
    vmId: String(vmId ?? DRAFT),
    node,
    digest: "",
    power: "stopped",
    stored,
    record,
  };

  const naming = rules.classify({ kind: "setting", key: "name", to: name }, vm, []);
  const storages = storage
    ? [storage]
    : stored.disks.flatMap(({ settings }) => (settings.storage as string | undefined) ?? []);
  const checks = [...new Set(storages)].map(async (each) =>
    at("storage", await storageProblem(cluster, node, each, request.bootDisk?.settings?.["proxmox.format"])),
  );
  const hostDisk = stored.disks.find(({ settings }) => settings.device)?.volume;
  refuseIfAny([
    ...at(
      "source",
      hostDisk && `has ${hostDisk}, a disk of its host, which Proxmox can't clone. Detach it there first`,
    ),
    ...at("name", naming.when === "never" ? naming.reason : undefined),
    ...at("proxmox.pool", pool && (await poolProblem(cluster, pool))),
    ...(await Promise.all(checks)).flat(),
  ]);
  return vm;
}

function clonedDisk(disk: Disk, { full, storage, format }: CloneRoute): Disk {
  const settings = {
    ...disk.settings,
    ...(storage && { storage }),
    "proxmox.format": full ? (format ?? disk.settings["proxmox.format"]) : linkedFormat(disk.volume),
  };
  return { ...disk, linked: !full, settings };
}

export async function create(
  cluster: Cluster,
  request: NewVm<ProxmoxSource>,
  unfinished: ProxmoxVm | undefined,
  reporter: Reporter,
): Promise<VmRef> {
  const cloning = await routeOf(cluster, request);
  let editor: Editor;
  if (unfinished) {
    await cluster.tasks.idle(unfinished, reporter);
    editor = await Editor.open(cluster, unfinished, reporter);
  } else if (cloning) editor = await makeClone(cluster, cloning, identityOf(request, cloning.config), reporter);
  else {
    const node = declaredNode(cluster, request) ?? (await cluster.defaultNode());
    editor = await makeBlank(cluster, node, identityOf(request), {}, reporter);
  }
  if (cloning) await finishClone(editor, cloning);
  return { uuid: editor.vm.uuid, vmId: editor.vm.vmId };
}
