// Proxmox's own cloud-init drive, which it builds from config keys. The API doesn't give out the password there, so a
// seed of ours can't carry a template's login over. Addresses alone are therefore written as that drive's keys.
import type { Seed, SeedNic } from "../../cloud-init/seed";
import { type Config, keysLike, parseProperties, printProperties, volumeIn } from "./config";
import { isCloudInitDrive, readNics, seedKey } from "./devices";

const ADDRESS_KEY = /^ipconfig\d+$/;
const LOGIN_KEYS = ["ciuser", "cipassword", "sshkeys"];

export function hasOwnDrive(config: Config): boolean {
  const key = seedKey(config);
  return key !== undefined && isCloudInitDrive(volumeIn(config, key));
}

/** Whether a seed says nothing but addresses, to a VM whose own drive gives a login and takes addresses. */
export function fitsOwnDrive(
  { instanceId: _id, rerun: _rerun, hostname, nics, ...declared }: Seed,
  config: Config,
): boolean {
  const custom = parseProperties(config.cicustom);
  const givesLogin = LOGIN_KEYS.some((key) => config[key]) || custom.user !== undefined;
  const addressesAlone =
    nics.length > 0 && hostname === config.name && Object.values(declared).every((value) => value === undefined);
  return hasOwnDrive(config) && givesLogin && !custom.network && addressesAlone;
}

function printAddresses({ ipv4, ipv6 }: SeedNic): string {
  const [four, six] = [ipv4, ipv6].map((each) => (each === "dhcp" ? { address: each, gateway: undefined } : each));
  return printProperties({ ip: four?.address, gw: four?.gateway, ip6: six?.address, gw6: six?.gateway });
}

/** The edits that leave the drive with exactly these `ipconfig` keys. */
function replacingAddresses(config: Config, addresses: Config): Config {
  return { ...Object.fromEntries(keysLike(config, ADDRESS_KEY).map((key) => [key, undefined])), ...addresses };
}

export function addressEdits({ nics }: Seed, config: Config): Config {
  const slotOf = (nic: SeedNic): number => readNics(config).find(({ mac }) => mac === nic.mac)?.slot ?? nic.slot;
  return replacingAddresses(
    config,
    Object.fromEntries(nics.map((nic) => [`ipconfig${slotOf(nic)}`, printAddresses(nic)])),
  );
}

/** The drive's addresses as one text, which `restoringAddresses` reads. */
export function savedAddresses(config: Config): string {
  return keysLike(config, ADDRESS_KEY)
    .map((key) => `${key}:${config[key]}`)
    .join(";");
}

export function restoringAddresses(saved: string, config: Config): Config {
  const pairs = [...saved.matchAll(/(ipconfig\d+):([^;]*)/g)].map(([, key = "", value]) => [key, value] as const);
  return replacingAddresses(config, Object.fromEntries(pairs));
}
