import { isIP } from "node:net";
import ipaddr from "ipaddr.js";
import { z } from "zod";
import { block, optional, required, withType } from "./declare";
import { line, Mistake, normalised } from "./scalars";

/** Lower case with colons, from any of the usual notations. */
export const mac = normalised(line, (typed) => {
  const digits = typed.toLowerCase().replace(/[:.-]/g, "");
  if (!/^[0-9a-f]{12}$/.test(digits)) throw new Mistake('must be a MAC address, such as "52:54:00:12:34:56"');
  if (parseInt(digits.slice(0, 2), 16) & 1) throw new Mistake("is a multicast address: its first byte must be even");
  return digits.replace(/(..)(?!$)/g, "$1:");
});

type Family = 4 | 6;
const EXAMPLE = { 4: "192.0.2.10/24", 6: "2001:db8::10/64" };

// Node's check comes first because ipaddr.js takes "10.1", and reads "010" as octal.
function canonicalIp(typed: string, family?: Family): string {
  const found = typed.includes("%") ? 0 : isIP(typed);
  if (found === 0 || (family && found !== family)) {
    throw new Mistake(`must be an ${family ? `IPv${family}` : "IP"} address, with no leading zeros`);
  }
  return ipaddr.parse(typed).toString();
}

export const ip = normalised(line, (typed) => canonicalIp(typed));

export const ipv4Address = normalised(line, (typed) => canonicalIp(typed, 4));

/** A subnet, as the host's own address in it. That is the first one, unless another is given. */
export function subnet(family: Family): z.ZodType<string> {
  return normalised(addressWithPrefix(family), (cidr) => {
    const [address, prefix] = ipaddr.parseCIDR(cidr);
    if (prefix > (family === 4 ? 30 : 126)) throw new Mistake("is too small to have addresses for guests");
    return address.toString() === boundsOf(cidr).first ? `${offsetFrom(address.toString(), 1)}/${prefix}` : cidr;
  });
}

/** The first and the last address of a subnet. */
export function boundsOf(cidr: string): { first: string; last: string } {
  const family = cidr.includes(":") ? ipaddr.IPv6 : ipaddr.IPv4;
  return {
    first: family.networkAddressFromCIDR(cidr).toString(),
    last: family.broadcastAddressFromCIDR(cidr).toString(),
  };
}

/** For a step that stays within the last byte. */
export function offsetFrom(address: string, step: number): string {
  const bytes = ipaddr.parse(address).toByteArray();
  return ipaddr.fromByteArray(bytes.with(-1, bytes.at(-1)! + step)).toString();
}

/** Whether a guest could have this address: it is in the subnet, and is neither an end of it nor the host's. */
export function isForGuests(address: string, cidr: string): boolean {
  const [host, prefix] = ipaddr.parseCIDR(cidr);
  const parsed = ipaddr.parse(address);
  const reserved = [host.toString(), ...Object.values(boundsOf(cidr))];
  return parsed.kind() === host.kind() && parsed.match(host, prefix) && !reserved.includes(address);
}

export type Addressing = "dhcp" | { address: string; gateway?: string };

function addressWithPrefix(family: Family): z.ZodType<string> {
  return normalised(line, (typed) => {
    const [, host = "", prefix = ""] = /^([^\s/]+)\s*\/\s*(\d{1,3})$/.exec(typed) ?? [];
    if (prefix === "" || Number(prefix) > (family === 4 ? 32 : 128)) {
      throw new Mistake(`must be an address with its prefix length, such as "${EXAMPLE[family]}"`);
    }
    return `${canonicalIp(host, family)}/${Number(prefix)}`;
  });
}

export function addressing(family: Family): z.ZodType<Addressing> {
  const address = addressWithPrefix(family);
  const gateway = normalised(line, (typed) => canonicalIp(typed, family));
  const dhcp = normalised(withType(z.string(), '"dhcp"'), (typed) => {
    if (typed.trim().toLowerCase() === "dhcp") return "dhcp" as const;
    throw new Mistake(`must be "dhcp" or { address: "${EXAMPLE[family]}", gateway }`);
  });
  const fixed = block("StaticAddress", "An address that cloud-init sets.", {
    address: required(address, 'With its prefix length, as in `"192.0.2.10/24"`.'),
    gateway: optional(gateway, "The default route. Default: none."),
  });
  return z.union([dhcp, fixed]);
}

/** The address without its prefix length, if it is static. */
export function staticAddress(declared: Addressing | undefined): string | undefined {
  return typeof declared === "object" ? declared.address.split("/")[0] : undefined;
}

export const hostname = normalised(line, (typed) => {
  const name = typed.replace(/\.$/, "");
  if (name.length <= 253 && name.split(".").every((label) => /^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/i.test(label))) {
    return name;
  }
  throw new Mistake("must be a DNS name: letters, digits, hyphens and dots");
});
