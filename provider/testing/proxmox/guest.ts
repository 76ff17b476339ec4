import { IP_CONFIG } from "./config-schema";
import { nicsIn } from "./devices";
import { parseProperties, type Values } from "./schema";

/** One row of the agent's `network-get-interfaces`. */
export interface AgentInterface {
  name: string;
  "hardware-address"?: string;
  "ip-addresses"?: { "ip-address": string; "ip-address-type": "ipv4" | "ipv6"; prefix: number }[];
  statistics?: Record<string, number>;
}

export interface ExecResult {
  exitcode?: number;
  /** The signal that killed it. It then has no exit code. */
  signal?: number;
  stdout?: string;
  stderr?: string;
  /** How long the command runs, in milliseconds. */
  duration?: number;
}

/** An answer, or `null` for an agent that stays silent. */
export type AgentAnswer = AgentInterface[] | null;

/** How a guest behaves. Times are in milliseconds. */
export interface GuestBehaviour {
  /** Until it has booted, a guest misses shutdown requests for good and its agent is silent. */
  bootTime: number;
  /** For this long after booting it has only link-local addresses. */
  addressTime: number;
  shutdownTime: number;
  /** Ignores every request to shut down or to release a device. */
  deaf?: boolean;
  /** False for a guest without qemu-guest-agent. */
  agent?: boolean;
  /** Leaves CPUs and memory that are plugged in offline, until a command through the agent writes to `online`. */
  leavesOffline?: boolean;
  /**
   * Replaces the agent's answers about addresses. A list gives one answer per call since the last start, and repeats
   * its last. A function is given the answer that the simulator would have made.
   */
  interfaces?: AgentAnswer[] | ((usual: AgentInterface[], call: number, vmid: number) => AgentAnswer);
  /** Plays a command sent through the agent. By default every command succeeds silently. */
  exec?: (command: string[], input: string | undefined, vmid: number) => ExecResult;
}

const DOCUMENTATION_NETWORKS = ["192.0.2", "198.51.100", "203.0.113"];
const COUNTERS = ["rx", "tx"].flatMap((side) =>
  ["bytes", "dropped", "errs", "packets"].map((name) => `${side}-${name}`),
);

function row(name: string, mac: string, cidrs: string[]): AgentInterface {
  const addresses = cidrs.map((cidr) => {
    const [address = "", prefix] = cidr.split("/");
    const type = address.includes(":") ? ("ipv6" as const) : ("ipv4" as const);
    return { "ip-address": address, "ip-address-type": type, prefix: Number(prefix) };
  });
  const statistics = Object.fromEntries(COUNTERS.map((counter) => [counter, 0]));
  return { name, "hardware-address": mac, "ip-addresses": addresses, statistics };
}

/** A static address from cloud-init, or else a lease from the documentation ranges. Those repeat every 720 ids. */
export function usualInterfaces(vmid: number, config: Values, cloudInit: Values, leased: boolean): AgentInterface[] {
  const nics = nicsIn(config).map(([key, { macaddr = "", link_down }], position) => {
    const index = key.slice("net".length);
    const { ip, ip6 } = parseProperties(cloudInit[`ipconfig${index}`], IP_CONFIG);
    const network = DOCUMENTATION_NETWORKS[(Math.floor(vmid / 240) + position) % DOCUMENTATION_NETWORKS.length];
    const ipv4 = ip?.includes("/") ? ip : `${network}.${10 + (vmid % 240)}/24`;
    const routable = leased ? [ipv4, ...(ip6?.includes("/") ? [ip6] : [])] : [];
    return row(`eth${position}`, macaddr.toLowerCase(), link_down === "1" ? [] : [...routable, linkLocal(macaddr)]);
  });
  return [row("lo", "00:00:00:00:00:00", ["127.0.0.1/8", "::1/128"]), ...nics];
}

function linkLocal(mac: string): string {
  const bytes = Buffer.from(mac.replaceAll(":", "").replace(/^.{6}/, "$&fffe"), "hex");
  bytes.writeUInt8(bytes.readUInt8(0) ^ 2);
  return `fe80::${[0, 2, 4, 6].map((at) => bytes.readUInt16BE(at).toString(16)).join(":")}/64`;
}
