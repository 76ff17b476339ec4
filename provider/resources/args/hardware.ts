import type { Input } from "@pulumi/pulumi";
import type { DiskImport } from "../disk-import";
import type { OneOrMore, Size } from "./common";
import type * as platform from "./platforms";

/** One disk. What is left out stays as it is. */
export interface DiskArgs {
  /** Required for a new blank disk. It grows in place, live. Shrinking is refused, and a disk found larger is left so. */
  size?: Input<Size>;
  /** Where it is kept. Default: the VM's `storage`. Proxmox moves it live, libvirt refuses a change, and HyperCore has none. */
  storage?: Input<string>;
  /** Default: `"scsi"` on Proxmox, and `"virtio"` elsewhere. HyperCore has only that and `"ide"`. A change restarts. */
  bus?: Input<"virtio" | "scsi" | "sata" | "ide">;
  /** Its place on the bus, from 0. It also picks out a disk that came with the VM. Default: the first free one. A change restarts; HyperCore refuses it. */
  slot?: Input<number>;
  /** An image to fill it from, once. A change is refused. */
  source?: Input<DiskImport>;
  /** Its options on Proxmox VE. */
  proxmox?: Input<platform.ProxmoxDiskArgs>;
  /** Its options on libvirt. */
  libvirt?: Input<platform.LibvirtDiskArgs>;
  /** Its options on Scale HyperCore. */
  hypercore?: Input<platform.HypercoreDiskArgs>;
}

/** An address that cloud-init sets. */
export interface StaticAddress {
  /** With its prefix length, as in `"192.0.2.10/24"`. */
  address: Input<string>;
  /** The default route. Default: none. */
  gateway?: Input<string>;
}

/** One NIC. What is left out stays as it is, and it keeps its MAC across edits. */
export interface NicArgs {
  /** Which of the VM's NICs this is. Default: its place in the list. A change removes the NIC and adds another. */
  slot?: Input<number>;
  /** A Proxmox bridge (default `"vmbr0"`; changes live) or a libvirt network (default `"default"`; a change restarts). */
  network?: Input<string>;
  /** Its VLAN tag, or 0 for none, which is the default. Changes live on Proxmox, and restarts elsewhere. */
  vlan?: Input<number>;
  /** Default: `"virtio"`. A change restarts. */
  model?: Input<"virtio" | "e1000" | "e1000e" | "rtl8139" | "vmxnet3" | "pcnet">;
  /** In any usual notation. Default: made up once. A change restarts. */
  mac?: Input<string>;
  /** Set by cloud-init, so a later change needs `cloudInit.onChange`. Default: DHCP on the first NIC. */
  ipv4?: Input<"dhcp" | StaticAddress>;
  /** Set by cloud-init, so a later change needs `cloudInit.onChange`. Default: the guest's own. */
  ipv6?: Input<"dhcp" | StaticAddress>;
  /** Its options on Proxmox VE. */
  proxmox?: Input<platform.ProxmoxNicArgs>;
  /** Its options on libvirt. */
  libvirt?: Input<platform.LibvirtNicArgs>;
  /** Its options on Scale HyperCore. */
  hypercore?: Input<platform.HypercoreNicArgs>;
}

/** What a VM and a template have in common. Only what is declared is managed: the rest keeps the source's value. */
export interface HardwareArgs {
  /** The CPUs that the guest sees, in total. Required if the source has none to inherit. A change restarts, unless the platform's block leaves room to hot-plug. */
  cores?: Input<number>;
  /** Such as `"8GiB"`. Required if the source has none to inherit. A change restarts, unless the platform's block leaves room to hot-plug. */
  memory?: Input<Size>;
  /** By a name of your choice; `boot` is the source's own. Adding one is live where the platform can. Dropping a key needs `deleteDisks`. */
  disks?: Input<Record<string, Input<DiskArgs>>>;
  /** Entry *i* is the VM's NIC *i*, and edits the source's if it has one. Adding or removing one is live where the platform can. */
  nics?: Input<Input<NicArgs>[]>;
  /** Default: the source's, or `"bios"`. A change restarts. */
  firmware?: Input<"bios" | "uefi">;
  /** An emulated TPM 2.0. Default: the source's, or none. A change restarts. */
  tpm?: Input<boolean>;
  /** Keys of `disks`, and NICs as `"nic0"`. Default: the boot disk. A change restarts. */
  bootOrder?: OneOrMore<string>;
  /** Free text. Default: the source's. Changes live. */
  description?: Input<string>;
  /** Added to any that others gave it; one that you drop is removed. Changes live. */
  tags?: OneOrMore<string>;
  /** What only Proxmox VE has. */
  proxmox?: Input<platform.ProxmoxVmArgs>;
  /** What only libvirt has. */
  libvirt?: Input<platform.LibvirtVmArgs>;
  /** What only Scale HyperCore has. */
  hypercore?: Input<platform.HypercoreVmArgs>;
}

/** Name servers and search domains. */
export interface DnsArgs {
  /** Their addresses. */
  servers?: OneOrMore<string>;
  /** The domains to search. */
  search?: OneOrMore<string>;
}

/** What a guest is told at its first boot. A later change is refused until `onChange` says what it should do. */
export interface CloudInitArgs {
  /** The account to make, with sudo. Default: the image's own. */
  user?: Input<string>;
  /** That account's password, plain or hashed. Default: none. Kept secret. */
  password?: Input<string>;
  /** Public keys for that account, each a line or a whole file. */
  sshKeys?: OneOrMore<string>;
  /** Default: the VM's name. */
  hostname?: Input<string>;
  /** Name servers, alone or with search domains. Default: DHCP's. */
  dns?: OneOrMore<string> | Input<DnsArgs>;
  /** Packages to install. */
  packages?: OneOrMore<string>;
  /** A whole user-data file, in place of `user`, `password`, `sshKeys` and `packages`. Kept secret. */
  userData?: Input<string>;
  /** A whole meta-data file. An instance id and a host name are added if it lacks them. */
  metaData?: Input<string>;
  /** A whole network-config file, in place of `dns` and the NICs' addresses. HyperCore refuses it. */
  networkConfig?: Input<string>;
  /** `"rerun"`: a new instance id and one restart. The guest keeps its SSH host keys, unless it last booted with an instance id that we didn't make. `"reimage"`: a fresh boot disk. `"ignore"`: the guest keeps what it has, which is all that HyperCore allows. */
  onChange?: Input<"rerun" | "reimage" | "ignore">;
}
