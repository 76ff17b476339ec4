import type { Input } from "@pulumi/pulumi";
import type { OneOrMore, SshArgs } from "./args/common";

/** How to trust the server's certificate. Give one at most. Default: the system's authorities. */
export interface TlsArgs {
  /** The authority that signed it, as PEM text. */
  ca?: Input<string>;
  /** Its SHA-256 fingerprint, or one for each node. `steadyvm doctor` prints it. */
  fingerprint?: OneOrMore<string>;
  /** Trust any certificate. */
  insecure?: Input<boolean>;
}

/** What all hypervisors take. A change to a hypervisor's arguments touches no VM. */
export interface HypervisorArgs {
  /**
   * `"fail"`, the default: preview warns, and this hypervisor's resources fail in `up`.
   * `"skip"`: its unchanged resources are passed over with a warning.
   */
  onUnreachable?: Input<"fail" | "skip">;
}

/** How to reach a node over SSH. */
export interface NodeSshArgs extends SshArgs {
  /** Default: the node's address in the cluster. */
  host?: Input<string>;
}

/** A Proxmox VE cluster. */
export interface ProxmoxArgs extends HypervisorArgs {
  /** A node's name or `https://` address, or several to try. Default: `PROXMOX_VE_ENDPOINT`. */
  url?: OneOrMore<string>;
  /** Where new VMs and images go. Default: the source's node, or the one that answers. */
  node?: Input<string>;
  /** `user@realm!id=secret`. Default: `PROXMOX_VE_API_TOKEN`. Kept secret. */
  token?: Input<string>;
  /** With its realm, as in `"root@pam"`. Default: `PROXMOX_VE_USERNAME`. */
  username?: Input<string>;
  /** Default: `PROXMOX_VE_PASSWORD`. Kept secret. */
  password?: Input<string>;
  /** How to trust its certificate. Default: the system's authorities. */
  tls?: Input<TlsArgs>;
  /** With this, a compressed image travels as it is, and is unpacked on the node. Default: unpacked here. */
  ssh?: Input<NodeSshArgs>;
}

/** A Scale HyperCore cluster. */
export interface HypercoreArgs extends HypervisorArgs {
  /** A node's name or `https://` address, or several to try. Default: `SC_HOST`. */
  url?: OneOrMore<string>;
  /** Default: `SC_USERNAME`. */
  username?: Input<string>;
  /** Default: `SC_PASSWORD`. Kept secret. */
  password?: Input<string>;
  /** Log in through the cluster's OpenID Connect provider. Default: `false`. */
  oidc?: Input<boolean>;
  /** `"basic"` sends the password with each request, and `"session"` logs in once. Default: `"basic"`, or `"session"` with `oidc`. */
  auth?: Input<"session" | "basic">;
  /** How to trust its certificate. Default: the system's authorities. */
  tls?: Input<TlsArgs>;
}

/** A libvirt host. */
export interface LibvirtArgs extends HypervisorArgs {
  /** `qemu:///system`, `qemu:///session` or `qemu+ssh://user@host/system`, with `?socket=` if need be. Default: `LIBVIRT_DEFAULT_URI`, or the first. */
  uri?: Input<string>;
  /** For a `qemu+ssh` uri. Default: your ssh config, agent and `known_hosts`. */
  ssh?: Input<SshArgs>;
}

/** What `proxmox()`, `libvirt()` and `hypercore()` return. It is a plain value, and one stack may use many. */
export type Hypervisor =
  | ({ readonly platform: "proxmox" } & ProxmoxArgs)
  | ({ readonly platform: "libvirt" } & LibvirtArgs)
  | ({ readonly platform: "hypercore" } & HypercoreArgs);

/** A Proxmox VE cluster, to pass as `hypervisor`. Credentials that are left to the environment never enter state. */
export function proxmox(args: ProxmoxArgs = {}): Hypervisor {
  return { ...args, platform: "proxmox" };
}

/** A libvirt host, to pass as `hypervisor`. */
export function libvirt(args: LibvirtArgs = {}): Hypervisor {
  return { ...args, platform: "libvirt" };
}

/** A Scale HyperCore cluster, to pass as `hypervisor`. Credentials that are left to the environment never enter state. */
export function hypercore(args: HypercoreArgs = {}): Hypervisor {
  return { ...args, platform: "hypercore" };
}
