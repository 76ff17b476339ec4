// What QEMU's guest agent says about the guest's CPUs and memory, on any platform that passes its answers on.
import { z } from "zod";
import { SteadyError } from "../errors";
import type { Online } from "./contract";

/** Perl may send a boolean as a number. */
const online = z.union([z.boolean(), z.number()]).transform(Boolean);

const VCPUS = z.array(z.object({ "logical-id": z.number(), online }));
const MEMORY_BLOCKS = z.array(z.object({ "phys-index": z.number(), online }));
const MEMORY_BLOCK_INFO = z.object({ size: z.number() });

/** Sends a command, which is named without its "guest-", and gives what it returns. */
export type AskAgent = (command: string) => Promise<unknown>;

/** An agent may be silent or forbidden to us, and that of Windows has no commands for memory. */
async function answer<T>(ask: AskAgent, command: string, reply: z.ZodType<T>): Promise<T | undefined> {
  try {
    return reply.safeParse(await ask(command)).data;
  } catch (error) {
    if (error instanceof SteadyError) return undefined;
    throw error;
  }
}

export function vcpusOf(ask: AskAgent): Promise<z.output<typeof VCPUS> | undefined> {
  return answer(ask, "get-vcpus", VCPUS);
}

export function memoryBlocksOf(ask: AskAgent): Promise<z.output<typeof MEMORY_BLOCKS> | undefined> {
  return answer(ask, "get-memory-blocks", MEMORY_BLOCKS);
}

export async function onlineIn(ask: AskAgent): Promise<Online> {
  const count = (parts: { online: boolean }[]): number => parts.filter((each) => each.online).length;
  const vcpus = await vcpusOf(ask);
  if (!vcpus) return {};
  const blocks = await memoryBlocksOf(ask);
  // A kernel that can't take memory lists no blocks.
  const info = blocks?.length ? await answer(ask, "get-memory-block-info", MEMORY_BLOCK_INFO) : undefined;
  return { cores: count(vcpus), memory: blocks && info && count(blocks) * info.size };
}
