// Proxmox's own cloud-init drive, which it builds from config keys at each cold start.

import type { Seed, SeedNic } from "../../cloud-init/seed";
import { cloudInitBlock } from "../../schema/cloud-init";
import { namesIn } from "../../schema/declare";
import { asJson } from "../../schema/paths";
import { type Config, keysLike, parseProperties, printProperties, volumeIn } from "./config";
import { isCloudInitDrive, readNics, seedKey } from "./devices";

const ADDRESS_KEY = /^ipconfig\d+$/;
const OTHER_KEYS = ["ciuser", "cipassword", "sshkeys", "nameserver", "searchdomain"];
/** What a program can put in a seed beside addresses. Every seed has a host name, and fields that we add ourselves. */
const CONTENT: (keyof Seed)[] = [
  ...namesIn(cloudInitBlock.shape).filter((name) => name !== "hostname" && name !== "onChange"),
  "ignition",
];

export function hasOwnDrive(config: Config): boolean {
  const key = seedKey(config);
  return key !== undefined && isCloudInitDrive(volumeIn(config, key));
}

/** The API doesn't give out the drive's password, so a seed of ours couldn't carry a template's login over. */
export function usesOwnDrive(seed: Seed, config: Config): boolean {
  if (seed.via) return seed.via === "platform";
  const addressesAlone =
    seed.nics.length > 0 && seed.hostname === config.name && CONTENT.every((name) => seed[name] === undefined);
  return hasOwnDrive(config) && !parseProperties(config.cicustom).network && addressesAlone;
}

function printAddresses({ ipv4, ipv6 }: SeedNic): string {
  const [four, six] = [ipv4, ipv6].map((each) => (each === "dhcp" ? { address: each, gateway: undefined } : each));
  return printProperties({ ip: four?.address, gw: four?.gateway, ip6: six?.address, gw6: six?.gateway });
}

/** The edits that leave the drive with exactly these `ipconfig` keys. */
function replacingAddresses(config: Config, addresses: Config): Config {
  return { ...Object.fromEntries(keysLike(config, ADDRESS_KEY).map((key) => [key, undefined])), ...addresses };
}

/** What a seed leaves out stays as it is, as a template's login does. */
export function keysFor({ nics, user, password, sshKeys, dns }: Seed, config: Config): Config {
  const slotOf = (nic: SeedNic): number => readNics(config).find(({ mac }) => mac === nic.mac)?.slot ?? nic.slot;
  const addresses = Object.fromEntries(nics.map((nic) => [`ipconfig${slotOf(nic)}`, printAddresses(nic)]));
  // With no address at all, the drive would leave the guest with no network.
  const fallback = keysLike(config, ADDRESS_KEY).length === 0 && config.net0 && { ipconfig0: "ip=dhcp" };
  const given = {
    ciuser: user,
    cipassword: password,
    // Proxmox takes none of the marks that `encodeURIComponent` leaves.
    sshkeys:
      sshKeys &&
      encodeURIComponent(sshKeys.join("\n")).replace(/[!'()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16)}`),
    nameserver: dns?.servers?.join(" "),
    searchdomain: dns?.search?.join(" "),
  };
  return { ...(nics.length > 0 ? replacingAddresses(config, addresses) : fallback), ...asJson(given) };
}

/** The drive's keys as two words, which `restoringKeys` reads: its addresses, and the rest. A password reads as "*". */
export function savedKeys(config: Config): string {
  const addresses = keysLike(config, ADDRESS_KEY).map((key) => `${key}:${config[key]}`);
  const others = OTHER_KEYS.map((key): [string, string] => [key, config[key] ?? ""]);
  return `${addresses.join(";")} ${new URLSearchParams(others).toString()}`;
}

/** A password that we have replaced can't be put back. Release 0.1.0 saved only the addresses. */
export function restoringKeys([addresses = "", others]: string[], config: Config): Config {
  const pairs = [...addresses.matchAll(/(ipconfig\d+):([^;]*)/g)].map(([, key = "", value]) => [key, value] as const);
  const rest = [...new URLSearchParams(others)].filter(([key, value]) => key !== "cipassword" || !value);
  return {
    ...replacingAddresses(config, Object.fromEntries(pairs)),
    ...Object.fromEntries(rest.map(([key, value]) => [key, value || undefined])),
  };
}
