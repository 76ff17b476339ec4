import * as pulumi from "@pulumi/pulumi";
import { ClonedVm, DiskImport, proxmox } from "pulumi-steadyvm";

const config = new pulumi.Config();
// The address and the login come from the PROXMOX_VE_ variables.
const hypervisor = proxmox({ tls: { fingerprint: config.require("fingerprint") } });

const iso = (name: string): DiskImport =>
  new DiskImport(name, {
    hypervisor,
    as: "iso",
    url: config.require(`${name}Url`),
    checksum: config.require(`${name}Sha256`),
  });

// `pulumi config set installed true` ejects both discs, with no restart, and then deletes them.
const discs = config.getBoolean("installed") ? undefined : { windows: iso("windows"), drivers: iso("drivers") };

export const { vmId } = new ClonedVm("desktop", {
  hypervisor,
  cores: 2,
  memory: config.get("memory") ?? "8GiB",
  firmware: "uefi",
  secureBoot: true,
  tpm: true,
  disks: { boot: { size: "64GiB", proxmox: { discard: true, ssd: true } } },
  cdroms: { installer: { source: discs?.windows }, drivers: { source: discs?.drivers } },
  bootOrder: ["boot", "installer"],
  nics: [{ network: "vmbr0" }],
  proxmox: { osType: "win11", machine: "q35", scsiController: "virtio-scsi-pci" },
});
