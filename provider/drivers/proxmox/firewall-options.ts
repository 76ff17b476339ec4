// The arguments of a VM's firewall. A rule becomes one line of text, much as Proxmox's own files have it.
import { isIP } from "node:net";
import { z } from "zod";
import { block, optional, withDefault, withType } from "../../schema/declare";
import { integer, line, Mistake, normalised, oneOf } from "../../schema/scalars";

/** People put spaces after the commas of a list, and Proxmox takes none. */
const word = withType(
  z.preprocess(
    (typed) => (typeof typed === "number" ? String(typed) : typed),
    line
      .transform((text) => text.replace(/\s*,\s*/g, ","))
      .refine((text) => /^[\w.:,/+-]+$/.test(text), "must be one word, or a list with commas"),
  ),
  "string | number",
);
const verdict = oneOf("ACCEPT", "DROP", "REJECT");
const logLevel = oneOf("nolog", "emerg", "alert", "crit", "err", "warning", "notice", "info", "debug");

/** Proxmox drops a port of 0, and the rule then matches every port. */
function isPortOrRange(text: string): boolean {
  const ends = text.split(":");
  const isPort = (end: string): boolean => /^[a-z][\w-]*$/i.test(end) || (/^\d+$/.test(end) && Number(end) < 65536);
  return text !== "0" && ends.length <= 2 && ends.every(isPort) && !(Number(ends[0]) > Number(ends[1]));
}

const ports = word.refine(
  (text) => text.split(",").every(isPortOrRange),
  'must be ports from 1 to 65535, such as "22" or "80,8000:8010"',
);

/** The IP versions in a list of addresses, subnets and ranges, with 0 for a mistake. An alias or an IP set has none. */
function versionsIn(list = ""): number[] {
  if (!list || /^\+?(\w+\/)?[a-z][\w-]*$/i.test(list)) return [];
  return list.split(/[,-]/).map((item) => {
    const [, address = "", prefix = "0"] = /^([^/]+)(?:\/(\d+))?$/.exec(item) ?? [];
    return Number(prefix) > (isIP(address) === 4 ? 32 : 128) ? 0 : isIP(address);
  });
}

const addresses = word.refine(
  (text) => !versionsIn(text).includes(0),
  'must be addresses, subnets or a range, or else one alias or IP set, such as "192.0.2.0/24" or "+admins"',
);

const ruleBlock = block("FirewallRuleArgs", "One rule. Give `action` or `group`.", {
  action: optional(verdict, "What happens to the traffic that matches."),
  group: optional(word, "A security group of the cluster, whose rules apply here."),
  direction: optional(oneOf("in", "out"), 'Default: `"in"`.'),
  macro: optional(word, 'One of Proxmox\'s sets of ports, such as `"SSH"`.'),
  protocol: optional(word, 'Such as `"tcp"`. Ports need it.'),
  port: optional(ports, 'The destination\'s ports, such as `22` or `"80,8000:8010"`.'),
  sourcePort: optional(ports, "The source's ports."),
  source: optional(addresses, 'Addresses, subnets, an alias, or an IP set as `"+name"`. Default: any.'),
  destination: optional(addresses, "The same, for where the traffic goes."),
  nic: optional(integer(0, 31), "The slot of the only NIC that it applies to."),
  log: optional(logLevel, "The level at which a match is logged. Default: none is."),
  comment: optional(line, "Shown in the web interface."),
  enabled: optional(z.boolean(), "Default: `true`."),
});

/** A rule in the API's terms. */
export type RuleFields = Partial<
  Record<(typeof RULE_OPTIONS)[number] | "type" | "action" | "enable" | "comment", string>
>;

const RULE_OPTIONS = ["macro", "proto", "dport", "sport", "source", "dest", "iface", "log"] as const;

/** As in "IN ACCEPT -proto tcp -dport 22 # comment". A disabled rule begins with "|". */
export function printRule({ type = "", action, enable, comment, ...options }: RuleFields): string {
  // Proxmox respells a macro's name, and takes it in any letter case.
  const spelt = { ...options, macro: options.macro?.toUpperCase() };
  const given = RULE_OPTIONS.flatMap((name) => (spelt[name] ? `-${name} ${spelt[name]}` : []));
  return [
    `${enable === "1" ? "" : "|"}${type.toUpperCase()}`,
    action,
    ...given,
    ...(comment ? ["#", comment] : []),
  ].join(" ");
}

export function parseRule(text: string): RuleFields {
  const [, off, type = "", action, options = "", comment] =
    /^(\|?)(\w+) (\S+)((?: -\w+ \S+)*)(?: # (.*))?$/.exec(text) ?? [];
  const given = [...options.matchAll(/ -(\w+) (\S+)/g)].map(([, name = "", value]) => [name, value] as const);
  return { type: type.toLowerCase(), action, enable: off ? "0" : "1", comment, ...Object.fromEntries(given) };
}

const rule = normalised(ruleBlock, ({ action, group, direction, nic, enabled, comment, ...match }) => {
  if (Boolean(action) === Boolean(group)) throw new Mistake("needs either action or group");
  if (group && (direction ?? Object.keys(match).length > 0))
    throw new Mistake("takes only nic, comment and enabled beside group");
  if ((match.port ?? match.sourcePort) && !match.protocol) throw new Mistake("needs a protocol for its ports");
  if (new Set([match.source, match.destination].flatMap((list) => versionsIn(list))).size > 1)
    throw new Mistake("mixes IPv4 and IPv6. Give each a rule of its own");
  const { macro, protocol, port: dport, sourcePort: sport, source, destination: dest, log } = match;
  return printRule({
    type: group ? "group" : (direction ?? "in"),
    action: group ?? action,
    enable: enabled === false ? "0" : "1",
    iface: nic === undefined ? undefined : `net${nic}`,
    proto: protocol?.toLowerCase(),
    macro,
    dport,
    sport,
    source,
    dest,
    log,
    comment,
  });
});

export const firewallBlock = block(
  "FirewallArgs",
  "A VM's firewall. What is left out stays as it is. All of it changes live.",
  {
    enabled: withDefault(
      z.boolean(),
      true,
      "Default: `true`. It filters only the NICs that have `proxmox.firewall`, and only while the cluster's firewall is on.",
    ),
    policyIn: optional(verdict, 'For what comes in and matches no rule. Proxmox\'s default is `"DROP"`.'),
    policyOut: optional(verdict, 'For what goes out and matches no rule. Proxmox\'s default is `"ACCEPT"`.'),
    dhcp: optional(z.boolean(), "Let DHCP through."),
    ndp: optional(z.boolean(), "Let IPv6 neighbour discovery through."),
    macFilter: optional(z.boolean(), "Drop what the guest sends from another MAC."),
    ipFilter: optional(z.boolean(), "Drop what the guest sends from an address that isn't its own."),
    logIn: optional(logLevel, "The level at which dropped incoming traffic is logged."),
    logOut: optional(logLevel, "The same, for outgoing traffic."),
    rules: optional(
      z.array(rule).max(200),
      "In order. They go after the rules that others have added, which stay. `[]` removes ours.",
    ),
  },
);
