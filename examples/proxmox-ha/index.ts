import * as pulumi from "@pulumi/pulumi";
import { ClonedVm, getNodesOutput, proxmox } from "pulumi-steadyvm";

const config = new pulumi.Config();
// The address and the login come from the PROXMOX_VE_ variables.
const hypervisor = proxmox({ tls: { fingerprint: config.require("fingerprint") } });

const nodes = getNodesOutput({ hypervisor }).apply((all) => all.map(({ name }) => name));

export const members = [1, 2, 3].map((number) => {
  const vm = new ClonedVm(`etcd${number}`, {
    hypervisor,
    // Its disk has to be on shared storage, or HA can't move the clones.
    source: config.require("template"),
    node: nodes,
    cores: config.getNumber("cores") ?? 1,
    nics: [{ ipv4: { address: `192.0.2.${10 + number}/24`, gateway: "192.0.2.1" }, proxmox: { firewall: true } }],
    // Proxmox builds this drive on whichever node starts the VM.
    cloudInit: { via: "platform", user: "ops", sshKeys: config.require("publicKey") },
    // Members are placed apart, and restart one at a time.
    restartGroup: { name: "etcd", healthy: config.require("healthCheck") },
    proxmox: {
      ha: { nodes, maxRestart: 2 },
      firewall: {
        rules: [
          { action: "ACCEPT", macro: "SSH" },
          { action: "ACCEPT", protocol: "tcp", port: "2379:2380", source: "192.0.2.0/24", comment: "etcd" },
        ],
      },
    },
  });
  return { name: vm.name, node: vm.node, address: vm.ipv4 };
});
