import { isIP } from "node:net";
import { badParameters } from "./errors";
import { FLAG, integer, oneOf, splitList, TEXT, type Schema, type Spec, type Values } from "./schema";

/** A VM's firewall file. It belongs to the id, so it can be there before the VM is. */
export interface Firewall {
  options: Values;
  /** In the order in which they are tried. */
  rules: Values[];
}

const MACROS =
  splitList(`Amanda Auth BGP BitTorrent BitTorrent32 Ceph CVS Citrix DAAP DCC DHCPfwd DNS Distcc FTP Finger GNUnet GRE Git
  HKP HTTP HTTPS ICPV2 ICQ IMAP IMAPS IPIP IPsec IPsecah IPsecnat IRC Jetdirect L2TP LDAP LDAPS MSNP MSSQL Mail
  MDNS Munin MySQL NNTP NNTPS NTP OSPF OpenVPN PCA PMG POP3 POP3S PPtP Ping PostgreSQL Printer RDP RIP RNDC Razor
  Rdate Rsync SANE SMB SMBswat SMTP SMTPS SNMP SPAMD SSH SVN SixXS SPICEproxy Squid Submission Syslog TFTP Telnet
  Telnets Time Trcrt VNC VNCL Web Webcache Webmin Whois`);
// A real node takes every name in its /etc/protocols and /etc/services.
const PROTOCOLS = splitList("tcp udp udplite sctp dccp icmp icmpv6 ipv6-icmp igmp gre esp ah ipip ospf vrrp");
const SERVICES = splitList("ftp ssh telnet smtp domain bootps bootpc http pop3 ntp imap snmp ldap https imaps nfs");
const PROTOCOLS_WITH_PORTS = splitList("tcp udp udplite sctp dccp 6 17 136 132 33");

const LOG_LEVEL = oneOf("emerg alert crit err warning notice info debug nolog");
const POLICY = oneOf("ACCEPT REJECT DROP");

export const FIREWALL_OPTIONS: Schema = {
  ...Object.fromEntries(splitList("dhcp enable ipfilter macfilter ndp radv").map((key) => [key, FLAG])),
  log_level_in: LOG_LEVEL,
  log_level_out: LOG_LEVEL,
  policy_in: POLICY,
  policy_out: POLICY,
};

/** Of an alias, or with `+` of an IP set. */
const isName = (text: string): boolean => /^\+?((dc|guest|sdn)\/)?[a-z][-\w]+$/i.test(text);

/** Of a list of addresses, networks and ranges. 0 stands for an item that is none of them. */
function familiesIn(list: string): number[] {
  return list.split(/[,-]/).map((item) => {
    const [, address = "", prefix = "0"] = /^([^/]+)(?:\/(\d+))?$/.exec(item) ?? [];
    return Number(prefix) > (isIP(address) === 4 ? 32 : 128) ? 0 : isIP(address);
  });
}

function addressProblem(list: string): string | undefined {
  if (isName(list)) return undefined;
  const families = new Set(familiesIn(list));
  if (!families.has(0))
    return families.size > 1 ? `detected mixed ipv4/ipv6 addresses in address list '${list}'` : undefined;
  const quad = /^[\d.]+$/.test(list) && list.split(".").find((part) => Number(part) > 255);
  return `invalid IP address: ${quad ? `Invalid quad in IP address ${list} - ${quad}` : list}`;
}

function portProblem(list: string): string | undefined {
  for (const item of list.split(",").filter((each) => !SERVICES.includes(each))) {
    if (!/^\d+(:\d+)?$/.test(item)) return `invalid port '${item}'`;
    const [first = 0, last = first] = item.split(":").map(Number);
    if (Math.max(first, last) > 65535) return `invalid port '${first > 65535 ? first : last}'`;
    if (first > last) return `backwards range '${item}' not allowed, did you mean '${last}:${first}'?`;
  }
  return undefined;
}

const ADDRESSES: Spec = { maxLength: 512, format: addressProblem };
const PORTS: Spec = { format: portProblem };

export const FIREWALL_RULE: Schema = {
  type: oneOf("in out forward group"),
  action: { pattern: /^[A-Za-z][-\w]+$/, maxLength: 20 },
  enable: integer(0),
  comment: TEXT,
  source: ADDRESSES,
  dest: ADDRESSES,
  sport: PORTS,
  dport: PORTS,
  proto: {
    format: (name) => (PROTOCOLS.includes(name) || /^\d+$/.test(name) ? undefined : `unknown protocol '${name}'`),
  },
  "icmp-type": TEXT,
  iface: { maxLength: 20 },
  log: LOG_LEVEL,
  macro: { maxLength: 128 },
};

export function ipVersionOf({ source, dest }: Values): number | undefined {
  const list = [source, dest].find((text) => text && !isName(text));
  return list ? familiesIn(list)[0] : undefined;
}

const macroCalled = (name: string): string | undefined =>
  MACROS.find((macro) => macro.toLowerCase() === name.toLowerCase());

/** The first thing that is wrong with it. The simulator has no aliases or IP sets, so every name is unknown. */
function ruleProblem(rule: Values): Values | undefined {
  const { type, action = "", iface, macro, proto, source, dest } = rule;
  if (!type || !action) return { [type ? "action" : "type"]: "missing property" };
  if (type === "forward") return { type: "invalid rule type 'forward' for rule_env 'vm'" };
  if (type !== "group" && !POLICY.values?.includes(action)) return { action: `unknown action '${action}'` };
  if (iface && !/^net\d+$/.test(iface)) return { iface: String.raw`value does not match the regex pattern 'net\d+'` };
  if (macro && !macroCalled(macro)) return { macro: `unknown macro '${macro}'` };
  const needsProtocol = ["dport", "sport", "icmp-type"].find((key) => rule[key]);
  if (needsProtocol && !proto) return { proto: `missing property - '${needsProtocol}' requires this property` };
  // The destination port of ICMP is its type.
  const port = ["dport", "sport"].find((key) => rule[key] && !(key === "dport" && proto?.includes("icmp")));
  if (port && !PROTOCOLS_WITH_PORTS.includes(proto ?? ""))
    return { [port]: `protocol '${proto}' does not support ports` };
  for (const [key, name = ""] of Object.entries({ source, dest })) {
    if (isName(name))
      return { [key]: `no such ${name.startsWith("+") ? "ipset" : "alias"} '${name.replace("+", "")}'` };
  }
  const mixed = source && dest && familiesIn(source)[0] !== familiesIn(dest)[0];
  return mixed ? { dest: "detected mixed ipv4/ipv6 addresses in rule" } : undefined;
}

/** The rule as it reads back from the file, where each takes one line. It is off unless it says otherwise. */
export function storedRule(rule: Values): Values {
  const problem = ruleProblem(rule);
  if (problem) badParameters(problem);
  const stored = {
    ...rule,
    enable: Number(rule.enable ?? 0) > 0 ? "1" : "0",
    macro: macroCalled(rule.macro ?? "") ?? "",
    comment: rule.comment?.split("\n")[0]?.trim() ?? "",
  };
  return Object.fromEntries(Object.entries(stored).filter(([, value]) => value !== ""));
}
