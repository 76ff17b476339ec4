// A network's definition, as the settings of a `HostResource` and back.
import ipaddr from "ipaddr.js";
import { isForGuests } from "../../schema/network";
import type { Settings } from "../model";
import { add, all, type Element, ensure, first, read, remove, set } from "./xml";

export function ipElement(network: Element | undefined, family: "ipv4" | "ipv6"): Element | undefined {
  return all(network, "ip").find((ip) => (read(ip, "@family") ?? "ipv4") === family);
}

/** The host's address and the prefix length, as in "192.0.2.1/24". */
export function subnetOf(ip: Element | undefined): string | undefined {
  const [address, mask] = [read(ip, "@address"), read(ip, "@netmask")];
  const prefix = mask ? ipaddr.IPv4.parse(mask).prefixLengthFromSubnetMask() : read(ip, "@prefix");
  return address && prefix ? `${ipaddr.parse(address).toString()}/${prefix}` : undefined;
}

export function readNetwork(network: Element): Settings {
  const range = first(ipElement(network, "ipv4"), "dhcp/range");
  const hosts = all(network, "dns/host").flatMap((host) =>
    all(host, "hostname").map((name) => `${name.textContent} ${read(host, "@ip")}`),
  );
  return {
    name: read(network, "name"),
    mode: first(network, "forward") ? (read(network, "forward@mode") ?? "nat") : "isolated",
    bridge: read(network, "bridge@name"),
    ipv4: subnetOf(ipElement(network, "ipv4")),
    ipv6: subnetOf(ipElement(network, "ipv6")),
    dhcp: range ? `${read(range, "@start")}-${read(range, "@end")}` : "",
    dns: read(network, "dns@enable") !== "no",
    "dns.domain": read(network, "domain@name"),
    "dns.forwarders": all(network, "dns/forwarder").flatMap((each) => read(each, "@addr") ?? []),
    "dns.hosts": hosts.sort(),
  };
}

/** Edits only what the `changed` settings cover, so that reservations and what others have added stay. */
export function editNetwork(network: Element, settings: Settings, changed: string[]): void {
  const has = (key: string): boolean => changed.includes(key);
  if (has("mode")) setMode(network, String(settings.mode));
  if (has("bridge")) set(ensure(network, "bridge"), { name: String(settings.bridge) });
  for (const family of ["ipv4", "ipv6"] as const) if (has(family)) setSubnet(network, family, String(settings[family]));
  // libvirt translates IPv6 only when asked.
  if ((has("mode") || has("ipv6")) && read(network, "forward@mode") === "nat" && ipElement(network, "ipv6"))
    set(ensure(network, "forward/nat"), { ipv6: "yes" });

  const ip = ipElement(network, "ipv4");
  if (has("dhcp") && ip) {
    remove(...all(ip, "dhcp/range"));
    const [start, end] = String(settings.dhcp).split("-");
    if (end) add(ensure(ip, "dhcp"), "range", { start, end });
  }
  if (has("dns")) {
    remove(first(network, "dns"));
    if (!settings.dns) add(network, "dns", { enable: "no" });
  }
  // Without `localOnly`, a host that asks this server for the domain would be asked back.
  if (has("dns.domain")) set(ensure(network, "domain"), { name: String(settings["dns.domain"]), localOnly: "yes" });
  if (has("dns.forwarders")) {
    remove(...all(network, "dns/forwarder"));
    for (const addr of settings["dns.forwarders"] as string[]) add(ensure(network, "dns"), "forwarder", { addr });
  }
  if (has("dns.hosts")) setHosts(network, settings["dns.hosts"] as string[]);
}

function setMode(network: Element, mode: string): void {
  // The host's bridge and one that libvirt makes have nothing in common.
  if (mode === "bridge" || read(network, "forward@mode") === "bridge")
    remove(...["bridge", "mac", "ip", "dns", "domain", "route"].flatMap((tag) => all(network, tag)));
  remove(first(network, "forward"));
  if (mode !== "isolated") add(network, "forward", { mode });
}

function setSubnet(network: Element, family: "ipv4" | "ipv6", subnet: string): void {
  const [address, prefix] = subnet.split("/");
  const ip = set(ipElement(network, family) ?? add(network, "ip", { family }), { address, prefix, netmask: undefined });
  remove(...all(ip, "dhcp/host").filter((host) => !isForGuests(read(host, "@ip") ?? address ?? "", subnet)));
}

/** libvirt takes one element for each address. */
function setHosts(network: Element, entries: string[]): void {
  remove(...all(network, "dns/host"));
  for (const [name = "", ip] of entries.map((entry) => entry.split(" "))) {
    const host = all(network, "dns/host").find((each) => read(each, "@ip") === ip);
    add(host ?? add(ensure(network, "dns"), "host", { ip }), "hostname", {}, name);
  }
}
