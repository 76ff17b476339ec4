import { z } from "zod";
import { hypervisorSchema } from "./hypervisor";
import { lifecycleShape } from "./lifecycle";
import { nameOrId, oneOf } from "./scalars";

export const powerStateSchema = z.strictObject({
  hypervisor: hypervisorSchema,
  vm: z.union(
    [nameOrId.transform((name) => ({ name })), z.strictObject({ vm: z.string() })],
    "must be a ClonedVm, or a VM's name or id",
  ),
  state: oneOf("running", "stopped").default("running"),
  restartOn: z.unknown().optional(),
  ...lifecycleShape,
  onDelete: oneOf("keep", "stop").default("keep"),
});

export type PowerStateSpec = z.output<typeof powerStateSchema>;
