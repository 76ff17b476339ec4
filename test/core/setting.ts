import type { TestContext } from "node:test";
import { hypercoreSite } from "../sites/hypercore";
import { proxmoxSite } from "../sites/proxmox";
import type { Site } from "../sites/site";
import { Program } from "../support/program";

export const SIMULATORS = { proxmox: () => proxmoxSite("9.2"), hypercore: () => hypercoreSite("strict") };

/** A program on a site that is closed after the test. `declare` gives it the VM "web". */
export async function on<S extends Site>(t: TestContext, open: () => Promise<S>) {
  const site = await open();
  t.after(() => site.close());
  const { hypervisor, clock } = site;
  const program = new Program({ clock });
  const declare = (args: object) => (program.vm("web", { hypervisor, ...site.args.vm, ...args }), program);
  return { site, hypervisor, program, declare, facts: async (name = "web") => (await site.facts(name))! };
}
