import type { ObservedVm } from "../drivers/model";
import { parseImageId, parseVmId } from "../record/ids";
import type { Content, OwnerRecord, SourceRecord } from "../record/record";
import type { Desired } from "./desired";
import { findDisk, findProvenDisk } from "./differences/disk-identity";
import type { SourceNames } from "./forecast/describe";

// An image is its content. A VM is reimaged when the bytes that it came from differ, and for nothing else.

/** How many former sources a record remembers. Its place on the hypervisor may be small. */
const MAX_FORMER_SOURCES = 8;

/** For a boot disk that was blank, or came with an adopted VM. It differs from every source. */
export const NO_SOURCE: SourceRecord = { key: "", id: "" };

export function splitSourceKey(key: string): [kind: string, name: string] {
  const colon = key.indexOf(":");
  return [key.slice(0, colon), key.slice(colon + 1)];
}

/** An image's name ends in the start of one of its digests. That is all that release 0.1.0 noted of its content. */
function versionOf(key: string): string | undefined {
  const [kind, id] = splitSourceKey(key);
  return kind === "image" ? /-([0-9a-f]{8})(?:-\d{1,3})?$/.exec(parseImageId(id).name)?.[1] : undefined;
}

function comparableChecksum(one?: Content, other?: Content): "sha256" | "sha512" | undefined {
  return (["sha256", "sha512"] as const).find((kind) => one?.[kind] && other?.[kind]);
}

/** Checksums of one kind decide. Where there are none to compare, a URL stands for what it served. */
export function hasSameContent(one: Omit<SourceRecord, "id">, other: Omit<SourceRecord, "id">): boolean {
  const comparable = comparableChecksum(one.content, other.content);
  if (comparable) return one.content?.[comparable] === other.content?.[comparable];
  const versionsOf = ({ key, content = {} }: typeof one): string[] =>
    [versionOf(key), content.sha256, content.sha512, content.origin].flatMap((each) => each?.slice(0, 8) ?? []);
  return versionsOf(one).some((version) => versionsOf(other).includes(version));
}

/** The declared source as the record would note it, if it has been looked up. */
export function declaredSource({ source }: Desired): SourceRecord | undefined {
  return source?.resolved && { key: source.key, id: source.resolved.id, content: source.content };
}

export function isSameSource(one: SourceRecord, other: SourceRecord | undefined): boolean {
  return other !== undefined && (one.id === other.id || hasSameContent(one, other));
}

/** What a diff says where only its URL speaks for a new image being the old one. */
export function sourceNotes(desired: Desired, { source }: OwnerRecord): string[] {
  const declared = declaredSource(desired);
  const isAssumed =
    declared?.content?.origin &&
    declared.id !== source?.id &&
    isSameSource(declared, source) &&
    !comparableChecksum(declared.content, source?.content);
  return isAssumed
    ? ["source has the same URL and no checksum to compare, so it counts as the same content: the boot disk stays."]
    : [];
}

export function withSource(record: OwnerRecord, source: SourceRecord): OwnerRecord {
  const keys = new Set([...(record.formerSources ?? []), record.source?.key ?? source.key]);
  const former = [...keys].filter((key) => key !== source.key && splitSourceKey(key)[0] === "image");
  // A linked clone needs its first image for as long as it is not reimaged, however often that is renamed.
  const kept = [...new Set([...former.slice(0, MAX_FORMER_SOURCES / 2), ...former.slice(-MAX_FORMER_SOURCES / 2)])];
  return { ...record, source, formerSources: kept.length > 0 ? kept : undefined };
}

/** The keys of all the sources that a VM's disks may depend on. */
export function sourcesIn({
  source,
  formerSources = [],
  bootVolumes = {},
  disks,
  pendingUpdate,
}: OwnerRecord): string[] {
  const swapped = [...(pendingUpdate?.swaps.map((swap) => swap.source) ?? []), ...Object.values(bootVolumes)].map(
    (each) => each?.key,
  );
  const keys = [source?.key, ...formerSources, ...swapped, ...Object.values(disks).map((disk) => disk.source)];
  return [...new Set(keys.flatMap((key) => key ?? []))];
}

/** What a diff says of a boot disk that someone has taken away, or put in the place of ours. */
export function bootDiskNotes(
  { source, disks, untouched }: Desired,
  record: OwnerRecord,
  { stored }: ObservedVm,
): string[] {
  if (!(source ?? untouched.includes("source")) || findProvenDisk(stored, record, "boot")) return [];
  if (findDisk(stored, record, "boot"))
    return ["its boot disk has been replaced by hand, so it may not hold source. It is left as it is."];
  // One that is declared under its key is attached again.
  const isGone = record.disks.boot?.id && !disks.boot && !record.pendingUpdate?.swaps.length;
  return isGone ? ["its boot disk has been removed by hand. Put it back, or replace the VM."] : [];
}

/** What people call the source that a key stands for. */
export function sourceName(key: string): string {
  const [kind, name] = splitSourceKey(key);
  if (kind === "image") return parseImageId(name).name;
  return kind === "vm" ? `VM ${parseVmId(name).vmId}` : name;
}

/** A template that is known by its id has a better name once it has been looked up. */
export function sourceNames({ source }: Desired, record: OwnerRecord): SourceNames {
  return {
    from: record.source && sourceName(record.source.key),
    to: source && splitSourceKey(source.key)[0] !== "vm" ? sourceName(source.key) : undefined,
  };
}
