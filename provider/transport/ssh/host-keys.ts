import { createHash, createHmac, randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { appendFile, mkdir, readFile } from "node:fs/promises";
import { dirname } from "node:path";
import type { ServerHostKeyAlgorithm } from "ssh2";
import { SteadyError } from "../../errors";
import type { Clock } from "../../time";
import { runOpenSsh } from "./openssh";
import type { Hop } from "./target";

/** The algorithms that prove each type of key, best first. */
const ALGORITHMS: Record<string, ServerHostKeyAlgorithm[]> = {
  "ssh-ed25519": ["ssh-ed25519"],
  "ecdsa-sha2-nistp256": ["ecdsa-sha2-nistp256"],
  "ecdsa-sha2-nistp384": ["ecdsa-sha2-nistp384"],
  "ecdsa-sha2-nistp521": ["ecdsa-sha2-nistp521"],
  "ssh-rsa": ["rsa-sha2-512", "rsa-sha2-256"],
};

/** A pin doesn't tell its key's type. Finding out costs connections, which sshd may hold against us. */
const typeOfPin = new Map<string, string>();

export class HostKey {
  readonly type: string;
  readonly fingerprint: string;

  constructor(readonly blob: Buffer) {
    this.type = blob.toString("latin1", 4, 4 + blob.readUInt32BE(0));
    this.fingerprint = `SHA256:${createHash("sha256").update(blob).digest("base64").replace(/=+$/, "")}`;
  }
}

interface Entry {
  marker?: string;
  type: string;
  blob: Buffer;
}

type Standing = "trusted" | "unknown" | "changed" | "revoked" | "not pinned";

/** Decides which host keys one hop may show. */
export class HostKeyPolicy {
  private constructor(
    private readonly hop: Hop,
    private readonly pins: string[],
    private readonly entries: Entry[],
    /** ssh falls back to these for a host on another port. They can vouch for a key, but not contradict one. */
    private readonly portless: Entry[],
  ) {}

  static async load(hop: Hop, clock: Clock): Promise<HostKeyPolicy> {
    const pins = hop.target.hostKey ?? [];
    if (hop.target.trustAnyHostKey && pins.length === 0) return new HostKeyPolicy(hop, pins, [], []);
    const name = knownName(hop);
    const entries = await lookUp(name, hop, clock);
    const fallBack = name.startsWith("[") && entries.every((entry) => entry.marker);
    return new HostKeyPolicy(hop, pins, entries, fallBack ? await lookUp(hop.hostName, hop, clock) : []);
  }

  /** What to offer, with the types that we can verify first, leaving out those of keys already turned down. */
  algorithms(turnedDown: HostKey[]): ServerHostKeyAlgorithm[] {
    const preferred = this.pins.length
      ? this.pins.flatMap((pin) => typeOfPin.get(pin) ?? [])
      : [...this.entries, ...this.portless].filter((entry) => !entry.marker).map((entry) => entry.type);
    return [...new Set([...preferred, ...Object.keys(ALGORITHMS)])]
      .filter((type) => !turnedDown.some((key) => key.type === type))
      .flatMap((type) => ALGORITHMS[type] ?? []);
  }

  standing(key: HostKey): Standing {
    const matches = [...this.entries, ...this.portless].filter((entry) => entry.blob.equals(key.blob));
    if (matches.some((entry) => entry.marker === "@revoked")) return "revoked";
    if (this.pins.length) return this.pins.includes(key.fingerprint) ? "trusted" : "not pinned";
    if (this.hop.target.trustAnyHostKey || matches.some((entry) => !entry.marker)) return "trusted";
    return this.entries.some((entry) => !entry.marker) ? "changed" : "unknown";
  }

  accepts(key: HostKey): boolean {
    const standing = this.standing(key);
    if (standing === "unknown") return this.hop.hostKeyChecking !== "strict";
    if (standing === "changed") return this.hop.hostKeyChecking === "off";
    return standing === "trusted";
  }

  /** Records a key that was accepted on first sight, as ssh does, so that a later change is noticed. */
  async remember(key: HostKey): Promise<void> {
    if (this.pins.length) typeOfPin.set(key.fingerprint, key.type);
    const [file] = this.hop.userKnownHosts;
    if (file === undefined || this.standing(key) !== "unknown") return;
    const name = this.hop.hashKnownHosts ? hashed(knownName(this.hop)) : knownName(this.hop);
    try {
      await mkdir(dirname(file), { recursive: true, mode: 0o700 });
      const before = await readFile(file, { encoding: "utf8", flag: "a+" });
      const gap = before === "" || before.endsWith("\n") ? "" : "\n";
      await appendFile(file, `${gap}${name} ${key.type} ${key.blob.toString("base64")}\n`);
    } catch {
      // ssh also carries on when the file can't be written.
    }
  }

  refusal(key: HostKey): SteadyError {
    const pin = `If the host itself shows the same fingerprint, set \`ssh.hostKey\` to "${key.fingerprint}"`;
    const standing = this.standing(key);
    const [why, remedy] =
      standing === "revoked"
        ? [`(${key.fingerprint}) is marked @revoked in known_hosts`, "Give the host a new key"]
        : standing === "changed"
          ? ["differs from the one in known_hosts", `${pin}, or correct known_hosts`]
          : standing === "not pinned"
            ? ["is not the pinned one", pin]
            : ["is not in known_hosts", `${pin}, or log in once with ssh`];
    return new SteadyError("denied", `The SSH host key of ${this.hop.label} ${why}, so no login was tried. ${remedy}.`);
  }
}

function knownName({ hostKeyAlias, hostName, port }: Hop): string {
  return hostKeyAlias ?? (port === 22 ? hostName : `[${hostName}]:${port}`);
}

function hashed(name: string): string {
  const salt = randomBytes(20);
  return `|1|${salt.toString("base64")}|${createHmac("sha1", salt).update(name).digest("base64")}`;
}

async function lookUp(name: string, hop: Hop, clock: Clock): Promise<Entry[]> {
  const files = [...hop.userKnownHosts, ...hop.globalKnownHosts].filter((file) => existsSync(file));
  const outputs = await Promise.all(files.map((file) => runOpenSsh("ssh-keygen", ["-F", name, "-f", file], clock)));
  const lines = outputs.map((output) => output?.stdout ?? "").join("\n");
  return [...lines.matchAll(/^[ \t]*(?:(@\S+)[ \t]+)?[^#\s]\S*[ \t]+(\S+)[ \t]+(\S+)/gm)].map(
    ([, marker, type = "", key = ""]) => ({ marker, type, blob: Buffer.from(key, "base64") }),
  );
}
