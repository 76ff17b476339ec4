import type { z } from "zod";
import { SteadyError } from "../errors";
import { hypercoreSchema, type HypervisorSpec, libvirtSchema, type LibvirtUri, proxmoxSchema } from "./hypervisor";

export type Environment = Record<string, string | undefined>;

export interface PasswordLogin {
  username: string;
  password: string;
}
export type ProxmoxLogin = PasswordLogin | { token: string };

type Declared<Schema extends z.ZodType> = Omit<z.output<Schema>, "url" | "uri" | "token" | "username" | "password">;

/** `logins` is never empty. A driver moves on to the next one when the server rejects a login. */
export type ProxmoxConnection = Declared<typeof proxmoxSchema> & { urls: string[]; logins: ProxmoxLogin[] };
export type HypercoreConnection = Declared<typeof hypercoreSchema> & { urls: string[]; logins: PasswordLogin[] };
export type LibvirtConnection = Declared<typeof libvirtSchema> & { uri: LibvirtUri };

/** A hypervisor as declared, completed from the environment. It lives in the provider host and never enters state. */
export type Connection = ProxmoxConnection | HypercoreConnection | LibvirtConnection;

export const CREDENTIAL_VARIABLES = ["PROXMOX_VE_API_TOKEN", "PROXMOX_VE_PASSWORD", "SC_PASSWORD"];

export function connectionFor(spec: HypervisorSpec, env: Environment): Connection {
  function variable<T>(name: string, schema: z.ZodType<T>): T | undefined {
    if (!env[name]?.trim()) return undefined;
    const parsed = schema.safeParse(env[name]);
    if (parsed.success) return parsed.data;
    throw new SteadyError("refused", `${name} in the environment ${parsed.error.issues[0]?.message}.`);
  }

  if (spec.platform === "libvirt") {
    const uri = spec.uri ?? variable("LIBVIRT_DEFAULT_URI", libvirtSchema.shape.uri) ?? { name: "qemu:///system" };
    if (spec.ssh && !uri.ssh) {
      throw new SteadyError("refused", 'hypervisor.ssh needs a uri such as "qemu+ssh://user@host/system".');
    }
    return { ...spec, uri };
  }

  const [prefix, endpointVariable, { shape }] =
    spec.platform === "proxmox"
      ? (["PROXMOX_VE", "PROXMOX_VE_ENDPOINT", proxmoxSchema] as const)
      : (["SC", "SC_HOST", hypercoreSchema] as const);
  const endpoint = variable(endpointVariable, shape.url);
  const urls = spec.url ?? endpoint;
  if (!urls) throw new SteadyError("refused", `hypervisor.url is missing: set it, or ${endpointVariable}.`);

  const ambient = {
    username: variable(`${prefix}_USERNAME`, shape.username),
    password: variable(`${prefix}_PASSWORD`, shape.password),
  };
  const sameEndpoint = endpoint?.some((origin) => urls.includes(origin));

  /** The environment's login goes only to the endpoint it is meant for. One that names none serves where none is declared. */
  function logins<Login>(declared: Login[], fromEnvironment: Login[], variables: string): Login[] {
    const usable = (sameEndpoint ?? declared.length === 0) ? [...declared, ...fromEnvironment] : declared;
    if (usable.length > 0) return usable;
    const remedy = sameEndpoint === false ? `, since ${endpointVariable} names another one` : `, or set ${variables}`;
    throw new SteadyError("refused", `There is no login for ${urls?.[0]}: pass one to ${spec.platform}()${remedy}.`);
  }

  // A program may name the user and leave the password to the environment.
  const declared = passwordLogin(spec.username ?? ambient.username, spec.password);
  const standIn = passwordLogin(
    spec.password ? ambient.username : (spec.username ?? ambient.username),
    ambient.password,
  );
  if (spec.password && declared.length === 0) throw new SteadyError("refused", "hypervisor.password needs a username.");

  if (spec.platform === "hypercore") {
    const { url: _url, username: _username, password: _password, ...rest } = spec;
    return { ...rest, urls, logins: logins(declared, standIn, "SC_USERNAME and SC_PASSWORD") };
  }

  const { url: _url, username, password: _password, token, ...rest } = spec;
  if (token && username) throw new SteadyError("refused", "hypervisor takes a token or a username, not both.");
  const ambientToken = tokenLogin(variable("PROXMOX_VE_API_TOKEN", proxmoxSchema.shape.token));
  const fromEnvironment = username ? [...standIn, ...ambientToken] : [...ambientToken, ...standIn];
  return {
    ...rest,
    urls,
    logins: logins<ProxmoxLogin>([...tokenLogin(token), ...declared], fromEnvironment, "PROXMOX_VE_API_TOKEN"),
  };
}

function passwordLogin(username: string | undefined, password: string | undefined): PasswordLogin[] {
  return username && password ? [{ username, password }] : [];
}

function tokenLogin(token: string | undefined): ProxmoxLogin[] {
  return token ? [{ token }] : [];
}
