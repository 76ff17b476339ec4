import type { z } from "zod";
import { block, optional, withShorthand } from "./declare";
import { publicKeys } from "./keys";
import { hostname, ip } from "./network";
import { line, listOf, MIB, Mistake, normalised, oneOf, password, prose } from "./scalars";

/** The final line break is the only trailing space kept, so that an editor's habits cause no diff. */
const file = prose(MIB).transform((text) => `${text.trimEnd()}\n`);

/**
 * Guests read many kinds of user-data: cloud-init's, Cloudbase-Init's, Talos's and Ignition's among them. So only what
 * none of them could be meant to get is refused. A guest would skip it without a word.
 */
const SURELY_WRONG: [RegExp, string][] = [
  [/^\s*$/, "is empty"],
  [/^(?:I2Nsb3VkLWNvbmZp|IyE)[A-Za-z0-9+/=\n]+$/, "is in base64: pass the text itself"],
  [/^(?:[a-z]:)?[\w.~\\/-]+\n$/i, "must be the text of a file, not a path to one"],
  [/^\s*(?:# +cloud[-_ ]?config|#cloud[_ ]?config|cloud-config) *\n/i, 'must spell its first line "#cloud-config"'],
  [/^(?:(?:---|# .*)?\n)+#cloud-config *\n/, 'must have "#cloud-config" as its first line'],
  [/^[ \t]+#!/, 'must begin with "#!", with no space before it'],
];

const userData = normalised(file, (typed) => {
  const text = typed.replace(/^\s*\n/, "");
  const [, mistake] = SURELY_WRONG.find(([pattern]) => pattern.test(text)) ?? [];
  if (mistake) throw new Mistake(mistake);
  return text;
});

const dns = block("DnsArgs", "Name servers and search domains.", {
  servers: optional(listOf(ip), "Their addresses."),
  search: optional(listOf(hostname), "The domains to search."),
});

const userName = line.refine((name) => /^[a-z_][\w.-]{0,31}$/i.test(name), "must be a Unix user name");

// The digest of a seed is taken over these in this order, so the order is a stored format.
export const cloudInitBlock = block(
  "CloudInitArgs",
  "What a guest is told at its first boot. A later change is refused until `onChange` says what it should do.",
  {
    user: optional(userName, "The account to make, with sudo. Default: the image's own."),
    password: optional(password, "That account's password, plain or hashed. Default: none.", { secret: true }),
    sshKeys: optional(publicKeys, "Public keys for that account, each a line or a whole file."),
    hostname: optional(hostname, "Default: the VM's name."),
    dns: optional(
      withShorthand(dns, "servers", "OneOrMore<string>"),
      "Name servers, alone or with search domains. Default: DHCP's.",
    ),
    packages: optional(listOf(line), "Packages to install."),
    userData: optional(userData, "A whole user-data file, in place of `user`, `password`, `sshKeys` and `packages`.", {
      secret: true,
    }),
    metaData: optional(file, "A whole meta-data file. An instance id and a host name are added if it lacks them."),
    networkConfig: optional(
      file,
      "A whole network-config file, in place of `dns` and the NICs' addresses. HyperCore refuses it.",
    ),
    vendorData: optional(userData, "A vendor-data file, which user-data overrules. HyperCore refuses it.", {
      secret: true,
    }),
    via: optional(
      oneOf("iso", "platform"),
      '`"iso"` is a seed that we upload. `"platform"` is Proxmox\'s own drive, which takes only `user`, `password`, `sshKeys`, `dns` and the NICs\' addresses. Default: `"iso"`, unless there are only addresses and the source has such a drive.',
    ),
    onChange: optional(
      oneOf("rerun", "reimage", "ignore"),
      '`"rerun"`: a new instance id and one restart. The guest keeps its SSH host keys, unless it last booted with an instance id that we didn\'t make. `"reimage"`: a fresh boot disk. `"ignore"`: the guest keeps what it has, which is all that HyperCore allows.',
    ),
  },
);

export type CloudInitSpec = z.output<typeof cloudInitBlock>;
