import { z } from "zod";
import { MINUTE } from "../time";
import { duration, integer, KIB, line, oneOf, port, prose } from "./scalars";
import { sshSchema } from "./ssh";

// How a VM is stopped, and when it counts as back. ClonedVm and PowerState share these.

const shutdown = z.strictObject({ timeout: duration.default(3 * MINUTE), force: z.boolean().default(true) });

const command = prose(64 * KIB).refine((text) => text.trim() !== "", "must not be empty");

const waitFor = z.strictObject({
  ip: z.union([z.boolean(), oneOf("ipv4", "ipv6")]).optional(),
  port: port.optional(),
  ssh: z.boolean().optional(),
  cloudInit: z.boolean().optional(),
  command: command.optional(),
  timeout: duration.default(5 * MINUTE),
});

const restartGroup = z.strictObject({
  name: line,
  maxUnavailable: integer(1, 10_000).default(1),
  drain: command.optional(),
  healthy: command.optional(),
  timeout: duration.default(10 * MINUTE),
});

export const lifecycleShape = {
  shutdown: shutdown.optional(),
  waitFor: waitFor.optional(),
  guest: sshSchema.optional(),
  restartGroup: restartGroup.optional(),
};

export const restartPolicy = oneOf("allow", "defer", "deny");

export type ShutdownSpec = z.output<typeof shutdown>;
export type WaitForSpec = z.output<typeof waitFor>;
export type RestartGroupSpec = z.output<typeof restartGroup>;
export type RestartPolicy = z.output<typeof restartPolicy>;
export type LifecycleSpec = z.output<z.ZodObject<typeof lifecycleShape>>;

export const DEFAULT_SHUTDOWN: ShutdownSpec = shutdown.parse({});
