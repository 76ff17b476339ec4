import type { CloudInitSpec } from "../schema/cloud-init";
import type { Addressing } from "../schema/network";

/** All that a guest is told at its first boot. */
export interface Seed extends Omit<CloudInitSpec, "onChange"> {
  /** An Ignition config, in place of all that cloud-init would be told. */
  ignition?: string;
  /** cloud-init runs again when this changes. The ids of one VM differ only in the number at their end. */
  instanceId: string;
  /** Whether the guest has been seeded before, so that an id in raw meta-data must give way to ours. */
  rerun: boolean;
  /** Whether CPUs or memory may be plugged in later, which the guest should then bring online. */
  hasHeadroom?: boolean;
  /** The declared one, or else made from the VM's name. */
  hostname: string;
  /** The NICs to configure. With none, the guest falls back on DHCP for its first. */
  nics: SeedNic[];
}

export interface SeedNic {
  slot: number;
  mac: string;
  ipv4?: Addressing;
  ipv6?: Addressing;
}
