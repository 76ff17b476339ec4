import type { Survey } from "../contract";
import { type Cluster, unlessDenied } from "./cluster";
import { type FileKind, noStorageFor } from "./files";
import { templateNames } from "./observe";
import type { Grants } from "./replies";

const OLDEST = "8.4";

/** Privileges, by the path under which they count. */
type Needs = Record<string, string[]>;

const CONFIG = ["CDROM", "Cloudinit", "CPU", "Disk", "HWType", "Memory", "Network", "Options"].map(
  (part) => `VM.Config.${part}`,
);
const STORAGE = ["Allocate", "AllocateSpace", "AllocateTemplate", "Audit"].map((right) => `Datastore.${right}`);

function needsOf(version: string): Record<keyof Survey["lacks"], Needs> {
  const make = ["VM.Allocate", "VM.Audit", ...CONFIG];
  const run = ["VM.PowerMgmt", parseInt(version) < 9 ? "VM.Monitor" : "VM.GuestAgent.Audit"];
  return {
    ClonedVm: { "/vms": [...make, "VM.Clone", ...run], "/storage": STORAGE, "/sdn": ["SDN.Use"] },
    DiskImport: { "/vms": make, "/storage": STORAGE },
    PowerState: { "/vms": ["VM.Audit", ...run] },
    ApiToken: { "/access": ["User.Modify"], "/": ["Permissions.Modify"] },
  };
}

/** A grant on one pool, storage or bridge is enough, since we don't know which of them a program will use. */
function missing(needs: Needs, grants: Grants): string[] {
  return Object.entries(needs).flatMap(([place, privileges]) => {
    const within = Object.entries(grants).filter(
      ([path]) => path.startsWith(place) || (path.startsWith("/pool/") && ["/vms", "/storage"].includes(place)),
    );
    const lacking = privileges.filter((privilege) => !within.some(([, held]) => privilege in held));
    const remedy = 'The "Roles" section of docs/proxmox.md has the pveum commands';
    return lacking.length > 0 ? [`lacks ${lacking.join(", ")} under ${place}. ${remedy}`] : [];
  });
}

export async function survey(cluster: Cluster): Promise<Survey> {
  const version = await cluster.version.recent();
  const [grants, nodes, templates] = await Promise.all([
    cluster.grantsAt("").recent(),
    cluster.onlineNodes(),
    templateNames(cluster),
  ]);
  const onAnyNode = async (list: (node: string) => Promise<string[]>): Promise<string[]> => {
    const lists = await Promise.all(nodes.map(async (node) => (await list(node).catch(unlessDenied)) ?? []));
    return [...new Set(lists.flat())].sort();
  };
  const storagesFor = (content: FileKind | "images"): Promise<string[]> =>
    onAnyNode(async (node) => (await cluster.storagesFor(node, content)).map(({ storage }) => storage));
  const storageProblems = async (kind: FileKind): Promise<string[]> =>
    (await storagesFor(kind)).length > 0 ? [] : [await noStorageFor(cluster, nodes[0] ?? "localhost", kind)];

  const needs = needsOf(version);
  const isOld = version.localeCompare(OLDEST, "en", { numeric: true }) < 0;
  return {
    version: `Proxmox VE ${version}`,
    versionProblem: isOld ? `it is older than ${OLDEST}. Upgrade Proxmox` : undefined,
    lacks: {
      ClonedVm: [...missing(needs.ClonedVm, grants), ...(await storageProblems("iso"))],
      DiskImport: [...missing(needs.DiskImport, grants), ...(await storageProblems("import"))],
      PowerState: missing(needs.PowerState, grants),
      ApiToken: missing(needs.ApiToken, grants),
    },
    offers: {
      nodes,
      storages: await storagesFor("images"),
      networks: await onAnyNode(async (node) => (await cluster.bridgesOn(node).recent()).map(({ iface }) => iface)),
      templates,
    },
  };
}
