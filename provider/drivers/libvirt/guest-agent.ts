import { z } from "zod";
import type { Online } from "../contract";
import { type AskAgent, memoryBlocksOf, onlineIn, vcpusOf } from "../guest-agent";
import type { Host } from "./host";
import type { Domain } from "./observe";

const ANSWER = z.object({ return: z.unknown() });

async function send({ domains }: Host, { uuid }: Domain, command: string, args?: object): Promise<unknown> {
  const answer = await domains.askAgent(uuid, JSON.stringify({ execute: `guest-${command}`, arguments: args }));
  return ANSWER.safeParse(JSON.parse(answer ?? "{}")).data?.return;
}

export async function online(host: Host, vm: Domain): Promise<Online> {
  return vm.plugs.agent ? onlineIn((command) => send(host, vm, command)) : {};
}

export async function bringOnline(host: Host, vm: Domain): Promise<void> {
  const ask: AskAgent = (command) => send(host, vm, command);
  const turnedOn = <Part extends { online: boolean }>(parts: Part[] = []): Part[] =>
    parts.filter((each) => !each.online).map((each) => ({ ...each, online: true }));
  const [vcpus, blocks] = [turnedOn(await vcpusOf(ask)), turnedOn(await memoryBlocksOf(ask))];
  if (vcpus.length > 0) await send(host, vm, "set-vcpus", { vcpus });
  if (blocks.length > 0) await send(host, vm, "set-memory-blocks", { "mem-blks": blocks });
}
