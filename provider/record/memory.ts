// What each resource keeps in state beside its inputs, in state format 1. `cluster` is its hypervisor's identity.
import { z } from "zod";
import type { StoredImage } from "../drivers/contract";
import type { ObservedVm, Settings } from "../drivers/model";
import type { Platform } from "../drivers/platform";
import type { ObservedToken } from "../drivers/token-contract";
import type { Addressing } from "../schema/network";
import { storedRef, storedSettings, storedVm } from "./vm-format";

/** zod compiles a schema at its first use, which costs far more than a parse. */
function oncePerPlatform<Memory>(
  build: (platform: Platform) => z.ZodType<Memory>,
): (platform: Platform) => z.ZodType<Memory> {
  const built = new WeakMap<Platform, z.ZodType<Memory>>();
  return (platform) => {
    const schema = built.get(platform) ?? build(platform);
    built.set(platform, schema);
    return schema;
  };
}

export interface VmMemory {
  cluster: string;
  /** As last seen, record included: what an offline preview plans against, and what restores a wiped record. */
  vm: ObservedVm;
  /** Pairs the seed's slow digest with a quick one, which spares each preview the slow one. */
  seedMemo?: { quick: string; slow: string };
  /** The addresses that the guest was last given. */
  addresses?: { slot: number; ipv4?: Addressing; ipv6?: Addressing }[];
  /** As last seen, on a VM that declares `snapshot`. */
  snapshots?: KnownSnapshot[];
}

export interface KnownSnapshot {
  name: string;
  volumes: string[];
  /** Only one of ours has these: its number, and its disks' volumes by key. */
  own?: { number: number; disks: Record<string, string> };
}

export const vmMemory = oncePerPlatform<VmMemory>(({ vmFacts }) => {
  const seedMemo = z.object({ quick: z.string(), slow: z.string() }).optional();
  const given = z
    .union([z.literal("dhcp"), z.object({ address: z.string(), gateway: z.string().optional() })])
    .optional();
  const addresses = z.array(z.object({ slot: z.number(), ipv4: given, ipv6: given })).optional();
  const own = z.object({ number: z.number(), disks: z.record(z.string(), z.string()) }).optional();
  const snapshots = z.array(z.object({ name: z.string(), volumes: z.array(z.string()), own })).optional();
  return z.object({ cluster: z.string(), vm: storedVm(vmFacts), seedMemo, addresses, snapshots });
});

export interface ImageMemory {
  cluster: string;
  /** The key of what it holds. */
  content: string;
  image: StoredImage;
  /** Its template as last seen, for offline previews. */
  vm?: ObservedVm;
}

export const imageMemory = oncePerPlatform<ImageMemory>(({ vmFacts }) => {
  const image = z.object({
    id: z.string(),
    name: z.string(),
    storage: z.string().optional(),
    size: z.number(),
    record: z.string().optional(),
    vm: storedRef.optional(),
  });
  return z.object({ cluster: z.string(), content: z.string(), image, vm: storedVm(vmFacts).optional() });
});

export interface PowerMemory {
  cluster: string;
  vm: ObservedVm;
  /** The `restartOn` that the guest was last started for. */
  restartedOn?: unknown;
}

export const powerMemory = oncePerPlatform<PowerMemory>(({ vmFacts }) => {
  return z.object({ cluster: z.string(), vm: storedVm(vmFacts), restartedOn: z.unknown().optional() });
});

export interface TokenMemory {
  cluster: string;
  token: ObservedToken;
}

export function tokenMemory(): z.ZodType<TokenMemory> {
  const permission = z.object({ path: z.string().optional(), role: z.string(), propagate: z.boolean().optional() });
  const token = z.object({
    id: z.string(),
    place: z.object({ user: z.string().optional(), name: z.string() }),
    mark: z.string().optional(),
    comment: z.string().optional(),
    expires: z.number().optional(),
    privilegeSeparation: z.boolean().optional(),
    permissions: z.array(permission).optional(),
  });
  return z.object({ cluster: z.string(), token });
}

export interface HostResourceMemory {
  cluster: string;
  /** As last seen, for offline previews. */
  settings: Settings;
}

export function hostResourceMemory(): z.ZodType<HostResourceMemory> {
  return z.object({ cluster: z.string(), settings: storedSettings });
}
