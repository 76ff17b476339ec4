import { z } from "zod";
import { hostKeys, privateKey } from "./keys";
import { line, listOf, Mistake, normalised, password, port } from "./scalars";

/** `[user@]host[:port]`, as `ssh -J` takes it. */
function parseHop(typed: string): { host: string; user?: string; port?: number } {
  const match = /^(?:ssh:\/\/)?(?:([^\s]+)@)?(?:\[([0-9a-f:.]+)\]|(\w[\w.-]*))(?::(\d{1,5}))?\/?$/i.exec(typed.trim());
  if (!match) throw new Mistake('must be "[user@]host[:port]"');
  const [, user, ipv6, name = "", portText] = match;
  return { host: ipv6 ?? name, ...(user && { user }), ...(portText && { port: Number(portText) }) };
}

const login = {
  user: line.optional(),
  port: port.optional(),
  privateKey: privateKey.optional(),
  passphrase: password.optional(),
  password: password.optional(),
  /** `true` is the default: the agent that `ssh` would use. */
  agent: z
    .union([z.boolean(), line])
    .transform((agent) => (agent === true ? undefined : agent))
    .optional(),
  hostKey: hostKeys.optional(),
};

const hop = z.strictObject({ host: line, ...login });
const hops = z.union([normalised(line, (typed) => typed.split(",").map(parseHop)), hop.transform((one) => [one])]);

export const sshSchema = z.strictObject({
  ...login,
  jump: listOf<z.output<typeof hop>[]>(hops)
    .transform((chains) => chains.flat())
    .optional(),
  configFile: line.optional(),
  knownHostsFile: line.optional(),
});

export type SshSpec = z.output<typeof sshSchema>;
