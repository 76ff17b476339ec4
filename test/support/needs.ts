import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import path from "node:path";
import { findProgram, repoDir } from "../../tools/paths";
import { findPulumi } from "../../tools/pulumi/locate";

/** Reference material beside the checkout. Most clones have none. */
export const sharedDir = path.resolve(repoDir, "../shared");

/** Debian's own Python, the one that sees python3-proxmoxer. */
export const systemPython = "/usr/bin/python3";

interface Need {
  met(): boolean;
  advice: string;
}

const throughNpmTest = "run `npm test -- FILE` as root on Debian (see docs/testing.md)";

const named: Record<string, Need> = {
  libvirt: {
    met: () => Boolean(process.env.STEADYVM_LAB),
    advice: `needs the libvirt lab: ${throughNpmTest}`,
  },
  "cloud-guest": {
    met: () => existsSync(process.env.STEADYVM_CLOUD_GUEST ?? ""),
    advice: `needs the libvirt lab and its cloud-init guest: ${throughNpmTest}`,
  },
  "genericcloud-guest": {
    met: () => existsSync(process.env.STEADYVM_GENERICCLOUD_GUEST ?? ""),
    advice: `needs the libvirt lab and its Debian 13 guest: ${throughNpmTest}`,
  },
  "libvirt-11": {
    met: () => Boolean(process.env.STEADYVM_LAB && process.env.STEADYVM_LAB_ROOT),
    advice: `needs the libvirt lab in a Debian 13 root: ${throughNpmTest}`,
  },
  "debian13-root": {
    met: () => existsSync(process.env.STEADYVM_DEBIAN13_ROOT ?? ""),
    advice: `needs a Debian 13 root: ${throughNpmTest}`,
  },
  pulumi: {
    met: () => findPulumi() !== undefined,
    advice: "needs the Pulumi CLI: install it (https://www.pulumi.com/docs/install/), or let `npm test` fetch it",
  },
  proxmoxer: {
    met: () => spawnSync(systemPython, ["-c", "import proxmoxer, requests"]).status === 0,
    advice: "needs proxmoxer: apt-get install python3-proxmoxer python3-requests",
  },
  shared: {
    met: () => existsSync(sharedDir),
    advice: "needs reference material in ../shared, which is not part of the repository",
  },
};

/** The Debian packages that meet a need, apart from the lab's own. */
export const PACKAGES: Record<string, string[]> = {
  blkid: ["util-linux"],
  bzip2: ["bzip2"],
  "debian13-root": ["mmdebstrap"],
  isoinfo: ["genisoimage"],
  proxmoxer: ["python3-proxmoxer", "python3-requests"],
  "qemu-img": ["qemu-utils"],
  ssh: ["openssh-client"],
  "ssh-keygen": ["openssh-client"],
  sshd: ["openssh-server"],
  xz: ["xz-utils"],
  zip: ["zip"],
  zstd: ["zstd"],
};

export function isMet(need: string): boolean {
  return (named[need] ?? program(need)).met();
}

function program(name: string): Need {
  return {
    met: () => findProgram(name) !== undefined,
    advice: `needs ${name} on PATH: install it, or ${throughNpmTest}`,
  };
}

/**
 * Options for a test that can't run everywhere: `test("…", needs("libvirt", "xz"), fn)`.
 * Each need is a key of `named` or the name of a program. In CI a missing one fails instead of skipping.
 */
export function needs(...what: string[]): { skip?: string } {
  const missing = what.map((name) => named[name] ?? program(name)).filter((need) => !need.met());
  if (missing.length === 0) return {};

  const advice = missing.map((need) => need.advice).join("; ");
  if (process.env.CI && missing.some((need) => need !== named.shared)) {
    throw new Error(`CI may not skip a test, and this one ${advice}`);
  }
  return { skip: advice };
}
