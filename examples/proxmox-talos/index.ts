// Proxmox lets only root set QEMU arguments, and no token counts as root. So set PROXMOX_VE_ENDPOINT,
// PROXMOX_VE_USERNAME=root@pam and PROXMOX_VE_PASSWORD. Taken from the environment, the password never enters state.
import * as pulumi from "@pulumi/pulumi";
import { ApiToken, DiskImport, proxmox } from "pulumi-steadyvm";

const config = new pulumi.Config();
const hypervisor = proxmox({ tls: { fingerprint: config.get("fingerprint") } });

const releases = config.require("releases");
const version = config.require("version");
const arch = config.get("arch") ?? "amd64";

// A new version or architecture makes a new template, and then removes the old one.
const talos = new DiskImport("talos", {
  hypervisor,
  url: `${releases}/${version}/nocloud-${arch}.raw.xz`,
  storage: config.get("storage") ?? "local-lvm",
  hardware: {
    description: `Talos ${version} (${arch})`,
    cores: 2,
    memory: "2GiB",
    disks: { boot: { bus: "scsi", slot: 0 } },
    nics: [{ network: "vmbr0", proxmox: { firewall: false } }],
    bootOrder: ["boot", "nic0"],
    proxmox: {
      cpuType: "kvm64",
      args: "-cpu kvm64,+cx16,+lahf_lm,+popcnt,+sse3,+ssse3,+sse4.1,+sse4.2",
      osType: "l26",
      vga: "virtio",
    },
  },
});

// `pulumi destroy` revokes it.
const ccm = new ApiToken("ccm", {
  hypervisor,
  user: config.require("ccmUser"),
  comment: "Kubernetes cloud controller manager",
  privilegeSeparation: false,
});

export const templateId = talos.vmId;
export const tokenId = ccm.tokenId;
export const tokenSecret = ccm.secret;
