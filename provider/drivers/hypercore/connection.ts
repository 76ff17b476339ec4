import { z } from "zod";
import { block, optional } from "../../schema/declare";
import { hypervisorBlock, type HypervisorSpec } from "../../schema/hypervisor";
import { line, oneOf, password } from "../../schema/scalars";
import { apiOrigins, findEndpoint, type PasswordLogin, tlsArgument } from "../https-connection";
import type { Environment } from "../platform";

const PORT = 443;

export const VARIABLES = { endpoint: "SC_HOST", username: "SC_USERNAME", password: "SC_PASSWORD" };

export const connectionBlock = block(
  "HypercoreArgs",
  "A Scale HyperCore cluster.",
  {
    url: optional(apiOrigins(PORT), "A node's name or `https://` address, or several to try. Default: `SC_HOST`."),
    username: optional(line, "Default: `SC_USERNAME`."),
    password: optional(password, "Default: `SC_PASSWORD`.", { secret: true }),
    oidc: optional(z.boolean(), "Log in through the cluster's OpenID Connect provider. Default: `false`."),
    auth: optional(
      oneOf("session", "basic"),
      '`"basic"` sends the password with each request, and `"session"` logs in once. Default: `"basic"`, or `"session"` with `oidc` or a colon in the user name.',
    ),
    tls: tlsArgument,
    ...hypervisorBlock.shape,
  },
  [hypervisorBlock],
);

export type HypercoreSpec = z.output<typeof connectionBlock> & HypervisorSpec;

export interface HypercoreConnection extends Pick<HypercoreSpec, "oidc" | "auth" | "tls"> {
  urls: string[];
  /** Never empty. The driver moves on to the next one when the server rejects a login. */
  logins: PasswordLogin[];
}

export function connectionFor(spec: HypercoreSpec, env: Environment): HypercoreConnection {
  const { oidc, auth, tls } = spec;
  const advice = `${VARIABLES.username} and ${VARIABLES.password}`;
  const endpoint = findEndpoint(spec, env, { ...VARIABLES, advice }, PORT);
  return { oidc, auth, tls, urls: endpoint.urls, logins: endpoint.choose(endpoint.declared, endpoint.ambient) };
}
