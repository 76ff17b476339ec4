import { apiTokenBlock, type ApiTokenSpec } from "./api-token";
import { checkApiToken, type CheckContext, checkDiskImport, checkPowerState, checkVm } from "./cross-checks";
import type { Block } from "./declare";
import { diskImportBlock, type DiskImportSpec } from "./disk-import";
import { hardwareBlock, type HardwareSpec } from "./hardware";
import { checkNetwork, networkBlock, type NetworkSpec, poolBlock, type PoolSpec } from "./host-resources";
import { parseArguments, type Parsed } from "./parse";
import type { PlatformSchema } from "./platform";
import { powerStateBlock, type PowerStateSpec } from "./power-state";
import type { Problem } from "./problem";
import { vmBlock, type VmSpec } from "./vm";

/** The arguments of the resources. */
export interface Schemas {
  hardware: Block<HardwareSpec>;
  clonedVm: ResourceSchema<VmSpec>;
  diskImport: ResourceSchema<DiskImportSpec>;
  powerState: ResourceSchema<PowerStateSpec>;
  apiToken: ResourceSchema<ApiTokenSpec>;
  network: ResourceSchema<NetworkSpec>;
  pool: ResourceSchema<PoolSpec>;
}

export interface ResourceSchema<Spec> {
  block: Block<Spec>;
  parse(typed: Record<string, unknown>): Parsed<Spec>;
}

const built = new WeakMap<readonly PlatformSchema[], Schemas>();

export function schemasFor(platforms: readonly PlatformSchema[]): Schemas {
  const schemas = built.get(platforms) ?? build(platforms);
  built.set(platforms, schemas);
  return schemas;
}

function build(platforms: readonly PlatformSchema[]): Schemas {
  const hardware = hardwareBlock(platforms);
  const resource = <Spec>(
    declared: Block<Spec>,
    check: (spec: Partial<Spec>, context: CheckContext) => Problem[],
  ): ResourceSchema<Spec> => ({
    block: declared,
    parse: (typed) => parseArguments(declared, typed, (spec, given) => check(spec, { given, platforms })),
  });
  return {
    hardware,
    clonedVm: resource(vmBlock(platforms, hardware), checkVm),
    diskImport: resource(diskImportBlock(platforms, hardware), checkDiskImport),
    powerState: resource(powerStateBlock(platforms), checkPowerState),
    apiToken: resource(apiTokenBlock(platforms), checkApiToken),
    network: resource(networkBlock(platforms), checkNetwork),
    pool: resource(poolBlock(platforms), () => []),
  };
}
