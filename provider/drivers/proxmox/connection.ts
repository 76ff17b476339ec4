import type { z } from "zod";
import { SteadyError } from "../../errors";
import { block, optional } from "../../schema/declare";
import { hypervisorBlock, type HypervisorSpec } from "../../schema/hypervisor";
import { line, Mistake, normalised, password } from "../../schema/scalars";
import { sshBlock } from "../../schema/ssh";
import { apiOrigins, findEndpoint, type PasswordLogin, tlsArgument } from "../https-connection";
import { type Environment, readVariable } from "../platform";

const PORT = 8006;

export const VARIABLES = {
  endpoint: "PROXMOX_VE_ENDPOINT",
  token: "PROXMOX_VE_API_TOKEN",
  username: "PROXMOX_VE_USERNAME",
  password: "PROXMOX_VE_PASSWORD",
};

const apiToken = normalised(line, (typed) => {
  const token = typed.replace(/^(Authorization:\s*)?PVEAPIToken[= ]/i, "").replace(/\s*=\s*/, "=");
  if (!/^[^\s:/]+@[\w.-]+![A-Za-z][\w.-]+=[!-~]+$/.test(token)) {
    throw new Mistake('must be the token\'s id and its secret together: "user@realm!name=secret"');
  }
  return token;
});

const nodeSsh = block(
  "NodeSshArgs",
  "How to reach a node over SSH.",
  { host: optional(line, "Default: the node's address in the cluster."), ...sshBlock.shape },
  [sshBlock],
);

export const connectionBlock = block(
  "ProxmoxArgs",
  "A Proxmox VE cluster.",
  {
    url: optional(
      apiOrigins(PORT),
      "A node's name or `https://` address, or several to try. Default: `PROXMOX_VE_ENDPOINT`.",
    ),
    node: optional(line, "Where new VMs and images go. Default: the source's node, or the one that answers."),
    token: optional(apiToken, "`user@realm!id=secret`. Default: `PROXMOX_VE_API_TOKEN`.", { secret: true }),
    username: optional(line, 'With its realm, as in `"root@pam"`. Default: `PROXMOX_VE_USERNAME`.'),
    password: optional(password, "Default: `PROXMOX_VE_PASSWORD`.", { secret: true }),
    tls: tlsArgument,
    ssh: optional(
      nodeSsh,
      "With this, a compressed image travels as it is, and is unpacked on the node. Default: unpacked here.",
    ),
    ...hypervisorBlock.shape,
  },
  [hypervisorBlock],
);

export type ProxmoxSpec = z.output<typeof connectionBlock> & HypervisorSpec;
export type ProxmoxLogin = PasswordLogin | { token: string };

export interface ProxmoxConnection extends Pick<ProxmoxSpec, "node" | "tls" | "ssh"> {
  urls: string[];
  /** Never empty. The driver moves on to the next one when the server rejects a login. */
  logins: ProxmoxLogin[];
}

export function connectionFor(spec: ProxmoxSpec, env: Environment): ProxmoxConnection {
  const { node, tls, ssh, token, username } = spec;
  const endpoint = findEndpoint(spec, env, { ...VARIABLES, advice: VARIABLES.token }, PORT);
  if (token && username) throw new SteadyError("refused", "hypervisor takes a token or a username, not both.");
  const ambientToken = tokenLogin(readVariable(env, VARIABLES.token, apiToken));
  const ambient = username ? [...endpoint.ambient, ...ambientToken] : [...ambientToken, ...endpoint.ambient];
  const logins = endpoint.choose([...tokenLogin(token), ...endpoint.declared], ambient);
  return { node, tls, ssh, urls: endpoint.urls, logins };
}

function tokenLogin(token: string | undefined): ProxmoxLogin[] {
  return token ? [{ token }] : [];
}
