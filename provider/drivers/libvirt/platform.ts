import { z } from "zod";
import { SteadyError } from "../../errors";
import type { ObservedVm } from "../model";
import type { Platform } from "../platform";
import { connectionBlock, connectionFor, type LibvirtSpec, URI_VARIABLE } from "./connection";
import { checkHardware, diskOptions, nicOptions, vmOptions } from "./options";

const vmFacts = z.object({
  /** Begins the names of its volumes. */
  stem: z.string(),
  /** The device names that CDs and raw devices hold. */
  otherTargets: z.array(z.string()),
  /** What the running guest can take without a restart. */
  plugs: z.object({
    pci: z.number(),
    scsi: z.boolean(),
    balloon: z.boolean(),
    agent: z.boolean(),
    slots: z.number().default(0),
  }),
});

/** All that the rules may read. */
export type RuledVm = ObservedVm & z.output<typeof vmFacts>;

export const libvirtPlatform: Platform<LibvirtSpec> = {
  name: "libvirt",
  title: "libvirt",
  doc: "A libvirt host, to pass as `hypervisor`.",
  connection: connectionBlock,
  options: { vm: vmOptions, disk: diskOptions, nic: nicOptions },
  checkHardware,
  hasNetworksAndPools: true,
  noTokens: "access to it is by SSH key or Unix group",
  environment: { prefix: URI_VARIABLE, secrets: [], help: `${URI_VARIABLE}, and your ssh config` },
  ownAddress: /^qemu/i,
  argumentsFor({ address, fingerprint, ca, insecure, oidc }) {
    if (ca ?? insecure ?? oidc) {
      const remedy = "Pin a host key with --fingerprint";
      throw new SteadyError("refused", `--ca, --insecure and --oidc have no meaning on libvirt. ${remedy}.`);
    }
    return { uri: address, ssh: fingerprint && { hostKey: fingerprint } };
  },
  vmFacts,
  open: async (spec, { env, clock }) => (await import("./index.js")).openLibvirt(connectionFor(spec, env), clock),
  rules: async () => (await import("./rules.js")).rules,
};
