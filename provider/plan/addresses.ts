import ipaddr from "ipaddr.js";
import type { ObservedVm } from "../drivers/model";
import type { OwnerRecord } from "../record/record";
import { staticAddress } from "../schema/network";
import type { Desired, GivenAddresses } from "./desired";
import { findNic } from "./differences/nics";
import { addressed } from "./seed";

export interface GuestInterface {
  mac: string;
  ipv4: string[];
  ipv6: string[];
}

const UNROUTABLE = ["loopback", "linkLocal", "unspecified", "multicast"];

/** Only the VM's own NICs count, matched by MAC: a guest's bridges and veths have addresses that lead nowhere. */
export function interfacesOf(
  vm: ObservedVm,
  reported: Record<string, string[]>,
  declared: GivenAddresses[],
  record: OwnerRecord,
): GuestInterface[] {
  const config = vm.running ?? vm.stored;
  return config.nics.map(({ mac, reserved = [] }) => {
    const nic = declared.find(({ slot }) => findNic(config, record, slot)?.mac === mac);
    const fixed = [nic?.ipv4, nic?.ipv6].flatMap((addressing) => staticAddress(addressing) ?? []);
    const all = [...fixed, ...[reserved].flat(), ...(reported[mac] ?? [])]
      .filter((address) => ipaddr.isValid(address))
      .map((address) => ipaddr.parse(address))
      .filter((address) => !UNROUTABLE.includes(address.range()));
    const family = (kind: string): string[] => [...new Set(all.filter((each) => each.kind() === kind).map(String))];
    return { mac, ipv4: family("ipv4"), ipv6: family("ipv6") };
  });
}

export function firstAddress(interfaces: GuestInterface[], family: "ipv4" | "ipv6"): string | undefined {
  return interfaces.flatMap((each) => each[family])[0];
}

/** Where to reach the guest. */
export function mainAddress(interfaces: GuestInterface[]): string | undefined {
  return firstAddress(interfaces, "ipv4") ?? firstAddress(interfaces, "ipv6");
}

/** The addresses that cloud-init has set in the guest. */
export function addressesOf({ keptAddresses, nics }: Desired): GivenAddresses[] {
  return keptAddresses ?? addressed(nics).map(({ slot, ipv4, ipv6 }) => ({ slot, ipv4, ipv6 }));
}
