// How a VM is stopped, and when it counts as back. ClonedVm and PowerState share these.
import { z } from "zod";
import { MINUTE } from "../time";
import { block, optional, required, withDefault } from "./declare";
import { duration, integer, KIB, line, oneOf, port, prose } from "./scalars";
import { sshBlock } from "./ssh";

const shutdown = block("ShutdownArgs", "How a VM is taken down.", {
  timeout: withDefault(
    duration,
    3 * MINUTE,
    'How long the guest gets. The request is repeated until then. Default: `"3m"`.',
  ),
  force: withDefault(
    z.boolean(),
    true,
    "Whether to cut the power at the deadline, which is always reported. Default: `true`.",
  ),
});

const command = prose(64 * KIB).refine((text) => text.trim() !== "", "must not be empty");

const waitFor = block("WaitForArgs", 'What "ready" means after each start. All that is given has to hold.', {
  ip: optional(z.union([z.boolean(), oneOf("ipv4", "ipv6")]), "It has a routable address, or one of this family."),
  port: optional(port, "This TCP port accepts a connection."),
  ssh: optional(z.boolean(), "`guest` can log in."),
  cloudInit: optional(z.boolean(), "cloud-init has finished, with no error. It is checked over SSH."),
  command: optional(
    command,
    "This shell command, run in the guest over SSH, exits with 0. It is repeated until it does.",
  ),
  timeout: withDefault(duration, 5 * MINUTE, 'Default: `"5m"`.'),
});

const restartGroup = block("RestartGroupArgs", "Makes VMs restart in turn.", {
  name: required(line, "The members of one group give the same name, in one stack."),
  maxUnavailable: withDefault(
    integer(1, 10_000),
    1,
    "How many may be down at once, counting those that are down already, gone or out of reach. Default: 1.",
  ),
  drain: optional(
    command,
    "A local command to run before the stop. It gets `STEADYVM_NAME`, `STEADYVM_ID`, `STEADYVM_IPV4` and `STEADYVM_IPV6`.",
  ),
  healthy: optional(
    command,
    "A local command to run after the start, with the same variables. It is repeated until it exits with 0.",
  ),
  timeout: withDefault(duration, 10 * MINUTE, 'For each of the two commands. Default: `"10m"`.'),
});

export const lifecycleBlock = block(
  "LifecycleArgs",
  "How a VM is stopped, and when it counts as back. A change to any of these touches no VM.",
  {
    shutdown: optional(shutdown, "How it is taken down. Default: three minutes for the guest, then by force."),
    waitFor: optional(waitFor, 'What "ready" means after each start. Default: the hypervisor says that it runs.'),
    guest: optional(sshBlock, "How `waitFor` and `connection` log in. The user defaults to `cloudInit.user`."),
    restartGroup: optional(
      restartGroup,
      "Restart in turn with the other members, each ready before the next. It needs `waitFor` or `healthy`.",
    ),
  },
);

export const restartPolicy = oneOf("allow", "defer", "deny");

export type RestartPolicy = z.output<typeof restartPolicy>;
export type LifecycleSpec = z.output<typeof lifecycleBlock>;

export const DEFAULT_SHUTDOWN: z.output<typeof shutdown> = shutdown.parse({});
