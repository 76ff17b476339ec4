import ipaddr from "ipaddr.js";
import type { Addressing } from "../schema/network";
import type { Seed, SeedNic } from "./seed";

/** cloud-init's network config, version 2. */
export function networkConfig({ nics, dns }: Seed): object {
  const nameservers = dns && { addresses: dns.servers, search: dns.search };
  const ethernets = Object.fromEntries(nics.map((nic) => [`eth${nic.slot}`, { ...ethernet(nic), nameservers }]));
  return { version: 2, ethernets };
}

type Static = Exclude<Addressing, "dhcp">;

function ethernet({ slot, mac, ipv4, ipv6 }: SeedNic): object {
  const [static4, static6] = [ipv4, ipv6].map((declared) => (declared === "dhcp" ? undefined : declared));
  const statics = [static4, static6].filter((each) => each !== undefined);
  const routes = statics.flatMap(routeToGateway);
  return {
    match: { macaddress: mac },
    "set-name": `eth${slot}`,
    dhcp4: ipv4 === "dhcp",
    dhcp6: ipv6 === "dhcp",
    addresses: statics.length > 0 ? statics.map(({ address }) => address) : undefined,
    // These keys are deprecated, but the default routes that replace them work only with netplan. Elsewhere, cloud-init
    // 22.4 turns `::/0` into `::/64`, and with ifupdown any route needs the `route` command, which few images have.
    gateway4: static4?.gateway,
    gateway6: static6?.gateway,
    routes: routes.length > 0 ? routes : undefined,
  };
}

/** A gateway outside the subnet, as hosting companies give with a /32, needs a route of its own. */
function routeToGateway({ address, gateway }: Static): object[] {
  if (!gateway) return [];
  const ip = ipaddr.parse(gateway);
  if (ip.match(ipaddr.parseCIDR(address))) return [];
  // Without a `via`, cloud-init's renderer for ifupdown crashes.
  if (ip.kind() === "ipv4") return [{ to: `${gateway}/32`, via: "0.0.0.0", scope: "link" }];
  return ip.range() === "linkLocal" ? [] : [{ to: `${gateway}/128`, via: "::", scope: "link" }];
}
