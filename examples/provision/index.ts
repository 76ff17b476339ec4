import * as command from "@pulumi/command";
import * as pulumi from "@pulumi/pulumi";
import { ClonedVm, DiskImport, libvirt } from "pulumi-steadyvm";

const config = new pulumi.Config();
const hypervisor = libvirt();
const image = new DiskImport("debian", { hypervisor, url: config.require("imageUrl") });

export const web = new ClonedVm("web", {
  hypervisor,
  source: image,
  cores: 2,
  memory: "2GiB",
  nics: [{ network: "default" }],
  cloudInit: { user: "ops", sshKeys: config.require("publicKey") },
  guest: { privateKey: config.requireSecret("privateKey") },
  waitFor: { cloudInit: true },
});

// Runs once for each VM. A restart or a reimage keeps the VM's id.
new command.remote.Command("enrol", { connection: web.connection, create: "cat /etc/machine-id", triggers: [web.id] });

// Runs again after a reimage, because a new image has a new id.
new command.remote.Command("install", {
  connection: web.connection,
  create: "sudo apt-get update && sudo apt-get install -y nginx",
  triggers: [web.id, image.id],
});
