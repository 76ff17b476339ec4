import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { z } from "zod";
import { messageOf } from "../errors";
import { log } from "../log";
import type { KilledCreate } from "../operations/engine";
import { hiddenIn } from "../schema/hidden";
import { MINUTE } from "../time";

const exported = z.object({
  deployment: z.object({
    resources: z.array(z.object({ id: z.string().optional() })).default([]),
    pending_operations: z
      .array(
        z.object({
          type: z.string(),
          resource: z.object({ urn: z.string(), inputs: z.record(z.string(), z.unknown()).default({}) }),
        }),
      )
      .default([]),
  }),
});

/** The engine tells a provider nothing of its pending operations, so the CLI is asked. That takes no lock. */
export async function killedCreates(stack: string): Promise<KilledCreate[]> {
  try {
    const env = { ...process.env, PULUMI_SKIP_UPDATE_CHECK: "true" };
    const args = ["stack", "export", "--non-interactive", `--stack=${stack}`];
    const { stdout } = await promisify(execFile)("pulumi", args, { env, timeout: MINUTE, maxBuffer: Infinity });
    const { resources, pending_operations: pending } = exported.parse(JSON.parse(stdout)).deployment;
    // The engine keeps a pending create until a refresh, even after a later run has stored what it made.
    const isStored = (claim: string): boolean => resources.some(({ id }) => id?.includes(claim));
    return pending.flatMap(({ type, resource: { urn, inputs } }) => {
      const { claim } = hiddenIn(inputs);
      return type === "creating" && claim && !isStored(claim) ? [{ urn, claim, inputs }] : [];
    });
  } catch (error) {
    log(`could not read the stack's pending operations: ${messageOf(error)}`);
    return [];
  }
}
