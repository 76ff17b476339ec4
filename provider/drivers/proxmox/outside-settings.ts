import type { VmConfig } from "../model";
import type { Cluster } from "./cluster";
import { DRAFT } from "./config";
import { FIREWALL, Firewall, NO_FIREWALL } from "./firewall";
import { HA, HaEntry, NOT_UNDER_HA } from "./ha-settings";
import { type ProxmoxVm, rawConfigs } from "./observe";

// The settings that a VM's config doesn't hold. Each kind costs requests, so it is read only for a VM that declares it.

export async function withOutsideSettings(cluster: Cluster, vm: ProxmoxVm, keys: string[]): Promise<ProxmoxVm> {
  const lacks = (prefix: string): boolean => keys.some((key) => key.startsWith(prefix) && !(key in vm.stored.settings));
  if (!lacks(HA) && !lacks(FIREWALL)) return vm;
  const [ha, firewall] = await Promise.all([
    lacks(HA) && (vm.ha ? new HaEntry(cluster, vm.vmId).read() : NOT_UNDER_HA),
    lacks(FIREWALL) && (vm.uuid === DRAFT ? NO_FIREWALL : new Firewall(cluster.api, vm).read()),
  ]);
  const completed = (config: VmConfig): VmConfig => ({
    ...config,
    settings: { ...config.settings, ...ha, ...firewall },
  });
  const result = { ...vm, stored: completed(vm.stored), running: vm.running && completed(vm.running) };
  const configs = rawConfigs.get(vm);
  if (configs) rawConfigs.set(result, configs);
  return result;
}
