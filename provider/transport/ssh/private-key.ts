import { createPrivateKey, type KeyObject } from "node:crypto";
import { type ParsedKey, utils } from "ssh2";

/** Reads a private key in OpenSSH's format, in PEM or in PKCS#8. */
export function readPrivateKey(text: string, passphrase?: string): ParsedKey | undefined {
  const key = parseKey(text, passphrase) ?? parseKey(converted(text, passphrase) ?? "");
  return key?.isPrivateKey() ? key : undefined;
}

/** Reads a public or private key in one of the formats that ssh2 knows. */
export function parseKey(text: string, passphrase?: string): ParsedKey | undefined {
  try {
    const key = utils.parseKey(text, passphrase);
    return key instanceof Error ? undefined : key;
  } catch {
    // ssh2 returns most errors, but throws on some damaged keys.
    return undefined;
  }
}

/** Why `readPrivateKey` gave nothing. It completes "The key …", and has no full stop. */
export function whyUnreadable(text: string, passphrase?: string): string {
  if (text.includes("PuTTY-User-Key-File")) return "is in PuTTY's format: export it from PuTTYgen as an OpenSSH key";
  if (!/-----END [A-Z ]*PRIVATE KEY-----/.test(text)) return "is not the whole text of a private key";
  const body = Buffer.from(text.replace(/-----[^-]+-----/g, ""), "base64");
  if (body.includes("sk-ssh-") || body.includes("sk-ecdsa-")) {
    return "is kept on a security key: load it into your SSH agent, and leave `privateKey` out";
  }
  if (text.includes("ENCRYPTED") || body.includes("bcrypt")) {
    return passphrase === undefined ? "is encrypted: set `passphrase`" : "does not open with this `passphrase`";
  }
  return "is damaged, or is not an Ed25519, ECDSA or RSA key";
}

/** ssh2 doesn't read PKCS#8, so Node rewrites the key in a format that it does read. */
function converted(text: string, passphrase?: string): string | undefined {
  try {
    const key = createPrivateKey({ key: text, passphrase });
    if (key.asymmetricKeyType === "ed25519") return openSshEd25519(key);
    return key.export({ format: "pem", type: key.asymmetricKeyType === "rsa" ? "pkcs1" : "sec1" }).toString();
  } catch {
    return undefined;
  }
}

/** Ed25519 has no older PEM format. The layout is that of OpenSSH's PROTOCOL.key, unencrypted. */
function openSshEd25519(key: KeyObject): string {
  const { x = "", d = "" } = key.export({ format: "jwk" });
  const [point, seed] = [Buffer.from(x, "base64url"), Buffer.from(d, "base64url")];
  const publicPart = strings("ssh-ed25519", point);
  const checkNumbers = Buffer.alloc(8);
  const privatePart = Buffer.concat([checkNumbers, publicPart, strings(Buffer.concat([seed, point]), "")]);
  const padding = Buffer.from([1, 2, 3, 4, 5, 6, 7].slice(0, (8 - (privatePart.length % 8)) % 8));
  const body = Buffer.concat([
    Buffer.from("openssh-key-v1\0"),
    strings("none", "none", ""),
    uint32(1),
    strings(publicPart, Buffer.concat([privatePart, padding])),
  ]);
  return `-----BEGIN OPENSSH PRIVATE KEY-----\n${body.toString("base64")}\n-----END OPENSSH PRIVATE KEY-----`;
}

function strings(...values: (string | Buffer)[]): Buffer {
  return Buffer.concat(values.flatMap((value) => [uint32(Buffer.byteLength(value)), Buffer.from(value)]));
}

function uint32(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(value);
  return bytes;
}
