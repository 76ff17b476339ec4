import { z } from "zod";
import { httpsArguments } from "../https-connection";
import type { Platform } from "../platform";
import { connectionBlock, connectionFor, type HypercoreSpec, VARIABLES } from "./connection";
import { checkHardware, diskOptions, nicOptions, vmOptions } from "./options";

const vmFacts = z.object({
  /** IDE disks share their slots with these. */
  cdSlots: z.array(z.number()),
  /** The ids of the disks that snapshots leave out. */
  unsnapshotted: z.array(z.string()),
  /** Whether it has Secure Boot once it has UEFI. */
  secureWithUefi: z.boolean().optional(),
});

export type VmFacts = z.output<typeof vmFacts>;

export const hypercorePlatform: Platform<HypercoreSpec> = {
  name: "hypercore",
  title: "Scale HyperCore",
  doc: "A Scale HyperCore cluster, to pass as `hypervisor`. Credentials that are left to the environment never enter state.",
  connection: connectionBlock,
  options: { vm: vmOptions, disk: diskOptions, nic: nicOptions },
  checkHardware,
  environment: { prefix: "SC_", secrets: [VARIABLES.password], help: Object.values(VARIABLES).join(", ") },
  argumentsFor: httpsArguments,
  vmFacts,
  open: async (spec, { env, clock }) => (await import("./index.js")).openHypercore(connectionFor(spec, env), clock),
  rules: async () => (await import("./rules.js")).rules,
};
