import type { Seed, SeedNic } from "../cloud-init/seed";
import { digest, slowDigest } from "../record/digest";
import type { VmMemory } from "../record/memory";
import { isNew, type OwnerRecord } from "../record/record";
import { isWithinAny } from "../schema/paths";
import type { VmSpec } from "../schema/vm";
import type { Desired, DesiredNic, SeedSpec } from "./desired";
import { hasHeadroom } from "./headroom";

export type SeedMemo = NonNullable<VmMemory["seedMemo"]>;

/** The salt of a record that is only planned with and never stored, and so needs no slow digest. */
export const DRAFT_SALT = "draft";

/** By quick digest. A diff and the update after it plan several times, and should pay for the slow one once. */
const slowDigests = new Map<string, string>();

export function digestSeed(cloudInit: SeedSpec, nics: DesiredNic[], salt: string, known?: SeedMemo): SeedMemo {
  const { onChange: _onChange, via, ...rest } = cloudInit;
  // Spelling out the default is no change.
  const content = via === "platform" ? { ...rest, via } : rest;
  const addresses = addressed(nics).map(({ slot, mac, ipv4, ipv6 }) => ({ slot, mac, ipv4, ipv6 }));
  const text = JSON.stringify([content, addresses]);
  const quick = digest(salt + text);
  if (salt === DRAFT_SALT) return { quick, slow: quick };
  if (known?.quick === quick) return known;
  const slow = slowDigests.get(quick) ?? slowDigest(text, salt);
  slowDigests.set(quick, slow);
  return { quick, slow };
}

export function addressed(nics: DesiredNic[]): DesiredNic[] {
  return nics.filter((nic) => nic.ipv4 ?? nic.ipv6);
}

export function seedFor(
  desired: Desired,
  record: OwnerRecord,
  name: string,
  macIn: (slot: number) => string | undefined,
): Seed {
  const { onChange: _onChange, ...cloudInit } = desired.seed?.cloudInit ?? {};
  const declared = addressed(desired.nics);
  // Any network config turns off the guest's fallback, DHCP on its first NIC, so that has to be spelt out.
  const fallback = (declared.length > 0 || cloudInit.dns) && !declared.some(({ slot }) => slot === 0);
  const configured: DesiredNic[] = fallback ? [{ slot: 0, ipv4: "dhcp", settings: {} }, ...declared] : declared;
  return {
    ...cloudInit,
    instanceId: `steadyvm-${record.salt}-${record.generation}`,
    rerun: !isNew(record),
    hasHeadroom: hasHeadroom(desired),
    hostname: cloudInit.hostname ?? (name.replace(/[^a-z0-9.]+/gi, "-").replace(/^[.-]+|[.-]+$/g, "") || "vm"),
    nics: configured.flatMap(({ slot, ipv4, ipv6 }): SeedNic[] => {
      const mac = macIn(slot);
      return mac ? [{ slot, mac, ipv4, ipv6 }] : [];
    }),
  };
}

export const SEED_ARGUMENTS = ["cloudInit", "ignition"];

/** What a VM's guest is told at its first boot, by either argument. */
export function seedSpecOf({ cloudInit, ignition }: VmSpec): SeedSpec | undefined {
  return ignition ? { ignition: ignition.json, onChange: ignition.onChange } : cloudInit;
}

export function seedArgument({ seed }: Desired): string {
  return seed?.cloudInit.ignition ? "ignition" : "cloudInit";
}

/** Whether the argument goes into the seed's digest. */
export function affectsSeed(path: string): boolean {
  return isWithinAny(path, SEED_ARGUMENTS) || /^nics($|\[\d+\]($|\.(ipv|mac|slot)))/.test(path);
}
