import { z } from "zod";
import { block, optional, required } from "./declare";
import { hostKeys, privateKey } from "./keys";
import { line, listOf, Mistake, normalised, password, port } from "./scalars";

/** `[user@]host[:port]`, as `ssh -J` takes it. */
function parseHop(typed: string): { host: string; user?: string; port?: number } {
  const match = /^(?:ssh:\/\/)?(?:([^\s]+)@)?(?:\[([0-9a-f:.]+)\]|(\w[\w.-]*))(?::(\d{1,5}))?\/?$/i.exec(typed.trim());
  if (!match) throw new Mistake('must be "[user@]host[:port]"');
  const [, user, ipv6, name = "", portText] = match;
  return { host: ipv6 ?? name, ...(user && { user }), ...(portText && { port: Number(portText) }) };
}

/** `true` is the default: the agent that `ssh` would use. */
const agent = z.union([z.boolean(), line]).transform((typed) => (typed === true ? undefined : typed));

const login = block(
  "SshLogin",
  "One SSH login. Whatever is left out comes from your ssh config, as it does for `ssh`.",
  {
    user: optional(line, "The account to log in as."),
    port: optional(port, "Default: 22."),
    privateKey: optional(privateKey, "The key's text, not its path. Default: your agent, and your usual key files.", {
      secret: true,
    }),
    passphrase: optional(password, "Unlocks `privateKey`.", { secret: true }),
    password: optional(password, "For a login by password.", { secret: true }),
    agent: optional(agent, "An agent's socket, or `false` for none. Default: the agent that `ssh` would use."),
    hostKey: optional(
      hostKeys,
      "The server's public key, or its `SHA256:` fingerprint. Default: your `known_hosts`; for a guest, any key.",
    ),
  },
);

const hop = block(
  "JumpHost",
  "A host to go through.",
  { host: required(line, "Its name, address or alias."), ...login.shape },
  [login],
);
const hops = z.union([normalised(line, (typed) => typed.split(",").map(parseHop)), hop.transform((one) => [one])]);
const jump = listOf<z.output<typeof hop>[]>(hops).transform((chains) => chains.flat());

export const sshBlock = block(
  "SshArgs",
  "How to reach a machine over SSH.",
  {
    ...login.shape,
    jump: optional(
      jump,
      'The hosts to go through, first hop first, as `"user@host:port"` or in full. Default: your config\'s `ProxyJump`.',
    ),
    configFile: optional(line, "As `ssh -F`. Default: `~/.ssh/config`."),
    knownHostsFile: optional(line, "Replaces your own and the system's `known_hosts`."),
  },
  [login],
);

export type SshSpec = z.output<typeof sshBlock>;
