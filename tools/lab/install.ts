import { existsSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import path from "node:path";
import { command } from "../command";

const packages = readFileSync(path.join(__dirname, "packages"), "utf8").trim().split(/\s+/);

/** Installs the lab's Debian packages, and any others. */
export function installPackages(others: string[] = []): Promise<void> {
  return installMissing([...packages, ...others]);
}

/** Installs those of these Debian packages that are missing, without starting a service. */
export async function installMissing(wanted: string[]): Promise<void> {
  if (wanted.length === 0) return;
  if (process.getuid?.() !== 0 || !existsSync("/etc/debian_version")) {
    throw new Error("It takes root on Debian 12. A privileged container will do.");
  }
  const known = await command("dpkg-query", ["--show", "--showformat=${db:Status-Status} ${Package}\n"]);
  const states = new Set(known.split("\n"));
  const missing = [...new Set(wanted)].filter((name) => !states.has(`installed ${name}`));
  if (missing.length === 0) return;

  console.log(`Installing ${missing.join(" ")}`);
  const policy = "/usr/sbin/policy-rc.d";
  const hasPolicy = existsSync(policy);
  if (!hasPolicy) writeFileSync(policy, "#!/bin/sh\nexit 101\n", { mode: 0o755 });
  try {
    await command("apt-get", ["update"]);
    const env = { DEBIAN_FRONTEND: "noninteractive" };
    await command("apt-get", ["install", "--yes", "--no-install-recommends", ...missing], env);
  } finally {
    if (!hasPolicy) rmSync(policy);
  }
}

/** Builds a guest image unless it is cached, and returns its path. */
export async function buildGuest(guest: "tiny" | "cloud" | "genericcloud"): Promise<string> {
  return (await command(path.join(__dirname, "image"), [guest])).trim();
}

/** Builds the Debian 13 root unless it is cached, and returns its path. */
export async function buildDebian13Root(): Promise<string> {
  return (await command(path.join(__dirname, "debian13"), [])).trim();
}

/** Rejects unless `tools/lab/run` can work here. */
export async function prepareLab(): Promise<void> {
  await command("unshare", ["--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "true"]);
  await buildGuest("tiny");
}
