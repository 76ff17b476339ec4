import type { Inventory, StorageInfo } from "../inventory";
import type { Host } from "./host";
import { FILE_POOLS } from "./storage";

export function inventoryOf(host: Host): Inventory {
  return {
    nodes: async () => [{ name: await host.name(), online: true, ...(await host.capacity()) }],
    async storages() {
      const [node, pools] = await Promise.all([host.name(), host.storage.pools(true)]);
      return pools.map(({ name, type, active, space }) => {
        const content: StorageInfo["content"] = FILE_POOLS.includes(type) ? ["disk", "iso"] : [];
        return { name, node, type, active, shared: false, content, ...(active && space) };
      });
    },
    async networks() {
      const [node, active, inactive] = await Promise.all([
        host.name(),
        host.networks.active(),
        host.networks.inactive(),
      ]);
      return [...active, ...inactive].map((network) => ({
        name: network.name,
        node,
        active: active.includes(network),
      }));
    },
  };
}
