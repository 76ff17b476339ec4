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
    resources: z
      .array(z.object({ id: z.string().optional(), outputs: z.object({ vmId: z.unknown().optional() }).optional() }))
      .default([]),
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

type Deployment = z.output<typeof exported>["deployment"];

/** The engine tells a provider nothing of the state as a whole, so the CLI is asked. That takes no lock. */
async function deploymentOf(stack: string): Promise<Deployment> {
  try {
    const env = { ...process.env, PULUMI_SKIP_UPDATE_CHECK: "true" };
    const args = ["stack", "export", "--non-interactive", `--stack=${stack}`];
    const { stdout } = await promisify(execFile)("pulumi", args, { env, timeout: MINUTE, maxBuffer: Infinity });
    return exported.parse(JSON.parse(stdout)).deployment;
  } catch (error) {
    log(`could not read the stack's state: ${messageOf(error)}`);
    return { resources: [], pending_operations: [] };
  }
}

export async function killedCreates(stack: string): Promise<KilledCreate[]> {
  const { resources, pending_operations: pending } = await deploymentOf(stack);
  // The engine keeps a pending create until a refresh, even after a later run has stored what it made.
  const isStored = (claim: string): boolean => resources.some(({ id }) => id?.includes(claim));
  return pending.flatMap(({ type, resource: { urn, inputs } }) => {
    const { claim } = hiddenIn(inputs);
    return type === "creating" && claim && !isStored(claim) ? [{ urn, claim, inputs }] : [];
  });
}

export async function vmIds(stack: string): Promise<string[]> {
  const { resources } = await deploymentOf(stack);
  return resources.map(({ outputs }) => outputs?.vmId).filter((vmId) => typeof vmId === "string");
}
