import type { Input } from "@pulumi/pulumi";
import type { OneOrMore, Size } from "./common";

/** How the host caches a disk's writes. */
export type CacheMode = "none" | "writethrough" | "writeback" | "directsync" | "unsafe";

/** What only Proxmox VE has. Each defaults to the source's value. */
export interface ProxmoxVmArgs {
  /** Its number. Default: the next free one. It can't change. */
  vmId?: Input<number>;
  /** The resource pool to be in. Changes live. */
  pool?: Input<string>;
  /** Whether the guest runs QEMU's agent, which is how its addresses are known. A change restarts. */
  agent?: Input<boolean>;
  /** Such as `"host"` or `"x86-64-v2-AES"`. A change restarts. */
  cpuType?: Input<string>;
  /** Over how many sockets `cores` is spread, evenly. A change restarts. */
  sockets?: Input<number>;
  /** Hardware virtualisation. A change restarts. */
  kvm?: Input<boolean>;
  /** Extra QEMU arguments, which only a `root@pam` password login may set. A change restarts. */
  args?: Input<string>;
  /** Such as `"l26"` or `"win11"`. A change restarts. */
  osType?: Input<string>;
  /** The display, such as `"virtio"` or `"serial0"`. A change restarts. */
  vga?: Input<string>;
  /** Such as `"q35"`. A change restarts. */
  machine?: Input<string>;
  /** What may be plugged into the running VM. With `"memory"`, or `"cpu"` and spare `vcpus`, those rise live. A change restarts if it has or had either. */
  hotplug?: OneOrMore<"network" | "disk" | "cpu" | "memory" | "usb" | "cloudinit">;
  /** Raw keys of the VM's config, such as `hostpci0`. A change restarts, unless Proxmox applies that key at once. */
  config?: Input<Record<string, Input<string | number | boolean>>>;
}

/** What only libvirt has. */
export interface LibvirtVmArgs {
  /** `"qemu"` is emulation. Default: `"kvm"` if the host has it. A change restarts. */
  type?: Input<"kvm" | "qemu">;
  /** Such as `"q35"`. Default: the host's. A new version restarts, and another chipset is refused. */
  machine?: Input<string>;
  /** Default: `"host-passthrough"` under KVM. A change restarts. */
  cpuMode?: Input<"host-passthrough" | "host-model" | "maximum">;
  /** A serial console on a pty, for `virsh console`. Default: `true`. A change restarts. */
  serialConsole?: Input<boolean>;
  /** Up to this many, `cores` can rise with no restart. Default: `cores`. A change restarts. */
  maxCores?: Input<number>;
  /** Below this, `memory` changes with no restart, by balloon. Default: `memory`. A change restarts. */
  maxMemory?: Input<Size>;
  /** Further devices, each as its XML element. A change restarts. */
  devices?: OneOrMore<string>;
}

/** Which nodes a VM runs on. Changes live. */
export interface AffinityArgs {
  /** Whether it may run only on these two. */
  strict?: Input<boolean>;
  /** A node's LAN address, or `""` for none. */
  preferredNode?: Input<string>;
  /** Where it goes when the preferred node fails. */
  backupNode?: Input<string>;
}

/** What only Scale HyperCore has. Each defaults to the source's value. */
export interface HypercoreVmArgs {
  /** Such as `"scale-7.2"`, in place of `firmware` and `tpm`. A change restarts. */
  machineType?: Input<string>;
  /** `"os_other"` or `"os_windows_server_2012"`. A change restarts. */
  operatingSystem?: Input<string>;
  /** Which nodes it runs on. Only a strict one is inherited. Changes live. */
  affinity?: Input<AffinityArgs>;
  /** A snapshot schedule's name, or `""` for none. Changes live. */
  snapshotSchedule?: Input<string>;
}

/** A disk's options on Proxmox VE. A change restarts, except as noted. */
export interface ProxmoxDiskArgs {
  /** Default: the storage's. It changes only together with `storage`. */
  format?: Input<"raw" | "qcow2">;
  /** Default: `"none"`. */
  cache?: Input<CacheMode>;
  /** Pass the guest's trims on to the storage. Default: `false`. */
  discard?: Input<boolean>;
  /** Show it to the guest as an SSD. Default: `false`. */
  ssd?: Input<boolean>;
  /** Give it an I/O thread of its own. Default: `false`. */
  iothread?: Input<boolean>;
  /** Include it in backups. Default: `true`. Changes live. */
  backup?: Input<boolean>;
}

/** A disk's options on libvirt. */
export interface LibvirtDiskArgs {
  /** Default: `"qcow2"`. It can't change. */
  format?: Input<"raw" | "qcow2">;
  /** Default: the host's. A change restarts. */
  cache?: Input<CacheMode>;
  /** Pass the guest's trims on to the file. Default: `true`. A change restarts. */
  discard?: Input<boolean>;
}

/** A disk's options on Scale HyperCore. */
export interface HypercoreDiskArgs {
  /** Its claim on flash, from 0 to 11 as in the web interface. Default: 4. Changes live. */
  tieringPriority?: Input<number>;
  /** Default: the cluster's. A change restarts. */
  cache?: Input<"none" | "writethrough" | "writeback">;
}

/** A NIC's options on Proxmox VE. */
export interface ProxmoxNicArgs {
  /** Put it behind Proxmox's firewall. Default: `false`. Changes live. */
  firewall?: Input<boolean>;
  /** Default: 1500, or on version 9 the bridge's. A change restarts. */
  mtu?: Input<number>;
  /** Its packet queues. Default: one. A change restarts. */
  queues?: Input<number>;
}

/** A NIC's options on libvirt. */
export interface LibvirtNicArgs {
  /** A bridge on the host, in place of `network`. A change restarts. */
  bridge?: Input<string>;
}

/** A NIC's options on Scale HyperCore. */
export interface HypercoreNicArgs {
  /** Whether its cable is plugged in. Default: `true`. Changes live. */
  connected?: Input<boolean>;
}
