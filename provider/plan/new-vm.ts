import type { NewVm, VmRules } from "../drivers/contract";
import { nameOf, type ObservedVm } from "../drivers/model";
import type { OwnerRecord } from "../record/record";
import { encodeRecord, recordOn } from "../record/record-format";
import type { Desired } from "./desired";
import { madeUpMac } from "./differences/nics";
import { seedFor } from "./seed";
import { declaredSource } from "./sources";

/** What a VM that is still being made gets where the program says nothing. */
export function withInitialSettings(desired: Desired, name: string, rules: VmRules): Desired {
  const autostart = desired.power === "running" ? { autostart: true } : {};
  return {
    ...desired,
    settings: { ...rules.initialSettings, name, ...autostart, ...desired.settings },
    nics: desired.nics.map((nic) => ({ ...nic, mac: nic.mac ?? rules.macFor?.(nic.settings) })),
    bootOrder: desired.bootOrder ?? installersOrder(desired),
  };
}

/** A blank disk doesn't boot, so the CD does, until something has been installed from it. */
function installersOrder({ source, disks, attachments, untouched }: Desired): string[] | undefined {
  const drives = attachments.flatMap(({ kind, key }) => (kind === "cdrom" ? key : []));
  if (source || drives.length === 0 || untouched.includes("source")) return undefined;
  return [...Object.keys(disks).slice(0, 1), ...drives];
}

export function newVm(desired: Desired, record: OwnerRecord, rules: VmRules): NewVm {
  const name = String(desired.settings.name);
  const macIn = (slot: number): string =>
    desired.nics.find((nic) => nic.slot === slot)?.mac ?? madeUpMac(rules.macPrefix, record, slot);
  const seed = rules.seedsAtCreation && desired.seed ? seedFor(desired, record, name, macIn) : undefined;
  const slots = new Set([...desired.nics, ...(seed?.nics ?? [])].map(({ slot }) => slot));
  const { size, bus, slot, settings } = desired.disks.boot ?? {};
  return {
    name,
    record: encodeRecord(record),
    source: desired.source?.resolved,
    clone: desired.clone,
    storage: (settings?.storage as string | undefined) ?? desired.storage,
    settings: desired.settings,
    bootDisk: settings && { size, bus, slot, settings },
    nics: [...slots].map((each) => {
      return { slot: each, mac: macIn(each), settings: desired.nics.find((nic) => nic.slot === each)?.settings ?? {} };
    }),
    seed,
  };
}

/** The record that a VM is made with. */
export function firstRecord(record: OwnerRecord, desired: Desired, rules: VmRules): OwnerRecord {
  const source = declaredSource(desired);
  return { ...record, source, seed: rules.seedsAtCreation ? (record.seed ?? desired.seed?.digest) : record.seed };
}

/** Whether an earlier `create` left this VM for this one to finish. */
export function isResumable(vm: ObservedVm, owner: string, sourceKey: string | undefined): boolean {
  const record = recordOn(vm);
  return (
    record?.owner === owner && record.creation === "unfinished" && !record.adopted && record.source?.key === sourceKey
  );
}

/** With `owner`, it allows for a VM that this stack made and has lost track of. */
export function nameTaken(holder: ObservedVm, owner?: string): string {
  const name = JSON.stringify(nameOf(holder));
  const taken = `another VM is called ${name} (id ${holder.vmId})`;
  if (owner === undefined || recordOn(holder)?.owner !== owner)
    return `${taken}. Choose another name, or take that VM over with adopt: ${name}`;
  const line = `adopt: ${JSON.stringify(holder.vmId)}, onDelete: "destroy",`;
  const origin = "A stack of the same name made it, and this stack's state doesn't show that it was this one";
  return `${taken}. ${origin}. If it was, adopt it: add \`${line}\` to the arguments. If not, choose another name`;
}
