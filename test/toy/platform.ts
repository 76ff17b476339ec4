// A fourth platform, which shows all that adding one takes. Its hypervisor is a few maps in memory.
import { z } from "zod";
import type { Platform } from "../../provider/drivers/platform";
import { block, optional } from "../../provider/schema/declare";
import { hypervisorBlock } from "../../provider/schema/hypervisor";
import { line } from "../../provider/schema/scalars";
import { openToy, rules, type World } from "./driver";

export function toyPlatform(world: World): Platform {
  return {
    name: "toy",
    title: "Toy",
    doc: "A toy hypervisor.",
    connection: block("ToyArgs", "A toy hypervisor.", hypervisorBlock.shape, [hypervisorBlock]),
    options: {
      vm: block("ToyVmArgs", "What only Toy has.", { colour: optional(line, "Changes live.") }),
      disk: block("ToyDiskArgs", "A disk's options.", {}),
      nic: block("ToyNicArgs", "A NIC's options.", {}),
    },
    noTokens: "anyone may play",
    environment: { prefix: "TOY_", secrets: [], help: "nothing" },
    argumentsFor: () => ({}),
    vmFacts: z.object({}),
    open: async () => openToy(world),
    rules: async () => rules,
  };
}
