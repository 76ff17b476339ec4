import type { Inventory } from "../inventory";
import type { Site } from "./site";

/** A cluster has one pool of storage and one network, and no argument names either. */
export function inventoryOf({ api }: Site): Inventory {
  return {
    nodes: async () =>
      (await api.list("Node")).map(
        ({ lanIP, networkStatus = "ONLINE", numThreads, memSize, totalMemUsageBytes = 0 }) => ({
          name: lanIP,
          online: networkStatus === "ONLINE",
          cores: numThreads,
          memory: memSize,
          freeMemory: memSize && memSize - totalMemUsageBytes,
        }),
      ),
    storages: async () => [],
    networks: async () => [],
  };
}
