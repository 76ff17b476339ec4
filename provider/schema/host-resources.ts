// The arguments of a LibvirtNetwork and of a LibvirtPool.
import { posix } from "node:path";
import { z } from "zod";
import type { CheckContext } from "./cross-checks";
import { block, type Block, optional, required, type SpecOf } from "./declare";
import { hypervisorArgument, type HypervisorSpec } from "./hypervisor";
import { hostname, ip, ipv4Address, isForGuests, subnet } from "./network";
import type { PlatformSchema } from "./platform";
import { broken, type Problem, type Rule } from "./problem";
import { line, listOf, oneOf } from "./scalars";

const name = optional(
  line.refine((text) => !text.includes("/") && text.length <= 64, 'must be at most 64 characters long, with no "/"'),
  "Default: the resource's name. A change replaces it, which is refused while it is in use.",
);

const range = block("DhcpRange", "The IPv4 addresses that are handed out.", {
  start: required(ipv4Address, "The first."),
  end: required(ipv4Address, "The last."),
});

const dns = block("NetworkDnsArgs", "The network's name server. What is left out stays as it is.", {
  domain: optional(hostname, "Guests are found by their host names in this domain. A change restarts the network."),
  forwarders: optional(
    listOf(ip),
    "Where other names are looked up. Default: as on the host. A change restarts the network.",
  ),
  hosts: optional(
    z.record(z.string().regex(/^[a-z\d][a-z\d.-]*$/i, "must be a DNS name"), ip),
    "Addresses by name. Changes live.",
  ),
});

const networkShape = {
  name,
  mode: optional(
    oneOf("nat", "route", "isolated", "bridge"),
    'Default: `"nat"`. `"bridge"` puts guests on a bridge that the host already has. A change restarts the network.',
  ),
  ipv4: optional(
    subnet(4),
    'Its subnet, such as `"192.0.2.0/24"`. The host takes the first address, or the one that you write. A change restarts the network.',
  ),
  ipv6: optional(subnet(6), "The same for IPv6, where guests configure themselves from a /64."),
  dhcp: optional(
    z.union([z.boolean(), range]),
    "Whether IPv4 addresses are handed out, or which. Default: all that the subnet has left. Changes live.",
  ),
  dns: optional(z.union([z.boolean(), dns]), "Whether it has a name server, or its settings. Default: `true`."),
  bridge: optional(
    line.refine((text) => /^[\w.-]{1,15}$/.test(text), "must be the name of a network device: 15 characters at most"),
    'The bridge to use in `"bridge"` mode, and otherwise the name of the one to make. A change restarts the network.',
  ),
};

const poolShape = {
  name,
  path: required(
    line.refine((path) => /^\/[^/]/.test(path), "must be an absolute path").transform((path) => posix.resolve(path)),
    "Its folder on the host, which is made if it isn't there. A change replaces the pool, and moves no volume.",
  ),
};

export type NetworkSpec = SpecOf<typeof networkShape> & { hypervisor: HypervisorSpec };
export type PoolSpec = SpecOf<typeof poolShape> & { hypervisor: HypervisorSpec };

function hostsOf(platforms: readonly PlatformSchema[]): readonly PlatformSchema[] {
  const offering = platforms.filter(({ hasNetworksAndPools }) => hasNetworksAndPools);
  return offering.length > 0 ? offering : platforms;
}

export function networkBlock(platforms: readonly PlatformSchema[]): Block<NetworkSpec> {
  return block(
    "LibvirtNetworkArgs",
    "A network's arguments. A restart of the network cuts its guests off until each is restarted, and the preview names them.",
    { hypervisor: hypervisorArgument(hostsOf(platforms), "network"), ...networkShape },
  );
}

export function poolBlock(platforms: readonly PlatformSchema[]): Block<PoolSpec> {
  const hypervisor = hypervisorArgument(hostsOf(platforms), "pool");
  return block("LibvirtPoolArgs", "A storage pool's arguments.", { hypervisor, ...poolShape });
}

export function checkNetwork(spec: Partial<NetworkSpec>, { given }: CheckContext): Problem[] {
  const { mode = given("mode") ? undefined : "nat", ipv4, dhcp } = spec;
  const isAddressed = given("ipv4") || given("ipv6");
  const [start = "", end = ""] = typeof dhcp === "object" ? [dhcp.start, dhcp.end] : [];
  return broken([
    [mode === "bridge" && !given("bridge"), "bridge", 'is required in "bridge" mode'],
    ...(["ipv4", "ipv6", "dhcp", "dns"] as const).map((key): Rule => {
      return [
        mode === "bridge" && spec[key],
        key,
        'has no meaning in "bridge" mode, where the host\'s network sees to it',
      ];
    }),
    [
      (mode === "nat" || mode === "route") && !isAddressed,
      "ipv4",
      `is required in "${mode}" mode, unless there is an ipv6`,
    ],
    [mode !== "bridge" && dhcp && !given("ipv4"), "dhcp", "needs an ipv4"],
    [start && ipv4 && ![start, end].every((each) => isForGuests(each, ipv4)), "dhcp", `must lie within ${ipv4}`],
    [start.localeCompare(end, "en", { numeric: true }) > 0, "dhcp.end", "must not be below dhcp.start"],
  ]);
}
