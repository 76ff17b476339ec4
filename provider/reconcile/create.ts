import type { NewVm, Search, VmDriver } from "../drivers/contract";
import { nameOf, type ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { retry, type RetryPolicy } from "../retry";
import { SECOND } from "../time";
import { madeUpMac } from "./changes/nics";
import type { Desired } from "./desired";
import type { Surroundings } from "./job";
import { encodeRecord, type OwnerRecord, recordOn } from "./record";
import { seedFor } from "./seed";

const RETRIES: RetryPolicy = { tries: 6, firstPause: SECOND / 2 };

/** What a VM that is still being made gets where the program says nothing. */
export function withInitialSettings(desired: Desired, name: string, vms: Pick<VmDriver, "initialSettings">): Desired {
  const autostart = desired.power === "running" ? { autostart: true } : {};
  return { ...desired, settings: { ...vms.initialSettings, name, ...autostart, ...desired.settings } };
}

export function newVm(desired: Desired, record: OwnerRecord, vms: VmDriver): NewVm {
  const name = String(desired.settings.name);
  const macIn = (slot: number): string =>
    desired.nics.find((nic) => nic.slot === slot)?.mac ?? madeUpMac(vms.macPrefix, record, slot);
  const seed = vms.seedsAtCreation && desired.seed ? seedFor(desired, record, name, macIn) : undefined;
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
export function firstRecord(record: OwnerRecord, desired: Desired, vms: VmDriver): OwnerRecord {
  const { key, resolved } = desired.source ?? {};
  const source = key && resolved ? { key, id: resolved.id } : undefined;
  return { ...record, source, seed: vms.seedsAtCreation ? (record.seed ?? desired.seed?.digest) : record.seed };
}

export async function holdersOf(name: string, vms: VmDriver, search?: Search): Promise<ObservedVm[]> {
  return (await vms.find(name, search)).filter((vm) => nameOf(vm) === name);
}

/** Of the VMs that hold a name, the one that an earlier `create` left for this one to finish. Any other is refused. */
export function resumable(holders: ObservedVm[], owner: string, sourceKey: string | undefined): ObservedVm | undefined {
  const mine = holders.find((vm) => {
    const record = recordOn(vm);
    return (
      record?.owner === owner && record.creation === "unfinished" && !record.adopted && record.source?.key === sourceKey
    );
  });
  if (!mine && holders[0]) throw new SteadyError("refused", `name: ${nameTaken(holders[0])}.`);
  return mine;
}

export function nameTaken(holder: ObservedVm): string {
  const name = JSON.stringify(nameOf(holder));
  return `another VM is called ${name} (id ${holder.vmId}). Choose another name, or take that VM over with adopt: ${name}`;
}

/** Makes the VM exist. After a failure it looks for what the attempt left, and goes on from there. */
export async function makeExist(
  around: Surroundings,
  request: NewVm,
  record: OwnerRecord,
  left?: ObservedVm,
): Promise<ObservedVm> {
  const { vms, reporter, clock } = around;
  return retry(clock, RETRIES, async (again) => {
    const unfinished = again ? await leftBy(around, request.name, record) : left;
    reporter.progress("creating");
    const vm = await vms.observe(await vms.create(request, unfinished, reporter));
    if (!vm) throw new SteadyError("refused", "Someone deleted it as soon as it was made.");
    return vm;
  });
}

/** The VM that was made with this record, if any was. */
export async function leftBy(
  { vms, reporter }: Surroundings,
  name: string,
  record: OwnerRecord,
): Promise<ObservedVm | undefined> {
  return (await holdersOf(name, vms, { settle: reporter })).find((vm) => recordOn(vm)?.salt === record.salt);
}
