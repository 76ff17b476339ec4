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

export type Addressing = "dhcp" | { address: string; gateway?: string };

export function addressing(family: Family): z.ZodType<Addressing> {
  const address = normalised(line, (typed) => {
    const [, host = "", prefix = ""] = /^([^\s/]+)\s*\/\s*(\d{1,3})$/.exec(typed) ?? [];
    if (prefix === "" || Number(prefix) > (family === 4 ? 32 : 128)) {
      throw new Mistake(`must be an address with its prefix length, such as "${EXAMPLE[family]}"`);
    }
    return `${canonicalIp(host, family)}/${Number(prefix)}`;
  });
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
