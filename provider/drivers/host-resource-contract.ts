import type { Problem } from "../schema/problem";
import type { Settings } from "./model";

// Networks and storage pools: what the VMs of one host share.

export type HostResourceKind = "network" | "pool";

/**
 * - Both: `name`, `active` and `autostart`.
 * - A pool: `path`.
 * - A network: `mode`, `ipv4`, `ipv6`, `bridge`, `dhcp` (as "start-end", or "" for none), `dns`, `dns.domain`,
 *   `dns.forwarders`, and `dns.hosts` (each as "name address", sorted).
 */
export interface HostResource {
  /** We choose it, so it shows who made the thing. */
  uuid: string;
  settings: Settings;
}

export interface HostResourceDriver {
  /** Fresh looks at all of its kind. */
  list(): Promise<HostResource[]>;
  /** What would make `apply` fail. The VMs that are checked later in this run see it as it is going to be. */
  validate(wanted: HostResource, changed: string[]): Promise<Problem[]>;
  /** Makes it, or makes these changes to it. With `restart`, a failure leaves it running as it was. */
  apply(wanted: HostResource, changed: string[], restart: boolean): Promise<void>;
  /** By a fresh look and in words, what uses it: all of that, or only the guests that are running. */
  usersOf(resource: HostResource, which: "all" | "running"): Promise<string[]>;
  delete(resource: HostResource): Promise<void>;
}
