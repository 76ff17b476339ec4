import { generateKeyPairSync, randomBytes, sign, X509Certificate } from "node:crypto";

export interface Certificate {
  key: string;
  cert: string;
  /** SHA-256, as upper-case pairs joined by colons. */
  fingerprint: string;
}

let shared: Certificate | undefined;

/** One self-signed certificate per process, for localhost and 127.0.0.1. */
export function loopbackCertificate(): Certificate {
  return (shared ??= create());
}

// Node reads certificates but makes none, and a library for that would be megabytes in every user's project.
// So this writes the one that we need in DER, as RFC 5280 lays it out.

const Tag = { boolean: 1, integer: 2, bits: 3, bytes: 4, oid: 6, text: 12, time: 23, sequence: 48, set: 49 };
const Field = { version: 0xa0, extensions: 0xa3, dnsName: 0x82, ipAddress: 0x87 };
const Oid = { ecdsaWithSha256: "2a8648ce3d040302", commonName: "550403", constraints: "551d13", altNames: "551d11" };
const DAY = 24 * 60 * 60 * 1000;

function der(tag: number, ...parts: (Buffer | number[] | string)[]): Buffer {
  const body = Buffer.concat(parts.map((part) => Buffer.from(part)));
  const { length } = body;
  const size = length < 128 ? [length] : length < 256 ? [0x81, length] : [0x82, length >> 8, length & 255];
  return Buffer.concat([Buffer.from([tag, ...size]), body]);
}

function named(oid: string, ...values: Buffer[]): Buffer {
  return der(Tag.sequence, der(Tag.oid, Buffer.from(oid, "hex")), ...values);
}

function extension(oid: string, ...values: Buffer[]): Buffer {
  return named(oid, der(Tag.bytes, der(Tag.sequence, ...values)));
}

function daysFromNow(days: number): Buffer {
  return der(Tag.time, new Date(Date.now() + days * DAY).toISOString().replace(/^\d\d|[-:T]|\.\d+/g, ""));
}

function create(): Certificate {
  const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const name = der(Tag.sequence, der(Tag.set, named(Oid.commonName, der(Tag.text, "steadyvm simulator"))));
  const algorithm = named(Oid.ecdsaWithSha256);
  const extensions = [
    extension(Oid.constraints, der(Tag.boolean, [255])),
    extension(Oid.altNames, der(Field.dnsName, "localhost"), der(Field.ipAddress, [127, 0, 0, 1])),
  ];
  const signed = der(
    Tag.sequence,
    der(Field.version, der(Tag.integer, [2])),
    der(Tag.integer, [1], randomBytes(8)),
    algorithm,
    name,
    der(Tag.sequence, daysFromNow(-1), daysFromNow(365)),
    name,
    publicKey.export({ type: "spki", format: "der" }),
    der(Field.extensions, der(Tag.sequence, ...extensions)),
  );
  const signature = der(Tag.bits, [0], sign("sha256", signed, privateKey));
  const certificate = new X509Certificate(der(Tag.sequence, signed, algorithm, signature));
  const key = privateKey.export({ type: "pkcs8", format: "pem" }).toString();
  return { key, cert: certificate.toString(), fingerprint: certificate.fingerprint256 };
}
