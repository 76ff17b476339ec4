// What a hypervisor has, for lookups and for choosing a node. All of it needs only read rights.

/** A machine that runs VMs. */
export interface NodeInfo {
  /** What `node` takes. On HyperCore it is the node's address. */
  name: string;
  /** Whether it is up. */
  online: boolean;
  /** Its CPU threads. Like the other figures, it is missing if the login may not see it. */
  cores?: number;
  /** In bytes. */
  memory?: number;
  /** The part of that which is not in use. */
  freeMemory?: number;
}

/** A Proxmox storage as one node sees it, or a libvirt pool. */
export interface StorageInfo {
  /** What `storage` takes. */
  name: string;
  /** The node that it is on. */
  node: string;
  /** The platform's own word, such as `"lvmthin"` or `"dir"`. */
  type: string;
  /** Whether it can be used now. */
  active: boolean;
  /** Whether all nodes see the same data. */
  shared: boolean;
  /** What we can store there. */
  content: ("disk" | "iso")[];
  /** In bytes. */
  size?: number;
  /** The part of that which is not in use. */
  free?: number;
}

/** A Proxmox bridge on one node, or a libvirt network. */
export interface NetworkInfo {
  /** What a NIC's `network` takes. */
  name: string;
  /** The node that it is on. */
  node: string;
  /** Whether it is up. */
  active: boolean;
}

/** A VM or a template. */
export interface VmInfo {
  /** What `source` and `adopt` take. */
  name: string;
  /** Its number on Proxmox, and its UUID elsewhere. */
  vmId: string;
  /** Its UUID. */
  uuid: string;
  /** The node that it is on, if it has one. */
  node?: string;
  /** A paused VM counts as running, and a saved one as stopped. */
  powerState: "running" | "stopped";
  /** Whether it is a template. */
  template: boolean;
  /** As the platform spells them. */
  tags: string[];
  /** What its next start gives it. */
  cores?: number;
  /** The same, in bytes. */
  memory?: number;
}

export interface Inventory {
  nodes(): Promise<NodeInfo[]>;
  storages(): Promise<StorageInfo[]>;
  networks(): Promise<NetworkInfo[]>;
}
