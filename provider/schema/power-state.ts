import { z } from "zod";
import { type Block, block, optional, required, type SpecOf, withDefault } from "./declare";
import { hypervisorArgument, type HypervisorSpec } from "./hypervisor";
import { lifecycleBlock } from "./lifecycle";
import { vmOrName } from "./links";
import type { PlatformSchema } from "./platform";
import { oneOf } from "./scalars";

const shape = {
  vm: required(vmOrName, 'A `ClonedVm` with `power: "unmanaged"`, or any VM\'s name or id.'),
  state: withDefault(oneOf("running", "stopped"), "running", 'Default: `"running"`. A plain `pulumi up` restores it.'),
  restartOn: optional(
    z.unknown(),
    "Any values. A change to them restarts the VM once, unless its `ClonedVm` has restarted it since they were known. Default: none.",
  ),
  onDelete: withDefault(
    oneOf("keep", "stop"),
    "keep",
    'What deleting this resource does to the VM. Default: `"keep"`.',
  ),
  ...lifecycleBlock.shape,
};

export interface PowerStateSpec extends SpecOf<typeof shape> {
  hypervisor: HypervisorSpec;
}

export function powerStateBlock(platforms: readonly PlatformSchema[]): Block<PowerStateSpec> {
  const hypervisor = hypervisorArgument(platforms, "VM");
  return block("PowerStateArgs", "The arguments of a `PowerState`.", { hypervisor, ...shape }, [lifecycleBlock]);
}
