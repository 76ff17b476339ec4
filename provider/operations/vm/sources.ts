import type { Driver, SourceQuery } from "../../drivers/contract";
import type { ObservedVm, Source } from "../../drivers/model";
import { failedAs, SteadyError } from "../../errors";
import type { Desired, DesiredSource } from "../../plan/desired";
import { findDisk } from "../../plan/differences/disks";
import { parseImageId, parseVmId } from "../../record/ids";
import type { OwnerRecord } from "../../record/record";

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
