import type { Driver } from "../../drivers/contract";
import type { ObservedVm } from "../../drivers/model";
import { SteadyError } from "../../errors";
import { explain } from "../../log";
import {
  firstRecord,
  holdersOf,
  leftBy,
  makeExist,
  newVm,
  resumable,
  withInitialSettings,
} from "../../reconcile/create";
import type { Desired } from "../../reconcile/desired";
import { forecast } from "../../reconcile/forecast";
import { newRecord, type OwnerRecord, randomId, recordOn } from "../../reconcile/record";
import { DRAFT_SALT } from "../../reconcile/seed";
import { stop } from "../../reconcile/stop";
import { Tracker } from "../../reconcile/tracker";
import { overlaps } from "../../schema/paths";
import { refuseIfAny } from "../../schema/problem";
import type { VmSpec } from "../../schema/vm";
import { announce, findOne, surroundings, viewpoint } from "../common";
import type { Call, Result } from "../kind";
import { assess, stamped, type Subject, vetChanges, type VmMemory } from "./assess";
import { desire, type Resolver, resolverFor, sourceKey, unresolved, withSources } from "./desire";
import { recordFailure, settle } from "./settle";

/** What a draft of the VM can't do without, beside its platform's options. */
const DRAFT_NEEDS = ["name", "source", "node", "storage", "clone"];

export async function vetNewVm(call: Call<VmSpec>): Promise<string | undefined> {
  const { driver } = await call.hypervisor();
  const { spec, unknown, owner } = call;
  announce(call);
  if (unknown.includes("adopt")) return "will restart: adopt (not known yet) may need the VM off.";
  if (spec.adopt) {
    const subject = await adoptee(call, driver, spec.adopt);
    const { plan, desired } = await assess(call, subject, driver.vms, resolverFor(driver, true));
    await vetChanges(driver, subject.vm, plan);
    return forecast(plan, desired, subject.vm, viewpoint(call));
  }

  if (!unknown.includes("name")) {
    // Before a replacement, the name is still held by the VM that is about to go.
    const holders = await holdersOf(spec.name ?? call.name, driver.vms, { trustListing: true });
    if (holders.some((vm) => recordOn(vm)?.owner === owner)) return undefined;
    resumable(holders, owner, undefined);
  }
  const record = { ...newRecord(owner), salt: DRAFT_SALT };
  if (![...DRAFT_NEEDS, call.platform.name].some((path) => overlaps(path, unknown)))
    await vetDraft(call, driver, record, await wanted(call, driver, record, true));
  else if (!overlaps("name", unknown) && !overlaps("node", unknown)) await vetBlank(call, driver, record);
  return undefined;
}

async function wanted(call: Call<VmSpec>, driver: Driver, record: OwnerRecord, previewing: boolean): Promise<Desired> {
  const desired = await withSources(
    desire(call, record, []).desired,
    record,
    undefined,
    resolverFor(driver, previewing),
  );
  return withInitialSettings(desired, call.name, driver.vms);
}

async function vetDraft(call: Call<VmSpec>, driver: Driver, record: OwnerRecord, desired: Desired): Promise<void> {
  if (desired.source && desired.source.resolved?.id === desired.source.key) return vetBlank(call, driver, record);
  const first = firstRecord(record, desired, driver.vms);
  const vm = await driver.vms.draft(newVm(desired, first, driver.vms));
  const unset = (["cores", "memory"] as const).filter(
    (key) => !(desired.settings[key] ?? vm.stored.settings[key]) && !call.unknown.includes(key),
  );
  refuseIfAny(unset.map((path) => ({ path, message: "is required, since there is no source to inherit it from" })));
  const sources = [desired.source, ...Object.values(desired.disks).map(({ source }) => source)];
  const known: Resolver = async (key) => sources.find((each) => each?.key === key)?.resolved ?? unresolved(key);
  const { plan } = await assess(call, { vm, record: first }, driver.vms, known);
  await vetChanges(driver, vm, plan);
}

/** With the source unknown, the networks, storages and cores can still be checked, on a VM that has only them. */
async function vetBlank(call: Call<VmSpec>, driver: Driver, record: OwnerRecord): Promise<void> {
  const { hypervisor, name, node, storage, cores, memory, nics, disks = {} } = call.spec;
  const sized = Object.entries(disks).flatMap(([key, { size, storage: own }]) =>
    size && (own ?? storage) ? [[key, { size, storage: own }] as const] : [],
  );
  const attached = nics?.every(({ network }) => network) ? nics.map(({ network }) => ({ network })) : undefined;
  const spec: VmSpec = {
    hypervisor,
    name,
    node,
    storage,
    cores,
    memory,
    nics: attached,
    disks: Object.fromEntries(sized),
  };
  const blank = { ...call, spec, unknown: ["cores", "memory"].filter((key) => !(key in call.spec)) };
  await vetDraft(blank, driver, record, await wanted(blank, driver, record, true));
}

/** A VM that another resource holds is taken over with all that its record knows, and that resource lets go of it. */
async function adoptee(call: Call<VmSpec>, { vms }: Driver, nameOrId: string): Promise<Subject> {
  const vm = await findOne(vms, "adopt", nameOrId);
  const earlier = recordOn(vm);
  if (earlier && earlier.owner !== call.owner) {
    call.reporter.warn("takes this VM over from another resource or stack, which will no longer change or delete it.");
  }
  const known = { ...(earlier ?? newRecord(call.owner)), claim: randomId(), vm: vm.uuid };
  const declared = ([key]: [string, unknown]): boolean => key === "boot" || key in (call.spec.disks ?? {});
  const disks = Object.fromEntries(Object.entries(known.disks).filter(declared));
  // What an earlier owner added now counts as having come with the VM, so that leaving it out doesn't remove it.
  const kept = earlier?.owner === call.owner ? {} : { disks, nics: {}, tags: [], inherited: undefined };
  const managesPower = vm.power === "running" || earlier?.flight?.power === "running";
  return { vm, record: { ...known, ...kept, managesPower, creation: "unfinished", adopted: true } };
}

export async function createVm(call: Call<VmSpec>): Promise<Result<VmMemory>> {
  const { spec, owner, reporter } = call;
  const { driver } = await call.hypervisor();
  if (spec.adopt) return settle(call, await adoptee(call, driver, spec.adopt));

  const holders = await holdersOf(spec.name ?? call.name, driver.vms, { settle: reporter });
  const left = resumable(holders, owner, spec.source && sourceKey(spec.source));
  const earlier = left && recordOn(left);
  return finishCreation(call, earlier ? { ...earlier, claim: randomId() } : stamped(call, newRecord(owner)), left);
}

/** Makes sure that the VM exists, and then runs the same loop as an update. */
export async function finishCreation(
  call: Call<VmSpec>,
  record: OwnerRecord,
  left?: ObservedVm,
): Promise<Result<VmMemory>> {
  if (left && record.vm) return settle(call, { vm: left, record });
  const { driver } = await call.hypervisor();
  const around = surroundings(call, driver.vms);
  const desired = await wanted(call, driver, record, false);
  if (!left) await vetDraft(call, driver, record, desired);
  else if (left.power !== "stopped") {
    // Someone has started it half made, and the rest can be done only while it is off.
    const job = { ...around, vm: left, record, desired, lifecycle: call.spec };
    await stop(job, left, () => new Tracker({ ...job, borrowed: true }).look());
  }

  const first = firstRecord(record, desired, driver.vms);
  const request = newVm(desired, first, driver.vms);
  const vm = await makeExist(around, request, first, left).catch(async (error: unknown) => {
    const half = await leftBy(around, request.name, first).catch(() => null);
    if (half)
      throw await recordFailure(
        call,
        `${explain(error)} The VM is half made, and ${half.power}. Fix the cause, and run \`pulumi up\` to finish it.`,
        { vm: half, record: first },
      );
    throw new SteadyError(
      "refused",
      `${explain(error)} ${half === null ? "The next `pulumi up` finishes whatever was made." : "No VM was made."}`,
    );
  });
  return settle(call, { vm, record: { ...first, vm: vm.uuid } });
}
