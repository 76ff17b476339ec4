import { unescape } from "node:querystring";
import { z } from "zod";
import { certificateFingerprint, certificates } from "./keys";
import { line, listOf, Mistake, normalised, oneOf, password } from "./scalars";
import { sshSchema } from "./ssh";

export const PLATFORMS = ["proxmox", "libvirt", "hypercore"] as const;
export type Platform = (typeof PLATFORMS)[number];

/**
 * The origin of an API address, however it was copied: bare, with the API's path, or from the browser.
 * A bare host gets the platform's port. An `https://` URL means what it says, which a reverse proxy needs.
 */
function apiOrigin(defaultPort: number): z.ZodType<string> {
  return normalised(line, (typed) => {
    const bare = !typed.includes("://");
    const url = URL.parse(bare ? `https://${typed}` : typed);
    if (!url) throw new Mistake("must be a host name or an https:// address");
    if (url.protocol !== "https:") throw new Mistake("must begin with https://, or credentials would travel in clear");
    if (url.username || url.password) throw new Mistake("must not hold credentials: pass them as their own arguments");
    if (!/^(\/api2(\/json)?|\/rest(\/v\d)?)?\/*$/i.test(url.pathname)) throw new Mistake("must not have a path");
    if (bare && !/^[^/#]*:\d+([/#]|$)/.test(typed)) url.port = String(defaultPort);
    return url.origin;
  });
}

function apiOrigins(defaultPort: number): z.ZodType<string[]> {
  const split = (typed: unknown): unknown => (typeof typed === "string" ? typed.split(",") : typed);
  return z
    .preprocess(split, listOf(apiOrigin(defaultPort)))
    .refine((origins) => origins.length > 0, "must name at least one node");
}

const tls = z
  .strictObject({
    ca: certificates.optional(),
    fingerprint: listOf(certificateFingerprint).optional(),
    insecure: z.boolean().optional(),
  })
  .refine(
    (given) => Object.values(given).filter(Boolean).length <= 1,
    "takes only one of ca, fingerprint and insecure",
  );

const proxmoxToken = normalised(line, (typed) => {
  const token = typed.replace(/^(Authorization:\s*)?PVEAPIToken[= ]/i, "").replace(/\s*=\s*/, "=");
  if (!/^[^\s:/]+@[\w.-]+![A-Za-z][\w.-]+=[!-~]+$/.test(token)) {
    throw new Mistake('must be the token\'s id and its secret together: "user@realm!name=secret"');
  }
  return token;
});

export interface LibvirtUri {
  /** What the daemon is asked to open: `qemu:///system` or `qemu:///session`. */
  name: string;
  socket?: string;
  ssh?: { host: string; user?: string; port?: number; keyFile?: string; knownHostsFile?: string };
}

const libvirtUri = normalised(line, (typed): LibvirtUri => {
  const url = URL.parse(typed);
  const transport = url && /^qemu(?:\+(\w+))?:$/.exec(url.protocol);
  const scope = url && /^\/(system|session)\/*$/i.exec(url.pathname)?.[1]?.toLowerCase();
  if (!url || !transport || !scope) {
    throw new Mistake('must look like "qemu:///system", "qemu:///session" or "qemu+ssh://user@host/system"');
  }
  const overSsh = ["ssh", "libssh", "libssh2"].includes(transport[1] ?? "");
  if (overSsh ? !url.hostname : url.hostname || (transport[1] ?? "unix") !== "unix") {
    throw new Mistake('must be local, or reach a host over SSH: "qemu+ssh://user@host/system"');
  }
  if (url.password) throw new Mistake("must not hold a password: pass it as ssh.password");

  const supported = overSsh ? ["socket", "keyfile", "known_hosts"] : ["socket"];
  const unsupported = [...url.searchParams.keys()].find((key) => !supported.includes(key));
  if (unsupported) throw new Mistake(`has the parameter "${unsupported}"; it can take only ${supported.join(", ")}`);

  const parameter = (key: string): string | undefined => url.searchParams.get(key) ?? undefined;
  const ssh = {
    host: url.hostname.replace(/^\[|\]$/g, ""),
    user: unescape(url.username) || undefined,
    port: Number(url.port) || undefined,
    keyFile: parameter("keyfile"),
    knownHostsFile: parameter("known_hosts"),
  };
  return { name: `qemu:///${scope}`, socket: parameter("socket"), ssh: overSsh ? ssh : undefined };
});

const onUnreachable = oneOf("fail", "skip").default("fail");

export const proxmoxSchema = z.strictObject({
  platform: z.literal("proxmox"),
  url: apiOrigins(8006).optional(),
  node: line.optional(),
  token: proxmoxToken.optional(),
  username: line.optional(),
  password: password.optional(),
  tls: tls.optional(),
  ssh: sshSchema.extend({ host: line.optional() }).optional(),
  onUnreachable,
});

export const hypercoreSchema = z.strictObject({
  platform: z.literal("hypercore"),
  url: apiOrigins(443).optional(),
  username: line.optional(),
  password: password.optional(),
  oidc: z.boolean().optional(),
  auth: oneOf("session", "basic").optional(),
  tls: tls.optional(),
  onUnreachable,
});

export const libvirtSchema = z.strictObject({
  platform: z.literal("libvirt"),
  uri: libvirtUri.optional(),
  ssh: sshSchema.optional(),
  onUnreachable,
});

export const hypervisorSchema = z.discriminatedUnion(
  "platform",
  [proxmoxSchema, libvirtSchema, hypercoreSchema],
  "must be what proxmox(), libvirt() or hypercore() returns",
);

export type HypervisorSpec = z.output<typeof hypervisorSchema>;
