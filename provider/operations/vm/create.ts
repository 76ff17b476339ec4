import { holdersOf, leftBy, makeExist } from "../../apply/create";
import { stop } from "../../apply/stop";
import { Tracker } from "../../apply/tracker";
import type { Driver, Search } from "../../drivers/contract";
import { type Change, nameOf, type ObservedVm } from "../../drivers/model";
import { SteadyError } from "../../errors";
import { explain } from "../../log";
import type { Desired } from "../../plan/desired";
import type { Forecast } from "../../plan/forecast/forecast";
import { describeNewVm } from "../../plan/forecast/edits";
import { firstRecord, isResumable, nameTaken, newVm, withInitialSettings } from "../../plan/new-vm";
import { adoptedRecord } from "../../plan/resources/ownership";
import { desiredVm, sourceKey, stamped, unseenAdoption } from "../../plan/resources/vm";
import { DRAFT_SALT } from "../../plan/seed";
import { sourceName } from "../../plan/sources";
import { randomId } from "../../record/digest";
import type { VmMemory } from "../../record/memory";
import { mayHaveRun, newRecord, type OwnerRecord } from "../../record/record";
import { recordOn } from "../../record/record-format";
import { IDENTIFIED_BY } from "../../schema/attachments";
import { UNKNOWN } from "../../schema/parse";
import { isWithin, overlaps } from "../../schema/paths";
import { refuseIfAny } from "../../schema/problem";
import type { VmSpec } from "../../schema/vm";
import { announce, contextOf, findOne, validateStop } from "../common";
import { newClaim, remainsOf } from "../killed-creates";
import type { Call, Result } from "../kind";
import { assess, type HeldVm, validateChanges, withLossesOn } from "./assess";
import { withNodeChosen } from "./placement";
import { type Resolver, resolverFor, unresolved, withForeseenSource, withSources } from "./sources";
import { recordFailure, updateVm } from "./update";

/** What a draft of the VM can't do without, beside its platform's options. */
const DRAFT_NEEDS = ["name", "source", "node", "storage", "clone"];

export async function validateNewVm(call: Call<VmSpec>): Promise<Forecast | undefined> {
  const { driver } = await call.hypervisor();
  const { spec, unknown, owner } = call;
  announce(call);
  if (unknown.includes("adopt"))
    return unseenAdoption({
      ...spec,
      adopt: true,
      ...(overlaps("cloudInit.onChange", unknown) && { cloudInit: UNKNOWN }),
      ...(overlaps("ignition.onChange", unknown) && { ignition: UNKNOWN }),
      ...(unknown.includes("deleteDisks") && { deleteDisks: UNKNOWN }),
    });
  if (spec.adopt) return forecastFor(call, driver, await adoptee(call, driver, spec.adopt));

  if (!unknown.includes("name")) {
    const { left, holders } = await lookForEarlier(call, driver, { trustListing: true });
    // It may have been in service since.
    if (left?.record.vm && mayHaveRun(left.record, left.vm)) return forecastFor(call, driver, left);
    // Before a replacement, the name is still held by the VM that is about to go.
    if (left || holders.some((vm) => recordOn(vm)?.owner === owner)) return undefined;
    refuseTakenName(holders, owner);
  }
  const record = { ...newRecord(owner), salt: DRAFT_SALT };
  if (![...DRAFT_NEEDS, call.platform.name].some((path) => overlaps(path, unknown)))
    await validateDraft(call, driver, record, await wanted(call, driver, record, true));
  else if (!overlaps("name", unknown) && !overlaps("node", unknown)) await validateBlank(call, driver, record);
  return undefined;
}

export function describeVm(declared: Call<VmSpec>): string {
  if (declared.spec.adopt ?? declared.unknown.includes("adopt")) return "";
  const [call] = withForeseenSource(declared, async (key) => unresolved(key));
  return describeNewVm(call, call.spec.source && sourceName(sourceKey(call.spec.source)));
}

async function forecastFor(call: Call<VmSpec>, driver: Driver, subject: HeldVm): Promise<Forecast> {
  const { vms } = driver;
  const assessment = await assess(call, subject, vms, resolverFor(driver, true), vms);
  await Promise.all([
    validateChanges(call, driver, subject, assessment),
    validateStop(vms, subject.vm, assessment.plan),
  ]);
  return withLossesOn(vms, assessment);
}

/** The VM that an earlier `create` of this resource has left, and the other VMs that hold its name. */
async function lookForEarlier(
  call: Call<VmSpec>,
  { vms }: Driver,
  search: Search,
): Promise<{ left?: HeldVm; holders: ObservedVm[] }> {
  const { spec, owner } = call;
  const { names, isUnstored } = await remainsOf(call);
  const [holders = [], ...former] = await Promise.all(names.map((name) => holdersOf(name, vms, search)));
  const source = spec.source && sourceKey(spec.source);
  const isOurs = (vm: ObservedVm): boolean => {
    const record = recordOn(vm);
    // A half-made VM can't change its source.
    const canGoOn = record?.vm !== undefined || record?.source?.key === source;
    return (isUnstored(record?.claim) && canGoOn) || isResumable(vm, owner, source);
  };
  const vm = [...holders, ...former.flat()].find(isOurs);
  return { left: vm && { vm, record: recordOn(vm)! }, holders };
}

function refuseTakenName([holder]: ObservedVm[], owner: string): void {
  if (holder) refuseIfAny([{ path: "name", message: nameTaken(holder, owner) }]);
}

async function wanted(
  call: Call<VmSpec>,
  driver: Driver,
  record: OwnerRecord,
  previewing: boolean,
  left?: ObservedVm,
): Promise<Desired> {
  const desired = await withSources(
    desiredVm(call, record, []).desired,
    record,
    undefined,
    resolverFor(driver, previewing),
  );
  return withInitialSettings(await withNodeChosen(call, desired, left), call.name, driver.vms);
}

async function validateDraft(
  call: Call<VmSpec>,
  driver: Driver,
  record: OwnerRecord,
  desired: Desired,
): Promise<ObservedVm> {
  if (desired.source && desired.source.resolved?.id === desired.source.key) return validateBlank(call, driver, record);
  const first = firstRecord(record, desired, driver.vms);
  const vm = await driver.vms.draft(newVm(desired, first, driver.vms));
  const unset = (["cores", "memory"] as const).filter(
    (key) => !(desired.settings[key] ?? vm.stored.settings[key]) && !call.unknown.includes(key),
  );
  refuseIfAny(unset.map((path) => ({ path, message: "is required, since there is no source to inherit it from" })));
  const sources = [desired.source, ...Object.values(desired.disks).map(({ source }) => source)];
  const known: Resolver = async (key) => sources.find((each) => each?.key === key && each.resolved) ?? unresolved(key);
  await validateChanges(call, driver, { vm }, await assess(call, { vm, record: first }, driver.vms, known));
  return vm;
}

/** With the source unknown, the networks, storages and cores can still be checked, on a VM that has only them. */
async function validateBlank(call: Call<VmSpec>, driver: Driver, record: OwnerRecord): Promise<ObservedVm> {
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
  const vm = await validateDraft(blank, driver, record, await wanted(blank, driver, record, true));

  // The platform's own settings and the host's devices are looked up too, though no plan can be made with them.
  const declared = desiredVm(call, record, []).desired;
  const own = Object.entries(declared.settings).filter(([key]) => isWithin(key, call.platform.name));
  const devices = declared.attachments.flatMap(({ kind, key, settings }) => {
    const place = driver.vms.placeAttachment({ kind, settings }, vm, { places: [], disks: [] });
    return place && IDENTIFIED_BY[kind].some((field) => settings[field])
      ? [{ kind, key, to: { kind, place, settings } }]
      : [];
  });
  const changes: Change[] = [...own.map(([key, to]): Change => ({ kind: "setting", key, to })), ...devices];
  if (changes.length > 0) refuseIfAny(await driver.vms.validate(vm, changes));
  return vm;
}

async function adoptee(call: Call<VmSpec>, { vms }: Driver, nameOrId: string): Promise<HeldVm> {
  const vm = await findOne(vms, "adopt", nameOrId);
  const earlier = recordOn(vm);
  if (earlier && earlier.owner !== call.owner) {
    call.reporter.warn("takes this VM over from another resource or stack, which will no longer change or delete it.");
  }
  return { vm, record: adoptedRecord(call, vm, randomId()) };
}

export function createVm(call: Call<VmSpec>): Promise<Result<VmMemory>> {
  const { session, spec, hidden } = call;
  const group = spec.restartGroup && session.group(spec.restartGroup.name, hidden.urn);
  return group ? group.remake(hidden.urn, () => adoptOrMake(call)) : adoptOrMake(call);
}

async function adoptOrMake(call: Call<VmSpec>): Promise<Result<VmMemory>> {
  const { spec, owner, reporter } = call;
  const { driver } = await call.hypervisor();
  if (spec.adopt) return updateVm(call, await adoptee(call, driver, spec.adopt));

  const { left, holders } = await lookForEarlier(call, driver, { afterCreations: reporter });
  if (!left) {
    refuseTakenName(holders, owner);
    return finishCreation(call, stamped(call, newRecord(owner, newClaim(call))));
  }
  // A new claim makes the killed run let go, if its provider lives on. One that has written its last needs none.
  const claim = left.record.creation === "unfinished" ? newClaim(call) : left.record.claim;
  return finishCreation(call, { ...left.record, owner, claim }, left.vm);
}

/** Makes sure that the VM exists, and then runs the same steps as an update. */
export async function finishCreation(
  call: Call<VmSpec>,
  record: OwnerRecord,
  left?: ObservedVm,
): Promise<Result<VmMemory>> {
  if (left && record.vm) return updateVm(call, { vm: left, record });
  const { driver } = await call.hypervisor();
  const context = contextOf(call, driver.vms);
  const desired = await wanted(call, driver, record, false, left);
  if (!left) await validateDraft(call, driver, record, desired);
  else if (left.power !== "stopped") {
    // Someone has started it half made, and the rest can be done only while it is off.
    const job = { ...context, vm: left, record, desired };
    await stop(job, new Tracker({ ...job, borrowed: true }));
  }

  const first = firstRecord(record, desired, driver.vms);
  const request = newVm(desired, first, driver.vms);
  const vm = await makeExist(context, request, first, left).catch(async (error: unknown) => {
    const half = await leftBy(context, left ? nameOf(left) : request.name, first).catch(() => null);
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
  return updateVm(call, { vm, record: { ...first, vm: vm.uuid } });
}
