import ipaddr from "ipaddr.js";
import type { ObservedVm } from "../drivers/model";
import { staticAddress } from "../schema/network";
import { findNic } from "./differences/nics";
import type { DesiredNic } from "./desired";
import type { OwnerRecord } from "../record/record";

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
  declared: DesiredNic[],
  record: OwnerRecord,
): GuestInterface[] {
  const config = vm.running ?? vm.stored;
  return config.nics.map(({ mac }) => {
    const nic = declared.find(({ slot }) => findNic(config, record, slot)?.mac === mac);
    const fixed = [nic?.ipv4, nic?.ipv6].flatMap((addressing) => staticAddress(addressing) ?? []);
    const all = [...fixed, ...(reported[mac] ?? [])]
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
