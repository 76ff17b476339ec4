import { createHash, X509Certificate } from "node:crypto";
import { z } from "zod";
import { KIB, line, listOf, Mistake, normalised, prose } from "./scalars";

/** The text of a file that must hold something. */
function fileText(limit: number): z.ZodType<string> {
  return normalised(prose(limit), (text) => {
    if (text.trim() === "") throw new Mistake("is empty: check the file or the variable that it comes from");
    return text;
  });
}

const keyFile = fileText(256 * KIB);
const KEY_LINE = /(?:^|\s)((?:sk-)?(?:ssh|ecdsa)-[\w@.-]+)\s+([A-Za-z0-9+/]+={0,2})(?=\s|$)/;

/** The key in an `authorized_keys` or `known_hosts` line, if all of it is there. */
function keyBlob(text: string): Buffer | undefined {
  const [, type, base64 = ""] = KEY_LINE.exec(text) ?? [];
  const blob = Buffer.from(base64, "base64");
  // A key is a run of length-prefixed fields, the first being its type. One that a paste cut short ends mid-field.
  const fields: Buffer[] = [];
  let offset = 0;
  while (offset + 4 <= blob.length) {
    const end = offset + 4 + blob.readUInt32BE(offset);
    fields.push(blob.subarray(offset + 4, end));
    offset = end;
  }
  return offset === blob.length && fields.length > 1 && fields[0]?.toString() === type ? blob : undefined;
}

function entriesOf(text: string): string[] {
  return text
    .split("\n")
    .map((entry) => entry.trim())
    .filter((entry) => entry !== "" && !entry.startsWith("#"));
}

const publicKeyFile = normalised(keyFile, (text) => {
  if (text.includes("PRIVATE KEY")) throw new Mistake("is a private key: pass the text of the .pub file");
  if (text.includes("BEGIN SSH2")) throw new Mistake("is in PuTTY's format: convert it with `ssh-keygen -i -f FILE`");
  if (text.includes("BEGIN PUBLIC KEY")) throw new Mistake("is in PEM: pass the text of OpenSSH's .pub file");
  const keys = entriesOf(text);
  if (keys.length === 0) throw new Mistake("holds only comments, and no key");
  if (!keys.every(keyBlob)) {
    throw new Mistake('must be a whole OpenSSH public key on one line ("ssh-ed25519 AAAA…"), not a path to one');
  }
  return keys.map((key) => key.replace(/\s+/g, " "));
});

export const publicKeys = listOf(publicKeyFile).transform((files) => [...new Set(files.flat())]);

/** Says what a text that should be PEM is instead. */
function whatIsMissing(text: string): string {
  return /^.{1,260}$/.test(text.trim()) ? "not a path to one" : 'from its "-----BEGIN" line to its "-----END" line';
}

export const privateKey = normalised(keyFile, (text) => {
  if (/PRIVATE KEY-----|^\s*PuTTY-User-Key-File/.test(text)) {
    const lines = text.trim().split(/\n|\\n/);
    return `${lines.map((each) => each.trim()).join("\n")}\n`;
  }
  const isPublic = keyBlob(text) !== undefined || text.includes("PUBLIC KEY");
  throw new Mistake(`must be the text of a private key, ${isPublic ? "not the public one" : whatIsMissing(text)}`);
});

function hostKeyFingerprint(entry: string): string {
  const printed = /(?:^|\bSHA256:\s*)([A-Za-z0-9+/]{43})=?(?:\s|$)/i.exec(entry)?.[1];
  const blob = keyBlob(entry);
  const digest = blob ? createHash("sha256").update(blob).digest("base64").slice(0, 43) : printed;
  if (!digest) throw new Mistake('must be a fingerprint ("SHA256:…"), a public key or a known_hosts line');
  return `SHA256:${digest}`;
}

const hostKeyFile = normalised(keyFile, (text) => {
  const entries = entriesOf(text);
  if (entries.length === 0) throw new Mistake("holds only comments, and no key");
  return entries.map(hostKeyFingerprint);
});

/** Fingerprints as `ssh-keygen -l` prints them. */
export const hostKeys = listOf(hostKeyFile).transform((files) => files.flat());

/** Upper case with colons, as Node and the hypervisors' own pages show it. */
export const certificateFingerprint = normalised(line, (typed) => {
  const digits = typed.replace(/^sha-?(256|1)(\s*fingerprint)?\s*[=:]?/i, "").replace(/[\s:-]/g, "");
  if (/^[0-9a-f]{40}$/i.test(digits)) throw new Mistake("is a SHA-1 fingerprint: use the SHA-256 one");
  if (!/^[0-9a-f]{64}$/i.test(digits)) throw new Mistake("must be the certificate's SHA-256 fingerprint, in hex");
  return digits.toUpperCase().replace(/(..)(?!$)/g, "$1:");
});

export const certificates: z.ZodType<string> = normalised(fileText(1024 * KIB), (text) => {
  const bodies = [...text.matchAll(/-----BEGIN CERTIFICATE-----([^-]*)-----END CERTIFICATE-----/g)];
  if (bodies.length === 0) {
    const instead = text.includes("PRIVATE KEY") ? "not a private key" : whatIsMissing(text);
    throw new Mistake(`must be the text of a PEM certificate, ${instead}`);
  }
  try {
    const der = bodies.map(([, body = ""]) => Buffer.from(body.replaceAll("\\n", ""), "base64"));
    return der.map((bytes) => new X509Certificate(bytes).toString()).join("");
  } catch {
    throw new Mistake("holds a certificate that is damaged or cut short");
  }
});
