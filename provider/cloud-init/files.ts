import { createHash } from "node:crypto";
import { Document, isMap, parseDocument, stringify } from "yaml";
import { SteadyError } from "../errors";
import { keepHostKeys } from "./host-keys";
import { ONLINE_WHEN_PLUGGED } from "./hot-plug";
import { networkConfig } from "./network";
import type { Seed } from "./seed";

type SeedFiles = { "user-data": string; "meta-data": string; "network-config"?: string; "vendor-data"?: string };

/** The files of a NoCloud seed. */
export function seedFiles(seed: Seed): SeedFiles {
  // Afterburn, which CoreOS runs beside Ignition, fails unless all four files are there.
  if (seed.ignition) return { "user-data": seed.ignition, "meta-data": metaData(seed), ...EMPTY_FILES };
  const vendorData = joined([
    seed.vendorData,
    seed.rerun ? keepHostKeys(seed.instanceId) : undefined,
    seed.hasHeadroom ? ONLINE_WHEN_PLUGGED : undefined,
  ]);
  const network = seed.networkConfig ?? (seed.nics.length > 0 && stringify(networkConfig(seed), YAML));
  return {
    "user-data": seed.userData ?? userData(seed),
    "meta-data": metaData(seed),
    ...(network && { "network-config": network }),
    ...(vendorData && { "vendor-data": vendorData }),
  };
}

const EMPTY_FILES = { "vendor-data": "{}\n", "network-config": "version: 1\nconfig: []\n" };

/** Several files as one, in MIME. cloud-init tells the kind of a plain part by its first line. */
function joined(files: (string | undefined)[]): string | undefined {
  const given = files.filter((file) => file !== undefined);
  if (given.length < 2) return given[0];
  const boundary = createHash("sha256").update(given.join()).digest("hex");
  const parts = given.map((file) => {
    if (/^(content-type|mime-version):/i.test(file)) return file;
    const base64 = Buffer.from(file).toString("base64").replace(/.{76}/g, "$&\n");
    return `Content-Type: text/plain; charset="utf-8"\nContent-Transfer-Encoding: base64\n\n${base64}`;
  });
  const head = `MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="${boundary}"\n`;
  return `${[head, ...parts].join(`\n--${boundary}\n`)}\n--${boundary}--\n`;
}

// cloud-init reads YAML 1.1, where a bare `yes` is a boolean and an all-digit MAC is a number.
const YAML = { version: "1.1", lineWidth: 0, aliasDuplicateObjects: false } as const;

function userData({ user, password, sshKeys, packages }: Seed): string {
  const hashed = password !== undefined && /^\$(1|2[aby]|5|6|y)\$.+\$/.test(password);
  const account = user && {
    name: user,
    sudo: "ALL=(ALL) NOPASSWD:ALL",
    ssh_authorized_keys: sshKeys,
    lock_passwd: password === undefined,
    [hashed ? "hashed_passwd" : "plain_text_passwd"]: password,
  };
  const config = {
    // `user` renames the image's default account, which keeps the shell and groups that suit its distribution.
    ...(account ? { user: account } : { ssh_authorized_keys: sshKeys, password }),
    ...(user === "root" && { disable_root: false }),
    ...(password !== undefined && { ssh_pwauth: true, chpasswd: { expire: false } }),
    packages,
  };
  return `#cloud-config\n${stringify(config, YAML)}`;
}

function metaData(seed: Seed): string {
  const document: Document = seed.metaData?.trim() ? parseDocument(seed.metaData, YAML) : new Document({}, YAML);
  if (document.errors.length > 0 || !isMap(document.contents)) {
    const where = document.errors[0]?.linePos?.[0].line;
    const message = `cloudInit.metaData: must be a YAML mapping${where ? `, and line ${where} is malformed` : ""}.`;
    throw new SteadyError("refused", message);
  }
  if (seed.rerun || !document.has("instance-id")) document.set("instance-id", seed.instanceId);
  if (!document.has("local-hostname")) document.set("local-hostname", seed.hostname);
  return document.toString({ lineWidth: 0 });
}
