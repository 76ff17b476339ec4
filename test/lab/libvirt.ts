// The libvirt lab as tests see it. Importing this file is what makes `npm test` give a test file a lab of its own.
// Everything here goes through virsh, ssh or libvirt's logs, never through the code under test.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import { copyFileSync, existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import path from "node:path";
import { promisify } from "node:util";
import { eventually } from "../support/eventually";

const execute = promisify(execFile);

// Outside a lab the paths lead nowhere, so a skipped test can still import them and none can reach a real daemon.
const dir = process.env.STEADYVM_LAB ?? "/nonexistent/steadyvm-lab";
const socket = path.join(dir, "run/libvirt-sock");
const readIfPresent = (file: string) => (existsSync(file) ? readFileSync(file, "utf8") : "");

function keyPair(name: string) {
  const keyFile = path.join(dir, "ssh", name);
  return { keyFile, privateKey: readIfPresent(keyFile), publicKey: readIfPresent(`${keyFile}.pub`).trim() };
}

function fingerprint(publicKey: string) {
  const blob = Buffer.from(publicKey.split(" ")[1] ?? "", "base64");
  return `SHA256:${createHash("sha256").update(blob).digest("base64").replace(/=+$/, "")}`;
}

const hostKey = keyPair("host").publicKey;

export const lab = {
  /** Removed with the lab, and readable by QEMU's user. */
  dir,
  socket,
  uri: `qemu:///system?socket=${socket}`,
  /** The same daemon, through the lab's sshd. */
  ssh: {
    uri: `qemu+ssh://root@127.0.0.1:2222/system?socket=${socket}`,
    host: "127.0.0.1",
    port: 2222,
    user: "root",
    ...keyPair("client"),
    hostKey,
    hostKeyFingerprint: fingerprint(hostKey),
    knownHostsFile: path.join(dir, "ssh/known_hosts"),
  },
  /** There is also a pool and a network called "default", as on a stock host. */
  pool: "lab",
  network: "lab",
  secondNetwork: "lab2",
  tinyImage: process.env.STEADYVM_TINY_GUEST ?? path.join(dir, "tiny.qcow2"),
  cloudImage: process.env.STEADYVM_CLOUD_GUEST ?? path.join(dir, "cloud.qcow2"),
  genericCloudImage: process.env.STEADYVM_GENERICCLOUD_GUEST ?? path.join(dir, "genericcloud.qcow2"),
  /** Put `publicKey` in a guest's cloud-init, and `guestExec` can log in. */
  guestKey: keyPair("guest"),
};

/** What virsh prints, trimmed and without table headings. Rejects with its error text. */
export async function virsh(...args: string[]): Promise<string> {
  const { stdout } = await execute("virsh", ["--quiet", "--connect", lab.uri, ...args], {
    env: { ...process.env, LC_ALL: "C.UTF-8" },
    timeout: 120_000,
  });
  return stdout.trim();
}

/** Ends the lab's libvirtd and starts another, with these variables set. Guests run on. */
export async function restartDaemon(env: NodeJS.ProcessEnv = {}, whileDown?: () => unknown): Promise<void> {
  if (!process.env.STEADYVM_LAB) throw new Error("Outside a lab, that would be the machine's own daemon.");
  const pid = Number(readFileSync("/run/libvirtd.pid", "utf8"));
  process.kill(pid);
  await eventually(() => assert.ok(!existsSync(`/proc/${pid}`)));
  await whileDown?.();
  await execute("libvirtd", ["--daemon"], { env: { ...process.env, ...env } });
}

/** Defines a domain or a network from its XML. */
export async function define(xml: string, verb: "define" | "net-define" = "define"): Promise<void> {
  const file = path.join(dir, `${randomUUID()}.xml`);
  writeFileSync(file, xml);
  await virsh(verb, file);
}

/** Runs a shell command in a guest, once. Wrap it in `eventually` if the guest may still be booting. */
export async function guestExec(address: string, command: string, user = "root"): Promise<string> {
  if (!process.env.STEADYVM_LAB || !address.startsWith("10.213.")) {
    throw new Error(`"${address}" is not the address of a guest in the lab.`);
  }
  const options = [
    "BatchMode=yes",
    "ConnectTimeout=30",
    "IdentitiesOnly=yes",
    "KexAlgorithms=curve25519-sha256", // the default takes an emulated CPU seconds
    "LogLevel=ERROR",
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
  ].flatMap((option) => ["-o", option]);
  const args = ["-n", "-F", "/dev/null", "-i", lab.guestKey.keyFile, ...options, "-l", user, address, command];
  const { stdout } = await execute("ssh", args, { timeout: 300_000 });
  return stdout.trim();
}

/** Waits for a domain's first DHCP lease. A lease outlives a restart, so it does not prove that the guest is up. */
export function guestAddress(domain: string): Promise<string> {
  return eventually(async () => {
    const address = /ipv4\s+([\d.]+)/.exec(await virsh("domifaddr", domain))?.[1];
    if (!address) throw new Error(`${domain} has no DHCP lease.`);
    return address;
  });
}

export interface Pool {
  name: string;
  dir: string;
  /** The names of its volumes, sorted. */
  volumes(): Promise<string[]>;
  /** Copies a file in as a volume, and returns the volume's path. */
  add(file: string, volume?: string): Promise<string>;
}

/** A new, empty directory pool, which lasts as long as the lab. */
export async function createPool(name = `pool-${randomUUID().slice(0, 8)}`): Promise<Pool> {
  const poolDir = path.join(dir, "pools", name);
  await virsh("pool-define-as", name, "dir", "--target", poolDir);
  mkdirSync(poolDir);
  await virsh("pool-start", name);
  return {
    name,
    dir: poolDir,
    async volumes() {
      const rows = await virsh("vol-list", name);
      return [...rows.matchAll(/^\s*(\S.*?)\s+\//gm)].map((row) => row[1]).sort();
    },
    async add(file, volume = path.basename(file)) {
      copyFileSync(file, path.join(poolDir, volume));
      await virsh("pool-refresh", name);
      return path.join(poolDir, volume);
    },
  };
}

/** "shutdown" is the guest powering off, "destroyed" is having its power cut, "failed" is a start that QEMU refused. */
export type LifecycleEvent = "started" | "shutdown" | "destroyed" | "crashed" | "saved" | "failed";

/**
 * Records a domain's starts and stops from now on; the domain need not exist yet.
 * It reads the log that libvirt writes as it acts, so unlike an event stream it never lags and needs no closing.
 */
export function recordLifecycle(domain: string) {
  const logFile = path.join(dir, "log/libvirt/qemu", `${domain}.log`);
  const from = readIfPresent(logFile).length;

  function events(): LifecycleEvent[] {
    const log = readIfPresent(logFile).slice(from);
    const lines = log.matchAll(/^\S+ \S+: (?:starting up|shutting down, reason=(\w+))/gm);
    const all = [...lines].map((line) => (line[1] ?? "started") as LifecycleEvent);
    return all.filter((event, index) => !(event === "started" && all[index + 1] === "failed"));
  }

  return {
    events,
    starts: () => events().filter((event) => event === "started").length,
    stops: () => events().filter((event) => event !== "started" && event !== "failed").length,
  };
}

export { eventually };
