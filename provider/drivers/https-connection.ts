// What the platforms with an HTTPS API have in common: how their address, trust and login are given.
import { z } from "zod";
import { SteadyError } from "../errors";
import { block, optional } from "../schema/declare";
import { certificateFingerprint, certificates } from "../schema/keys";
import { line, listOf, Mistake, normalised, password } from "../schema/scalars";
import { type DoctorOptions, type Environment, readVariable } from "./platform";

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

export function apiOrigins(defaultPort: number): z.ZodType<string[]> {
  const split = (typed: unknown): unknown => (typeof typed === "string" ? typed.split(",") : typed);
  return z
    .preprocess(split, listOf(apiOrigin(defaultPort)))
    .refine((origins) => origins.length > 0, "must name at least one node");
}

export const tlsArgument = optional(
  block("TlsArgs", "How to trust the server's certificate. Give one at most. Default: the system's authorities.", {
    ca: optional(certificates, "The authority that signed it, as PEM text."),
    fingerprint: optional(
      listOf(certificateFingerprint),
      "Its SHA-256 fingerprint, or one for each node. `steadyvm doctor` prints it.",
    ),
    insecure: optional(z.boolean(), "Trust any certificate."),
  }).refine(
    (given) => Object.values(given).filter(Boolean).length <= 1,
    "takes only one of ca, fingerprint and insecure",
  ),
  "How to trust its certificate. Default: the system's authorities.",
);

export function httpsArguments({ address, fingerprint, ca, insecure, oidc }: DoctorOptions): object {
  return { url: address, tls: (fingerprint ?? ca ?? insecure) && { fingerprint, ca, insecure }, oidc };
}

export interface PasswordLogin {
  username: string;
  password: string;
}

interface Declared extends Partial<PasswordLogin> {
  platform: string;
  url?: string[];
}

/** The names of a platform's environment variables. */
interface Variables {
  endpoint: string;
  username: string;
  password: string;
  /** The ones to suggest when there is no login. */
  advice: string;
}

interface Endpoint {
  urls: string[];
  /** The password logins that the program and the environment give: one or none each. */
  declared: PasswordLogin[];
  ambient: PasswordLogin[];
  /** The logins to try, in order. It refuses if there is none. */
  choose<Login>(declared: Login[], ambient: Login[]): Login[];
}

export function findEndpoint(spec: Declared, env: Environment, variables: Variables, defaultPort: number): Endpoint {
  const ambientUrls = readVariable(env, variables.endpoint, apiOrigins(defaultPort));
  const urls = spec.url ?? ambientUrls;
  if (!urls) throw new SteadyError("refused", `hypervisor.url is missing: set it, or ${variables.endpoint}.`);

  // A program may name the user and leave the password to the environment.
  const ambientUser = readVariable(env, variables.username, line);
  const ambientPassword = readVariable(env, variables.password, password);
  const declared = passwordLogin(spec.username ?? ambientUser, spec.password);
  const ambient = passwordLogin(spec.password ? ambientUser : (spec.username ?? ambientUser), ambientPassword);
  if (spec.password && declared.length === 0) throw new SteadyError("refused", "hypervisor.password needs a username.");

  // The environment's login goes only to the endpoint that it names. If it names none, it serves where none is declared.
  const sameEndpoint = ambientUrls?.some((origin) => urls.includes(origin));
  const choose = <Login>(own: Login[], fromEnvironment: Login[]): Login[] => {
    const usable = (sameEndpoint ?? own.length === 0) ? [...own, ...fromEnvironment] : own;
    if (usable.length > 0) return usable;
    const remedy =
      sameEndpoint === false ? `since ${variables.endpoint} names another one` : `or set ${variables.advice}`;
    throw new SteadyError("refused", `There is no login for ${urls[0]}: pass one to ${spec.platform}(), ${remedy}.`);
  };
  return { urls, declared, ambient, choose };
}

function passwordLogin(username: string | undefined, secret: string | undefined): PasswordLogin[] {
  return username && secret ? [{ username, password: secret }] : [];
}
