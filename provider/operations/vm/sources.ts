import type { Driver, SourceQuery } from "../../drivers/contract";
import type { ObservedVm } from "../../drivers/model";
import { failedAs, SteadyError } from "../../errors";
import type { Desired, DesiredSource } from "../../plan/desired";
import { findDisk } from "../../plan/differences/disk-identity";
import { sourceKey } from "../../plan/resources/vm";
import { splitSourceKey } from "../../plan/sources";
import { imageIdOf, parseImageId, parseVmId } from "../../record/ids";
import type { OwnerRecord } from "../../record/record";
import { decodeRecord } from "../../record/record-format";
import type { VmSpec } from "../../schema/vm";
import type { Call } from "../kind";

export type Resolver = (key: string, path: string) => Promise<DesiredSource>;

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
  ): Promise<DesiredSource | undefined> => (source && needed ? resolve(source.key, path) : source);

  const { source, seed } = desired;
  const reimagesForSeed = seed?.cloudInit.onChange === "reimage" && seed.digest !== record.seed;
  const isSwapping = record.pendingUpdate?.swaps.some(({ part }) => part === "boot") ?? false;
  const mayBeNew = source?.key !== record.source?.key && (desired.onSourceChange !== "ignore" || !record.source);
  const needsSource = !record.vm || mayBeNew || isSwapping || reimagesForSeed;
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
    const [kind, name] = splitSourceKey(key);
    if (kind === "image" && parseImageId(name).as === "iso")
      throw new SteadyError("refused", `${path}: is an ISO, which goes into cdroms.`);
    const image = kind === "image" ? await driver.images.find(parseImageId(name)) : undefined;
    if (kind === "image" && !image) {
      if (previewing) return unresolved(key);
      throw new SteadyError(
        "refused",
        `${path}: that DiskImport is not on ${driver.label}. Give both the same hypervisor. If ignoreChanges holds an old image, use onSourceChange instead.`,
      );
    }
    const query: SourceQuery = image ? { image } : kind === "vm" ? { vm: parseVmId(name) } : { name };
    const resolved = await driver.vms.resolveSource(query).catch((error: unknown) => {
      throw failedAs(error, "refused") ? new SteadyError("refused", `${path}: ${error.message}`) : error;
    });
    return { key, resolved, content: decodeRecord(image?.record)?.source?.content };
  };
}

/** A source that can't be looked up. */
export function unresolved(key: string, id = key): DesiredSource {
  const [kind, name] = splitSourceKey(key);
  return { key, resolved: { id, name: kind === "image" ? parseImageId(name).name : name, size: 0 } };
}

/**
 * While its image is being replaced, a preview doesn't know a VM's `source`. That image's own diff came first, and
 * said what it will hold. This gives the call and the resolver that take it from there.
 */
export function withForeseenSource(call: Call<VmSpec>, resolve: Resolver): [Call<VmSpec>, Resolver] {
  const image = call.session.foreseenImages.get(call.hidden.sourceUrn ?? "");
  if (!image || !call.unknown.includes("source")) return [call, resolve];
  const source = { image: imageIdOf({ name: image.name, claim: "" }) };
  return [
    { ...call, spec: { ...call.spec, source }, unknown: call.unknown.filter((path) => path !== "source") },
    async (key, path) =>
      key === sourceKey(source) ? { ...unresolved(key), content: image.content } : resolve(key, path),
  ];
}
