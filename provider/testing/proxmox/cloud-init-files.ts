import { createHash } from "node:crypto";
import { unescape } from "node:querystring";
import type { Cluster } from "./cluster";
import { CUSTOM_CLOUD_INIT, IP_CONFIG } from "./config-schema";
import { nicsIn } from "./devices";
import { parseProperties, splitList, type Values } from "./schema";
import type { Vm } from "./vm";

/** What Proxmox's own drive holds, in the NoCloud format. */
export interface CloudInitFiles {
  user: string;
  network: string;
  /** Has the instance id, which is a hash of the user and network data. */
  meta: string;
  vendor: string;
}

/** The node's own, which a VM gets unless it has others. */
const RESOLVER = { nameserver: "127.0.0.1", searchdomain: "example.test" };

type Line = string | false | undefined;
const text = (lines: Line[]): string => lines.map((line) => (line ? `${line}\n` : "")).join("");

function userData(vmid: number, settings: Values): string {
  const { name = `VM${vmid}`, searchdomain, ciuser, cipassword, sshkeys, ciupgrade } = settings;
  const keys = unescape(sshkeys ?? "").split("\n");
  return text([
    "#cloud-config",
    `hostname: ${name.split(".")[0]}`,
    "manage_etc_hosts: true",
    `fqdn: ${searchdomain && !name.includes(".") ? `${name}.${searchdomain}` : name}`,
    ciuser && `user: ${ciuser}`,
    ciuser === "root" && "disable_root: False",
    cipassword && `password: ${cipassword}`,
    sshkeys && "ssh_authorized_keys:",
    ...keys.map((key) => key.trim() && `  - ${key}`),
    "chpasswd:\n  expire: False",
    ciuser !== "root" && "users:\n  - default",
    ciupgrade !== "0" && "package_upgrade: true",
  ]);
}

function netmask(prefix: number): string {
  return [0, 8, 16, 24].map((before) => 256 - 2 ** (8 - Math.min(8, Math.max(0, prefix - before)))).join(".");
}

function subnets({ ip, gw, ip6, gw6 }: Values): Line[] {
  const [address, prefix] = ip?.split("/") ?? [];
  const static4 = ["- type: static", `  address: '${address}'`, `  netmask: '${netmask(Number(prefix))}'`];
  const static6 = ["- type: static6", `  address: '${ip6}'`];
  const automatic6 = { dhcp: "- type: dhcp6", auto: "- type: ipv6_slaac" }[ip6 ?? ""];
  return [
    ...(prefix ? [...static4, gw && `  gateway: '${gw}'`] : [ip && "- type: dhcp4"]),
    ...(ip6?.includes("/") ? [...static6, gw6 && `  gateway: '${gw6}'`] : [automatic6]),
  ];
}

function networkData(settings: Values): string {
  const interfaces = nicsIn(settings).flatMap(([key, { macaddr = "" }]): Line[] => {
    const index = key.slice("net".length);
    const ipconfig = settings[`ipconfig${index}`];
    if (!ipconfig) return [];
    const inner = [`name: eth${index}`, `mac_address: '${macaddr.toLowerCase()}'`, "subnets:"];
    const lines = [...inner, ...subnets(parseProperties(ipconfig, IP_CONFIG))];
    return ["- type: physical", ...lines.map((line) => line && `  ${line}`)];
  });
  const listed = (key: string, list: string): Line[] => [`  ${key}:`, ...splitList(list).map((it) => `  - '${it}'`)];
  const { nameserver, searchdomain } = { ...RESOLVER, ...settings };
  const entries = [
    ...interfaces,
    "- type: nameserver",
    ...listed("address", nameserver),
    ...listed("search", searchdomain),
  ];
  return text(["version: 1", "config:", ...entries.map((line) => line && `    ${line}`)]);
}

/** Fails if a snippet that `cicustom` names is missing. */
export function cloudInitFiles(cluster: Cluster, { vmid, node }: Vm, settings: Values): CloudInitFiles {
  const snippets = Object.entries(parseProperties(settings.cicustom, CUSTOM_CLOUD_INIT)).map(
    ([kind, volid]) => [kind, cluster.storeOf(node, volid).get(volid).file?.bytes?.toString()] as const,
  );
  const { user = userData(vmid, settings), network = networkData(settings), ...rest } = Object.fromEntries(snippets);
  const id = createHash("sha1").update(user).update(network).digest("hex");
  return { user, network, meta: rest.meta ?? `instance-id: ${id}\n`, vendor: rest.vendor ?? "" };
}
