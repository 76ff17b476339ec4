// Set PROXMOX_VE_ENDPOINT and PROXMOX_VE_API_TOKEN, and for a self-signed certificate `pulumi config set fingerprint`.
import * as pulumi from "@pulumi/pulumi";
import { ClonedVm, proxmox } from "pulumi-steadyvm";

const config = new pulumi.Config();
const hypervisor = proxmox({ tls: { fingerprint: config.get("fingerprint") } });

const nodes = {
  gateway: { template: "debian-13", cores: 1, memory: "1GiB", nics: [{ network: "vmbr0" }, { network: "vmbr1" }] },
  app: { template: "debian-13", cores: 4, memory: "8GiB", nics: [{ network: "vmbr1" }] },
  db: { template: "rocky-10", cores: 2, memory: "4GiB", nics: [{ network: "vmbr1", vlan: 20 }] },
};

const vms = Object.entries(nodes).map(([node, { template, ...hardware }]) => {
  const vm = new ClonedVm(node, {
    hypervisor,
    name: `${node}.${pulumi.getStack()}`,
    source: template,
    clone: "linked",
    ...hardware,
    proxmox: { pool: config.require("pool"), agent: true, kvm: true, cpuType: "host" },
    waitFor: { ip: "ipv4" },
  });
  return [node, vm] as const;
});

/** Every NIC's MAC and addresses, by node. */
export const interfaces = Object.fromEntries(vms.map(([node, vm]) => [node, vm.interfaces]));
