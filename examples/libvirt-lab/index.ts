import * as pulumi from "@pulumi/pulumi";
import { ClonedVm, DiskImport, libvirt, LibvirtNetwork, LibvirtPool } from "pulumi-steadyvm";

const config = new pulumi.Config();
const subnet = config.get("subnet") ?? "192.0.2";
const hosts = { gateway: `${subnet}.10`, ...config.getObject<Record<string, string>>("moreHosts") };

// The host comes from LIBVIRT_DEFAULT_URI, and is this machine without it.
const hypervisor = libvirt();

const pool = new LibvirtPool("training", { hypervisor, path: config.get("folder") ?? "/var/lib/libvirt/training" });

const network = new LibvirtNetwork("training", {
  hypervisor,
  mode: "isolated",
  ipv4: `${subnet}.0/24`,
  dhcp: { start: `${subnet}.100`, end: `${subnet}.199` },
  dns: { domain: "training.test", hosts },
});

const image = new DiskImport("base", { hypervisor, url: config.require("imageUrl"), storage: pool.name });

export const addresses = Object.entries(hosts).map(([name, reserve]) => {
  const vm = new ClonedVm(name, {
    hypervisor,
    source: image,
    cores: 1,
    memory: config.get("memory") ?? "1GiB",
    nics: [{ network: network.name, libvirt: { reserve } }],
    cloudInit: { sshKeys: config.require("publicKey") },
  });
  // A reserved address is known in preview.
  return vm.ipv4;
});
