import { type HypercoreOptions, type ProxmoxOptions, startHypercore, startProxmox } from "../provider/testing";
import { createStack, type Stack } from "../test/support/stack";
import type { Bench } from "./measure";

export const NO_CHANGE = ["preview", "--expect-no-changes"];
/** Only for making the fleets: the engine would write the whole state after each resource. */
export const QUICK_SET_UP = { env: { PULUMI_SKIP_CHECKPOINTS: "true", PULUMI_EXPERIMENTAL: "true" } };

/** Dynamic resources whose provider does nothing. Each has a name, and `outputs` further properties that stay empty. */
export function bareEngine(bench: Bench, count: number, outputs = 0): Promise<Stack> {
  const program = `
    const { dynamic } = require("@pulumi/pulumi");
    const provider = {
      check: async (olds, news) => ({ inputs: news }),
      diff: async () => ({ changes: false }),
      create: async (inputs) => ({ id: inputs.name, outs: inputs }),
    };
    const outputs = Object.fromEntries(Array.from({ length: ${outputs} }, (_, index) => ["out" + index, undefined]));
    for (let i = 0; i < ${count}; i++) new dynamic.Resource(provider, "vm" + i, { name: "vm" + i, ...outputs });`;
  return createStack(bench, { program });
}

export interface Place {
  /** A call of one of the hypervisor functions, as source text. */
  hypervisor: string;
  /** Arguments for every VM. */
  vm: object;
  /** Arguments of a DiskImport that is their source. */
  image?: object;
}

/** A program of VMs called vm0, vm1 and so on. */
export function fleet({ hypervisor, vm, image }: Place, count: number, args: object = {}): string {
  return `
    const { ClonedVm, DiskImport, hypercore, libvirt, proxmox } = require("pulumi-steadyvm");
    const hypervisor = ${hypervisor};
    const source = ${image && `new DiskImport("image", { hypervisor, ...${JSON.stringify(image)} })`};
    const args = ${JSON.stringify({ cores: 1, memory: "128MiB", ...vm, ...args })};
    for (let i = 0; i < ${count}; i++) new ClonedVm("vm" + i, { hypervisor, source, ...args });`;
}

export async function simulatedProxmox(bench: Bench, options?: ProxmoxOptions) {
  const sim = await startProxmox(options);
  bench.after(() => sim.close());
  const { url, username, password, fingerprint, node, template, network } = sim;
  const hypervisor = `proxmox(${JSON.stringify({ url, username, password, node, tls: { fingerprint } })})`;
  return { sim, hypervisor, vm: { source: template, nics: [{ network }] } };
}

export async function simulatedHypercore(bench: Bench, options?: HypercoreOptions) {
  const sim = await startHypercore(options);
  bench.after(() => sim.close());
  const { url, username, password, fingerprint, template } = sim;
  const hypervisor = `hypercore(${JSON.stringify({ url, username, password, tls: { fingerprint } })})`;
  return { sim, hypervisor, vm: { source: template, nics: [{ vlan: 0 }] } };
}
