import { unescape } from "node:querystring";
import type { z } from "zod";
import { SteadyError } from "../../errors";
import { block, optional } from "../../schema/declare";
import { hypervisorBlock, type HypervisorSpec } from "../../schema/hypervisor";
import { line, Mistake, normalised } from "../../schema/scalars";
import { sshBlock, type SshSpec } from "../../schema/ssh";
import { type Environment, readVariable } from "../platform";

export const URI_VARIABLE = "LIBVIRT_DEFAULT_URI";

interface LibvirtUri {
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

export const connectionBlock = block(
  "LibvirtArgs",
  "A libvirt host.",
  {
    uri: optional(
      libvirtUri,
      "`qemu:///system`, `qemu:///session` or `qemu+ssh://user@host/system`, with `?socket=` if need be. Default: `LIBVIRT_DEFAULT_URI`, or the first.",
    ),
    ssh: optional(sshBlock, "For a `qemu+ssh` uri. Default: your ssh config, agent and `known_hosts`."),
    ...hypervisorBlock.shape,
  },
  [hypervisorBlock],
);

export type LibvirtSpec = z.output<typeof connectionBlock> & HypervisorSpec;

export interface LibvirtConnection {
  uri: LibvirtUri;
  ssh?: SshSpec;
}

export function connectionFor({ uri: declared, ssh }: LibvirtSpec, env: Environment): LibvirtConnection {
  const uri = declared ?? readVariable(env, URI_VARIABLE, libvirtUri) ?? { name: "qemu:///system" };
  if (ssh && !uri.ssh) {
    throw new SteadyError("refused", 'hypervisor.ssh needs a uri such as "qemu+ssh://user@host/system".');
  }
  return { uri, ssh };
}
