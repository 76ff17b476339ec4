import * as pulumi from "@pulumi/pulumi";
import { ClonedVm, DiskImport, proxmox } from "pulumi-steadyvm";

const config = new pulumi.Config();
// The address and the login come from the PROXMOX_VE_ variables.
const hypervisor = proxmox({ tls: { fingerprint: config.require("fingerprint") } });

// An OVA, or a compressed qcow2.
const image = new DiskImport("appliance", { hypervisor, url: config.require("imageUrl") });

export const { vmId } = new ClonedVm("home", {
  hypervisor,
  source: image,
  // The appliance updates itself, and keeps its data on its boot disk.
  onSourceChange: "ignore",
  clone: "full",
  cores: 2,
  memory: config.get("memory") ?? "4GiB",
  firmware: "uefi",
  // With a resource mapping, a token will do. `id: "10c4:ea60"` takes root's password.
  usb: { radio: { mapping: config.get("radio") ?? "zigbee" } },
  // The guest gets the home's own network untagged, and those of its devices with their tags.
  // The bridge has to be "VLAN aware".
  nics: [{ network: "vmbr0", proxmox: { trunks: config.getObject<number[]>("vlans") ?? [20, 30] } }],
  proxmox: { protection: config.getBoolean("protection") ?? true },
});
