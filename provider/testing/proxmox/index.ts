import { randomUUID } from "node:crypto";
import { SimulatorServer } from "../server";
import { ROOT } from "./access";
import { Cluster } from "./cluster";
import type { ProxmoxOptions, StorageOptions } from "./options";
import { ProxmoxSimulator } from "./simulator";

export type { GuestBehaviour as ProxmoxGuest } from "./guest";
export type { ProxmoxOptions, ProxmoxVersion, Timings as ProxmoxTimings } from "./options";
export type { ProxmoxSimulator } from "./simulator";
export type { ProxmoxVm } from "./vm-handle";

const LOCAL: StorageOptions[] = [
  { name: "local", type: "dir", content: ["iso", "import", "snippets", "vztmpl", "backup"] },
  { name: "local-lvm", type: "lvmthin" },
];
const SHARED: StorageOptions = { name: "shared", type: "nfs", content: ["images", "iso", "import", "snippets"] };

/** Starts a simulated Proxmox VE node or cluster on loopback. */
export async function startProxmox(options: ProxmoxOptions = {}): Promise<ProxmoxSimulator> {
  const { nodes = ["pve1"], password = randomUUID() } = options;
  const storages = options.storages ?? (nodes.length > 1 ? [...LOCAL, SHARED] : LOCAL);
  const storage = options.storage ?? storages.find(({ content }) => content?.includes("images") ?? true)?.name ?? "";
  const server = await SimulatorServer.create(options);
  try {
    const cluster = new Cluster(server, structuredClone(storages), options);
    cluster.access.addUser(ROOT, { password });
    const simulator = new ProxmoxSimulator(cluster, password, storage);
    for (const node of nodes) await simulator.addNode(node);
    if (options.template !== false)
      simulator.addVm({ name: simulator.template, vmid: simulator.templateId, template: true });
    return simulator;
  } catch (error) {
    await server.close();
    throw error;
  }
}
