import { isDeepStrictEqual } from "node:util";
import type { SettingChange, Settings } from "../../drivers/model";
import type { NetworkSpec } from "../../schema/host-resources";
import { boundsOf, isForGuests, offsetFrom } from "../../schema/network";

// What it takes to bring a network or a storage pool to what is declared.

export interface HostResourcePlan {
  changes: SettingChange[];
  /** The change for which it has to be made anew. */
  replacedFor?: SettingChange;
  /** The changes that a running network takes only at a restart. */
  restartedFor: SettingChange[];
}

const REPLACING = ["name", "path"];
const LIVE_SETTINGS = ["active", "autostart", "dhcp", "dns.hosts"];

export function planHostResource(wanted: Settings, observed: Settings): HostResourcePlan {
  const changes = Object.entries(wanted)
    .filter(([key, to]) => to !== undefined && !isDeepStrictEqual(to, observed[key]))
    .map(([key, to]): SettingChange => ({ kind: "setting", key, from: observed[key], to }));
  return {
    changes,
    replacedFor: changes.find(({ key }) => REPLACING.includes(key)),
    restartedFor: observed.active ? changes.filter(({ key }) => !LIVE_SETTINGS.includes(key)) : [],
  };
}

/** `observed` is missing for a new network, which gets the defaults. */
export function networkSettings({ mode, ipv4, ipv6, bridge, dhcp, dns }: NetworkSpec, observed?: Settings): Settings {
  if (mode === "bridge") return { mode, bridge };
  // The range has to follow the subnet.
  const needsRange = !observed?.ipv4 || (ipv4 !== observed.ipv4 && observed.dhcp !== "");
  const { domain, forwarders, hosts } = typeof dns === "object" ? dns : {};
  return {
    mode: mode ?? (observed ? undefined : "nat"),
    ipv4,
    ipv6,
    bridge,
    dhcp: ipv4 && rangeIn(ipv4, dhcp ?? (needsRange || undefined)),
    dns: dns === undefined ? undefined : dns !== false,
    "dns.domain": domain,
    "dns.forwarders": forwarders,
    "dns.hosts":
      hosts &&
      Object.entries(hosts)
        .map(([name, address]) => `${name.toLowerCase()} ${address}`)
        .sort(),
  };
}

function rangeIn(subnet: string, dhcp: NetworkSpec["dhcp"]): string | undefined {
  if (typeof dhcp === "object") return `${dhcp.start}-${dhcp.end}`;
  if (!dhcp) return dhcp === false ? "" : undefined;
  const { first, last } = boundsOf(subnet);
  const [start, end] = [
    [offsetFrom(first, 1), offsetFrom(first, 2)],
    [offsetFrom(last, -1), offsetFrom(last, -2)],
  ].map((choices) => choices.find((address) => isForGuests(address, subnet)));
  return `${start}-${end}`;
}
