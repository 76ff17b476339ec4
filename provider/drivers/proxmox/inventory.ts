import type { Inventory } from "../inventory";
import type { Cluster } from "./cluster";

export function inventoryOf(cluster: Cluster): Inventory {
  const onEachNode = async <T>(list: (node: string) => Promise<T[]>): Promise<T[]> =>
    (await Promise.all((await cluster.onlineNodes()).map(list))).flat();
  const CONTENT = { disk: "images", iso: "iso" };

  return {
    async nodes() {
      return (await cluster.nodes.recent()).map(({ node, status, maxcpu, maxmem, mem = 0 }) => {
        return {
          name: node,
          online: status !== "offline",
          cores: maxcpu,
          memory: maxmem,
          freeMemory: maxmem && maxmem - mem,
        };
      });
    },
    storages: () =>
      onEachNode(async (node) =>
        (await cluster.storagesOn(node).recent()).map(({ storage, type, active, shared, content, total, avail }) => ({
          name: storage,
          node,
          type,
          active: Boolean(active),
          shared: Boolean(shared),
          content: (["disk", "iso"] as const).filter((kind) => content.split(",").includes(CONTENT[kind])),
          size: total,
          free: avail,
        })),
      ),
    networks: () =>
      onEachNode(async (node) =>
        (await cluster.bridgesOn(node).recent()).map(({ iface, active }) => ({
          name: iface,
          node,
          active: Boolean(active),
        })),
      ),
  };
}
