import { randomUUID } from "node:crypto";
import { SimulatorServer } from "../server";
import { ROOT } from "./access";
import { Cluster } from "./cluster";
import { ProxmoxHttp } from "./http";
import type { ProxmoxOptions, StorageOptions } from "./options";
import { ProxmoxSimulator, type ProxmoxNode } from "./simulator";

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
  const { nodes: wanted = ["pve1"], password = randomUUID() } = options;
  const storages = options.storages ?? (wanted.length > 1 ? [...LOCAL, SHARED] : LOCAL);
  const storage = options.storage ?? storages.find(({ content }) => content?.includes("images") ?? true)?.name ?? "";
  const server = await SimulatorServer.create(options);
  try {
    const cluster = new Cluster(server, storages, options);
    cluster.access.addUser(ROOT, { password });
    const http = new ProxmoxHttp(cluster);
    const nodes: ProxmoxNode[] = [];
    for (const node of wanted.map((entry) => (typeof entry === "string" ? { name: entry } : entry))) {
      cluster.addNode(node);
      nodes.push({ name: node.name, listener: await server.listen(node.name, http) });
    }
    const simulator = new ProxmoxSimulator(cluster, nodes, password, storage);
    if (options.template !== false)
      simulator.addVm({ name: simulator.template, vmid: simulator.templateId, template: true });
    return simulator;
  } catch (error) {
    await server.close();
    throw error;
  }
}
