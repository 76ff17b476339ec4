import { isDeepStrictEqual } from "node:util";
import type { ObservedVm } from "../../drivers/model";
import type { VmMemory } from "../../record/memory";
import type { OwnerRecord } from "../../record/record";
import type { Properties } from "../../record/state";
import { isPlainObject, isWithinAny, overlaps } from "../../schema/paths";
import { hardwareIn, type VmSpec } from "../../schema/vm";
import { type Desired, desiredHardware } from "../desired";
import { describeChange } from "../forecast/describe";
import { because, type Forecast, type Hazard, notKnownYet, withHazard } from "../forecast/forecast";
import { addressed, affectsSeed, digestSeed, SEED_ARGUMENTS, seedArgument, type SeedMemo, seedSpecOf } from "../seed";
import type { Plan } from "../steps";
import { type Declaration, type Diff, groupIdOf, replacement, restartPolicyFor, viewpoint } from "./declaration";

interface DesiredVm {
  desired: Desired;
  seedMemo?: SeedMemo;
}

/** The arguments in the planner's terms. `ignored` are Pulumi's `ignoreChanges`, once there is a VM to leave alone. */
export function desiredVm(
  declaration: Declaration<VmSpec>,
  record: OwnerRecord,
  ignored: string[],
  known?: SeedMemo,
): DesiredVm {
  const { spec, unknown, hidden } = declaration;
  const { source, clone, storage, deleteDisks = [], restart } = spec;
  const cloudInit = seedSpecOf(spec);
  const base = desiredHardware(hardwareIn(spec), [...ignored, ...unknown]);

  const seedUnknown = unknown.some(affectsSeed);
  // Ignoring a MAC must not look like a change to the seed, so the digest is taken from what was declared.
  const { nics } = desiredHardware({ nics: spec.nics }, []);
  const seeded = !seedUnknown && (cloudInit ?? addressed(nics).length > 0);
  const seedMemo = seeded ? digestSeed(cloudInit ?? {}, nics, record.salt, known) : undefined;

  const unmanaged = isWithinAny("power", [...ignored, ...unknown]);
  const desired: Desired = {
    ...base,
    lifecycle: { ...spec, guest: { user: cloudInit?.user, ...spec.guest } },
    deleteDisks,
    clone,
    storage,
    source: source && { key: sourceKey(source) },
    onSourceChange: isWithinAny("source", ignored) ? "ignore" : spec.onSourceChange,
    onSeedChange: cloudInit?.onChange,
    secrets: hidden.secrets,
    protect: hidden.protect,
    seed: seedMemo && { cloudInit: cloudInit ?? {}, digest: seedMemo.slow },
    power: unmanaged && !spec.template ? "unmanaged" : powerOf(spec, record),
    restart: restartPolicyFor(declaration, restart),
  };
  if (overlaps("restart", unknown)) desired.restart = "allow";
  return { desired, seedMemo };
}

/** An adopted VM whose power nobody has declared is kept running only if it was found running. */
export function powerOf({ template, power }: VmSpec, record: OwnerRecord): Desired["power"] {
  if (template) return "stopped";
  return power ?? (record.adopted && !record.managesPower ? "unmanaged" : "running");
}

export function sourceKey(source: NonNullable<VmSpec["source"]>): string {
  return Object.entries(source)[0]!.join(":");
}

/** The record, saying what the program says now about who the VM belongs to. */
export function stamped(declaration: Declaration<VmSpec>, record: OwnerRecord): OwnerRecord {
  const { spec, hidden, owner, unknown } = declaration;
  const power = powerOf(spec, record);
  const group = spec.restartGroup && power === "running" ? groupIdOf(spec.restartGroup.name, hidden.urn) : undefined;
  return unknown.includes("power")
    ? { ...record, owner }
    : { ...record, owner, managesPower: power !== "unmanaged", group };
}

export function pendingChanges(declaration: Declaration<VmSpec>, { deferred }: Plan): string[] {
  return deferred.map(({ change }) => describeChange(change, viewpoint(declaration).isSecret));
}

/** What a diff says about cloud-init settings that the guest will not get. */
export function seedNotes(
  { spec, unknown }: Declaration<VmSpec>,
  earlier: { spec: VmSpec; memory: VmMemory },
  desired: Desired,
  plan: Plan,
): string[] {
  const { seed } = desired;
  const isNewSeed = seed && ![plan.record.seed, earlier.memory.seedMemo?.slow].includes(seed.digest);
  const isIgnored =
    isNewSeed &&
    seed.cloudInit.onChange === "ignore" &&
    !plan.differences.some(({ change }) => change.kind === "reseed");
  const dropped = SEED_ARGUMENTS.find((name) => name in earlier.spec && !seedSpecOf(spec) && !unknown.includes(name));
  const argument = isIgnored ? seedArgument(desired) : dropped;
  return argument ? [`${argument} applies only at a first boot: the guest keeps what it has.`] : [];
}

const BEGUN_WITH = ["source", "clone", "storage", "node", "adopt"] as const;

/** A half-made VM can't change its source or storage, so it is replaced. It has never run, so no data is lost. */
export function diffHalfMade(spec: VmSpec, earlier: VmSpec, { power }: ObservedVm): Diff {
  const path = BEGUN_WITH.find((key) => !isDeepStrictEqual(spec[key], earlier[key]));
  if (path) return replacement(because(path, `it is half made, and ${path} has changed`), true);
  const kind = power === "stopped" ? "start" : "restart";
  return { changes: true, forecast: withHazard(kind, because("power", "its creation is unfinished")) };
}

/** The worst that taking over a VM may do, from the arguments as typed. */
export function unseenAdoption({ adopt, cloudInit, ignition, deleteDisks }: Properties): Forecast | undefined {
  if (!adopt) return undefined;
  const seed = cloudInit ?? ignition;
  const onChange = isPlainObject(seed) ? seed.onChange : seed;
  const mayReimage = typeof onChange === "string" && !/^\s*(rerun|ignore)\s*$/i.test(onChange);
  const hazards: Hazard[] = [{ kind: "restart", ...notKnownYet("adopt", "may need the VM off") }];
  if (mayReimage) hazards.push({ kind: "reimage", ...notKnownYet("adopt", "may have other cloudInit settings") });
  if ([deleteDisks ?? []].flat().length > 0)
    hazards.push({ kind: "delete disk", ...notKnownYet("adopt", "may have a disk in deleteDisks") });
  return { hazards };
}
