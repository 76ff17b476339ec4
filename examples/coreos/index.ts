import * as pulumi from "@pulumi/pulumi";
import { ClonedVm, DiskImport, libvirt } from "pulumi-steadyvm";

const config = new pulumi.Config();

// On libvirt, take the "qemu" image. With `proxmox()` here, take the "proxmoxve" one.
const hypervisor = libvirt();

const image = new DiskImport("coreos", {
  hypervisor,
  url: config.require("imageUrl"),
  checksum: config.require("imageSha256"),
});

// Or what `butane` prints for a file of yours.
const ignition = {
  ignition: { version: "3.4.0" },
  passwd: { users: [{ name: "core", sshAuthorizedKeys: [config.require("publicKey")] }] },
  storage: {
    files: [
      {
        path: "/etc/motd",
        overwrite: true,
        contents: { source: `data:,${encodeURIComponent(config.get("motd") ?? "")}` },
      },
    ],
  },
};

export const { ipv4 } = new ClonedVm("core1", {
  hypervisor,
  source: image,
  cores: 1,
  memory: config.get("memory") ?? "2GiB",
  // Ignition finds it as /dev/disk/by-id/virtio-var. It outlives a reimage.
  disks: { var: { size: "10GiB", serial: "var" } },
  nics: [{}],
  // Ignition runs once, so another config takes a fresh boot disk.
  ignition: { json: JSON.stringify(ignition), onChange: "reimage" },
});
