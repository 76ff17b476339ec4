import { z } from "zod";
import { httpsArguments } from "../https-connection";
import type { Platform } from "../platform";
import { connectionBlock, connectionFor, type ProxmoxSpec, VARIABLES } from "./connection";
import { checkHardware } from "./cross-checks";
import { diskOptions, nicOptions, vmOptions } from "./options";

const vmFacts = z.object({
  node: z.string(),
  /** Its state with the HA manager, if that is in charge of its power. */
  ha: z.string().optional(),
});

export type VmFacts = z.output<typeof vmFacts>;

export const proxmoxPlatform: Platform<ProxmoxSpec> = {
  name: "proxmox",
  title: "Proxmox VE",
  doc: "A Proxmox VE cluster, to pass as `hypervisor`. Credentials that are left to the environment never enter state.",
  connection: connectionBlock,
  options: { vm: vmOptions, disk: diskOptions, nic: nicOptions },
  checkHardware,
  environment: {
    prefix: "PROXMOX_VE_",
    secrets: [VARIABLES.token, VARIABLES.password],
    help: `${VARIABLES.endpoint}, and ${VARIABLES.token} or ${VARIABLES.username} and ${VARIABLES.password}`,
  },
  ownAddress: /:8006\b/,
  argumentsFor: httpsArguments,
  vmFacts,
  open: async (spec, { env, clock }) => (await import("./index.js")).openProxmox(connectionFor(spec, env), clock),
  rules: async () => (await import("./rules.js")).rules,
};
