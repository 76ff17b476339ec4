import { unescape } from "node:querystring";
import { block, type Block, optional, required, type SpecOf, withShorthand } from "./declare";
import type { HardwareSpec } from "./hardware";
import { hypervisorArgument, type HypervisorSpec } from "./hypervisor";
import type { PlatformSchema } from "./platform";
import { line, Mistake, normalised, oneOf, password } from "./scalars";

function parseWebUrl(typed: string): string {
  const url = URL.parse(typed);
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new Mistake("must begin with https:// or http://. For a file on this machine, use path");
  }
  url.hash = "";
  return url.href;
}

export type ChecksumSpec = { algorithm: "sha256" | "sha512"; hex: string } | { sumsUrl: string };

/** Also takes a bare digest, and the line that `sha256sum` prints. */
const checksum = normalised(line, (typed): ChecksumSpec => {
  if (/^(file:)?https?:\/\//i.test(typed)) return { sumsUrl: parseWebUrl(typed.replace(/^file:/i, "")) };
  const [, bits, hex = ""] = /^(?:sha-?(\d+)\s*(?:\(.*\)\s*)?[:= ]\s*)?([0-9a-f]+)(?:\s.*)?$/i.exec(typed) ?? [];
  const algorithm = hex.length === 64 ? "sha256" : hex.length === 128 ? "sha512" : undefined;
  if (!algorithm || (bits && `sha${bits}` !== algorithm)) {
    throw new Mistake('must be "sha256:" and 64 hex digits, "sha512:" and 128, or the URL of a sums file');
  }
  return { algorithm, hex: hex.toLowerCase() };
});

export interface SmbSpec {
  /** `smb://host/share/folder`, percent-encoded, with no credentials and no final slash. */
  url: string;
  username?: string;
  password?: string;
  domain?: string;
  /** The exported VM's XML file, if it isn't named after its folder. */
  definitionFile?: string;
}

/** An `smb://` URL or a UNC path. */
const share = normalised(line, (typed): SmbSpec => {
  const url = URL.parse(typed.replaceAll("\\", "/").replace(/^\/\//, "smb://"));
  const path = url?.pathname.replace(/\/+$/, "");
  if (url?.protocol !== "smb:" || !url.host || !path || url.search || url.hash) {
    throw new Mistake('must look like "smb://server/share/folder"');
  }
  const [username, domain] = unescape(url.username).split(";").reverse();
  const login = { username: username || undefined, password: unescape(url.password) || undefined, domain };
  return { url: `smb://${url.host.toLowerCase()}${path}`, ...login };
});

const smbBlock = block("SmbArgs", "A share that holds a VM exported from HyperCore.", {
  url: required(share, "The VM's folder, as `smb://server/share/folder` or a UNC path."),
  username: optional(line, "Default: none, or the one in `url`."),
  password: optional(password, "Default: none, or the one in `url`.", { secret: true }),
  domain: optional(line, "The user's Windows domain. Default: none."),
  definitionFile: optional(line, "The VM's XML file. Default: named after its folder."),
});

const smb = withShorthand(smbBlock, "url", "string").transform(({ url, ...login }): SmbSpec => ({ ...url, ...login }));

/** Windows' "Copy as path" puts quotes around it. */
const filePath = line.transform((typed) => typed.replace(/^"(.*)"$/, "$1"));

/** What the image holds. */
export const contentArguments = {
  url: optional(
    normalised(line, parseWebUrl),
    "Where to download it: raw, qcow2, vmdk, vhd, vhdx or an ISO. It may be compressed with xz, gz, zst or bz2, or be the one image in an OVA, tar or zip. A change makes a new image, unless `checksum` stays.",
  ),
  path: optional(
    filePath,
    "A file on the machine that runs Pulumi, in the same formats. New content in it makes a new image.",
  ),
  smb: optional(smb, "A VM exported from HyperCore. Another folder makes a new image."),
  checksum: optional(
    checksum,
    'Of the file as published, before any unpacking: `"sha256:…"`, `"sha512:…"`, or the URL of a sums file, read once at import. Default: none.',
  ),
};

/** Where it is kept. */
export const placeArguments = {
  as: optional(
    oneOf("disk", "iso"),
    '`"disk"`, the default, is a `source` for VMs and disks. `"iso"` is one for `cdroms`. A change makes a new image.',
  ),
  name: optional(
    line,
    "Begins its name, which ends in a version. Default: the resource's name. A change makes a new image.",
  ),
  storage: optional(line, 'A Proxmox storage, or a libvirt pool (default `"default"`). A change makes a new image.'),
  node: optional(line, "The Proxmox node to import on. Default: the hypervisor's. A change makes a new image."),
};

export interface DiskImportSpec extends SpecOf<typeof contentArguments>, SpecOf<typeof placeArguments> {
  hypervisor: HypervisorSpec;
  hardware?: HardwareSpec;
}

export function diskImportBlock(
  platforms: readonly PlatformSchema[],
  hardware: Block<HardwareSpec>,
): Block<DiskImportSpec> {
  return block(
    "DiskImportArgs",
    "An image's arguments. Give one of `url`, `path` and `smb`. New content is a new image, made before the old one goes.",
    {
      hypervisor: hypervisorArgument(platforms, "image"),
      ...contentArguments,
      ...placeArguments,
      hardware: optional(
        hardware,
        "The template's hardware, on Proxmox and HyperCore, which new clones inherit. It changes in place.",
      ),
    },
  );
}
