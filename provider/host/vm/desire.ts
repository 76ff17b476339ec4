import type { Driver, SourceQuery } from "../../drivers/contract";
import type { ObservedVm, Source } from "../../drivers/model";
import { failedAs, SteadyError } from "../../errors";
import { findDisk } from "../../reconcile/changes/disks";
import { type Desired, desiredHardware, type DesiredSource } from "../../reconcile/desired";
import type { OwnerRecord } from "../../reconcile/record";
import { addressed, digestSeed, type SeedMemo } from "../../reconcile/seed";
import { isWithin, isWithinAny, overlaps } from "../../schema/paths";
import { hardwareIn, type VmSpec } from "../../schema/vm";
import { restartPolicyFor } from "../common";
import { parseImageId, parseVmId } from "../ids";
import type { Call } from "../kind";

export interface Desire {
  desired: Desired;
  seedMemo?: SeedMemo;
}

/** One call plans several times, and should pay for the slow digest once. */
const memos = new WeakMap<Call<VmSpec>, SeedMemo | undefined>();

/** The arguments in the planner's terms. `ignored` are Pulumi's `ignoreChanges`, once there is a VM to leave alone. */
export function desire(call: Call<VmSpec>, record: OwnerRecord, ignored: string[], known?: SeedMemo): Desire {
  const { spec, unknown } = call;
  const { source, cloudInit, clone, storage, deleteDisks = [], restart } = spec;
  const base = desiredHardware(hardwareIn(spec), [...ignored, ...unknown]);

  const seedUnknown = unknown.some((path) => isWithin(path, "cloudInit") || /^nics($|\[\d+\]\.(ipv|mac))/.test(path));
  // Ignoring a MAC must not look like a change to the seed, so the digest is taken from what was declared.
  const { nics } = desiredHardware({ nics: spec.nics }, []);
  const seeded = !seedUnknown && (cloudInit ?? addressed(nics).length > 0);
  const seedMemo = seeded ? digestSeed(cloudInit ?? {}, nics, record.salt, memos.get(call) ?? known) : undefined;
  memos.set(call, seedMemo);

  const unmanaged = isWithinAny("power", [...ignored, ...unknown]);
  const desired: Desired = {
    ...base,
    deleteDisks,
    clone,
    storage,
    source: source && { key: sourceKey(source) },
    seed: seedMemo && { cloudInit: cloudInit ?? {}, digest: seedMemo.slow },
    power: unmanaged && !spec.template ? "unmanaged" : powerOf(spec, record),
    restart: restartPolicyFor(call, restart),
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

export type Resolver = (key: string, path: string) => Promise<Source>;

/** Looks up the sources that this plan may have to copy from, and no others. */
export async function withSources(
  desired: Desired,
  record: OwnerRecord,
  vm: ObservedVm | undefined,
  resolve: Resolver,
): Promise<Desired> {
  const resolved = async (
    source: DesiredSource | undefined,
    path: string,
    needed: boolean,
  ): Promise<DesiredSource | undefined> =>
    source && needed ? { ...source, resolved: await resolve(source.key, path) } : source;

  const { source, seed } = desired;
  const reimagesForSeed = seed?.cloudInit.onChange === "reimage" && seed.digest !== record.seed;
  const needsSource = !record.vm || source?.key !== record.source?.key || reimagesForSeed;
  const disks = Object.entries(desired.disks).map(async ([key, disk]) => {
    const missing = !vm || !findDisk(vm.stored, record, key);
    return [key, { ...disk, source: await resolved(disk.source, `disks.${key}.source`, missing) }] as const;
  });
  const [main, ...entries] = await Promise.all([resolved(source, "source", needsSource), ...disks]);
  return { ...desired, source: main, disks: Object.fromEntries(entries) };
}

/** In a preview, an image that is gone is about to be imported again, so it is no mistake. */
export function resolverFor(driver: Driver, previewing: boolean): Resolver {
  return async (key, path) => {
    const [kind, name] = splitKey(key);
    const image = kind === "image" ? await driver.images.find(parseImageId(name)) : undefined;
    if (kind === "image" && !image) {
      if (previewing) return unresolved(key);
      throw new SteadyError(
        "refused",
        `${path}: that DiskImport is not on ${driver.label}. Give both the same hypervisor.`,
      );
    }
    const query: SourceQuery = image ? { image } : kind === "vm" ? { vm: parseVmId(name) } : { name };
    return driver.vms.resolveSource(query).catch((error: unknown) => {
      throw failedAs(error, "refused") ? new SteadyError("refused", `${path}: ${error.message}`) : error;
    });
  };
}

/** A source that can't be looked up, taken to be a new one. */
export function unresolved(key: string): Source {
  const [kind, name] = splitKey(key);
  return { id: key, name: kind === "image" ? parseImageId(name).name : name, size: 0 };
}

function splitKey(key: string): [kind: string, name: string] {
  const colon = key.indexOf(":");
  return [key.slice(0, colon), key.slice(colon + 1)];
}
