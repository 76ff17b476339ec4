import * as pulumi from "@pulumi/pulumi";
import { ClonedVm, DiskImport, libvirt } from "pulumi-steadyvm";

const config = new pulumi.Config();
const cluster = config.get("cluster") ?? "dev";
const instances = config.getObject<Record<string, string>>("instances") ?? { control1: "control", worker1: "worker" };
const user = "ops";

// The host comes from LIBVIRT_DEFAULT_URI, and is this machine without it.
const hypervisor = libvirt();

const image = new DiskImport("cloud", {
  hypervisor,
  url: config.require("imageUrl"),
  checksum: config.require("imageSha256"),
  storage: config.get("pool"),
});

export const inventory = Object.entries(instances).map(([name, role]) => {
  const vm = new ClonedVm(`${cluster}-${name}`, {
    hypervisor,
    source: image,
    cores: 1,
    memory: "512MiB",
    disks: { boot: { size: "10GiB" } },
    nics: [{ network: config.get("network") }],
    cloudInit: { user, sshKeys: config.require("publicKey"), hostname: name },
    // With no private key here, the login uses your SSH agent.
    guest: { privateKey: config.getSecret("privateKey") },
    waitFor: { port: 22, ssh: true, cloudInit: true },
  });
  return { name: vm.name, address: vm.ipv4, user, groups: [cluster, `${cluster}_${role}`] };
});
