import { randomUUID } from "node:crypto";
import { type ServerOptions, SimulatorServer } from "../server";
import { Accounts } from "./accounts";
import { Api } from "./api";
import { type HypercoreBehaviour, hypercoreBehaviours, type HypercoreTimings, hypercoreTimings } from "./behaviour";
import { Cluster } from "./cluster";
import { GiB, type Guest } from "./model";
import type { ShareSeed, VmSeed } from "./seeds";
import { type HypercoreNode, HypercoreSimulator, type UserSeed } from "./simulator";
import { Timeline } from "./timeline";

export { type HypercoreBehaviour, hypercoreBehaviours, type HypercoreTimings, hypercoreTimings } from "./behaviour";
export type { HypercoreSimulator } from "./simulator";
export type { HypercoreVm } from "./vm-handle";

export interface HypercoreOptions extends ServerOptions {
  /** @default "lenient" */
  preset?: keyof typeof hypercoreBehaviours;
  /** Departures from the preset. */
  behaviour?: Partial<HypercoreBehaviour>;
  /** A preset, or departures from "quick", whose tasks take a few milliseconds. */
  timings?: keyof typeof hypercoreTimings | Partial<HypercoreTimings>;
  clusterName?: string;
  /** Each has a URL of its own. @default 1 */
  nodes?: number;
  /** Bytes for VMs on each node. @default 1 TiB */
  nodeMemory?: number;
  /** In place of the one stopped VM called "template". */
  vms?: VmSeed[];
  /** Besides the administrator. */
  users?: UserSeed[];
  shares?: ShareSeed[];
  guests?: Guest;
}

/** Starts a simulated Scale HyperCore cluster on loopback. */
export async function startHypercore(options: HypercoreOptions = {}): Promise<HypercoreSimulator> {
  const { preset = "lenient", timings = "quick", clusterName = "simulated", nodeMemory = 1024 * GiB } = options;
  const server = await SimulatorServer.create(options);
  const cluster = new Cluster(
    clusterName,
    new Timeline(server.clock),
    { ...hypercoreBehaviours[preset], ...options.behaviour },
    { ...hypercoreTimings.quick, ...(typeof timings === "string" ? hypercoreTimings[timings] : timings) },
  );
  const accounts = new Accounts(cluster);
  const api = new Api(cluster, accounts);

  try {
    const nodes: HypercoreNode[] = [];
    for (let peerID = 1; peerID <= (options.nodes ?? 1); peerID++) {
      const [uuid, name] = [randomUUID(), `node${peerID}`];
      cluster.nodes.push({ uuid, peerID, memSize: nodeMemory });
      nodes.push({ uuid, name, listener: await server.listen(name, api) });
    }
    const simulator = new HypercoreSimulator(server, nodes, cluster, accounts);
    populate(simulator, options);
    return simulator;
  } catch (error) {
    await server.close();
    throw error;
  }
}

function populate(simulator: HypercoreSimulator, options: HypercoreOptions): void {
  const { username, password, template } = simulator;
  Object.assign(simulator.guests, options.guests);
  simulator.addUser({ username, password, roles: ["Admin"] });
  for (const user of options.users ?? []) simulator.addUser(user);
  for (const vm of options.vms ?? [{ name: template }]) simulator.addVm(vm);
  for (const share of options.shares ?? []) simulator.addShare(share);
}
