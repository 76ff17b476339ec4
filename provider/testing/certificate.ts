import { X509Certificate } from "node:crypto";
import { generate } from "selfsigned";

export interface Certificate {
  key: string;
  cert: string;
  /** SHA-256, as upper-case pairs joined by colons. */
  fingerprint: string;
}

let shared: Promise<Certificate> | undefined;

/** One self-signed certificate per process, because making one costs more than starting a simulator. */
export function loopbackCertificate(): Promise<Certificate> {
  return (shared ??= create());
}

async function create(): Promise<Certificate> {
  const altNames = [
    { type: 2 as const, value: "localhost" },
    { type: 7 as const, ip: "127.0.0.1" },
  ];
  const { private: key, cert } = await generate([{ name: "commonName", value: "steadyvm simulator" }], {
    keyType: "ec",
    algorithm: "sha256",
    extensions: [
      { name: "basicConstraints", cA: true },
      { name: "subjectAltName", altNames },
    ],
  });
  return { key, cert, fingerprint: new X509Certificate(cert).fingerprint256 };
}
