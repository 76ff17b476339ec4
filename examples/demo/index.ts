import * as pulumi from "@pulumi/pulumi";
import { ApiToken, ClonedVm, DiskImport, libvirt, proxmox } from "pulumi-steadyvm";

const config = new pulumi.Config();
const onLibvirt = config.getBoolean("libvirt");

// The address and the login come from the environment.
const hypervisor = onLibvirt ? libvirt() : proxmox({ tls: { fingerprint: config.require("fingerprint") } });

const image = new DiskImport("image", {
  hypervisor,
  path: config.require("image"),
  storage: config.require("storage"),
});

function server(name: string, cores: number): ClonedVm {
  return new ClonedVm(name, {
    hypervisor,
    source: image,
    cores,
    memory: "128MiB",
    nics: [{ network: config.require("network") }],
    cloudInit: { sshKeys: config.get("publicKey") },
    waitFor: onLibvirt ? { port: 22 } : { ip: true },
    ...(onLibvirt ? { libvirt: { type: "qemu" } } : { proxmox: { agent: true } }),
  });
}

export const web = server("web", config.requireNumber("cores")).ipv4;
export const db = server("db", 1).ipv4;

if (!onLibvirt) new ApiToken("monitoring", { hypervisor, permissions: [{ path: "/vms", role: "PVEAuditor" }] });
