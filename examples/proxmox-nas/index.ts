import * as pulumi from "@pulumi/pulumi";
import { ClonedVm, DiskImport, proxmox } from "pulumi-steadyvm";

const config = new pulumi.Config();
// Only root@pam, with its password in PROXMOX_VE_PASSWORD, may pass a disk through.
const hypervisor = proxmox({ tls: { fingerprint: config.require("fingerprint") } });

// Paths under /dev/disk/by-id, by the serial number on each drive's label. ZFS tells its disks apart by those.
const drives = config.requireObject<Record<string, string>>("drives");
const controller = config.get("controller");

const installer = new DiskImport("nas-installer", { hypervisor, as: "iso", url: config.require("installerUrl") });

export const { vmId } = new ClonedVm("nas", {
  hypervisor,
  cores: 2,
  memory: config.get("memory") ?? "16GiB",
  disks: {
    boot: { size: "16GiB" },
    ...Object.fromEntries(
      Object.entries(drives).map(([serial, device]) => [
        `bay-${serial}`,
        { device, serial, proxmox: { backup: false } },
      ]),
    ),
  },
  // A whole SATA or SAS controller, such as "0000:03:00.0", brings all of its disks.
  pci: controller ? { controller: { address: controller, romBar: false } } : {},
  cdroms: { installer: { source: installer } },
  nics: [{ network: "vmbr0" }],
  // Its cache needs all of its memory, and other VMs need its shares before they start.
  proxmox: { balloon: false, startup: { order: 1, upDelay: 60 } },
});
