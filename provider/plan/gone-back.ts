// Going back to a snapshot can bring back an old boot disk or seed, and leave the record as it is. So the record notes
// what each of them holds, and is checked against what is attached.
import { type Leftover, type ObservedVm, volumeOf } from "../drivers/model";
import { digest } from "../record/digest";
import type { OwnerRecord } from "../record/record";
import { placeOf } from "./differences/disk-identity";
import { withSource } from "./sources";

/** More than a VM may keep snapshots of ours. */
const MAX_SEEDS = 24;

/** A seed's name may be long. */
function tagOf(seed: string): string {
  return `s${digest(seed).slice(0, 7)}`;
}

/** The record once the seed called `previous` has been replaced. */
export function withSeed(
  record: OwnerRecord,
  previous: string | undefined,
  now: { name?: string; digest: string },
): OwnerRecord {
  const noted = Object.entries(record.seeds ?? {});
  if (previous && record.seed) noted.push([tagOf(previous), record.seed]);
  if (now.name) noted.push([tagOf(now.name), now.digest]);
  return { ...record, seed: now.digest, seeds: Object.fromEntries(noted.slice(-MAX_SEEDS)) };
}

/** Those that are still there. Once an old boot disk has been erased, its name may go to any other disk. */
function formerBootVolumes({ trash = [], cutLoose = [] }: OwnerRecord): (string | undefined)[] {
  return [...trash, ...cutLoose].filter((each) => "swap" in each && each.swap.part === "boot").map(volumeOf);
}

/** The record without its notes on what no snapshot can bring back. */
export function withoutForgottenPast(record: OwnerRecord): OwnerRecord {
  const former = formerBootVolumes(record);
  const boots = Object.entries(record.bootVolumes ?? {}).filter(
    ([volume]) => former.includes(volume) || volume === record.disks.boot?.volume,
  );
  const bootVolumes = former.length > 0 && boots.length > 0 ? Object.fromEntries(boots) : undefined;
  return { ...record, bootVolumes, seeds: (record.trash ?? record.snapshots) && record.seeds };
}

/** The record, without the leftovers that are attached again. */
export function withoutLeftovers(record: OwnerRecord, attached: (string | undefined)[]): OwnerRecord {
  // What a swap that was undone leaves over is its new side, whatever has become of the old one.
  const isAttachedAgain = (each: Leftover): boolean =>
    ("disk" in each || each.swap.accepted === true) &&
    volumeOf(each) !== undefined &&
    attached.includes(volumeOf(each));
  const rest = (leftovers: Leftover[] = []): Leftover[] | undefined => {
    const kept = leftovers.filter((each) => !isAttachedAgain(each));
    return kept.length > 0 ? kept : undefined;
  };
  return { ...record, trash: rest(record.trash), cutLoose: rest(record.cutLoose) };
}

export function withWhatIsAttached(record: OwnerRecord, vm: ObservedVm): OwnerRecord {
  return withSeedAsAttached(withSourceAsAttached(record, vm), vm);
}

function isSwapping({ pendingUpdate }: OwnerRecord, part: "boot" | "seed"): boolean {
  return pendingUpdate?.swaps.some((swap) => swap.part === part) ?? false;
}

function withSourceAsAttached(record: OwnerRecord, { stored }: ObservedVm): OwnerRecord {
  const [boot] = stored.disks;
  const source = boot?.volume && formerBootVolumes(record).includes(boot.volume) && record.bootVolumes?.[boot.volume];
  const { volume: previous, size: previousSize } = record.disks.boot ?? {};
  if (!source || boot.volume === previous || isSwapping(record, "boot")) return record;

  // The boot disk that it displaced is still ours, and may hold data.
  const swap = {
    part: "boot" as const,
    generation: record.generation,
    previous,
    previousSize,
    accepted: true as const,
  };
  const cutLoose = [...(record.cutLoose ?? []), ...(stored.detached?.includes(previous ?? "") ? [{ swap }] : [])];
  const disks = { ...record.disks, boot: placeOf(boot) };
  return withSource(withoutLeftovers({ ...record, cutLoose, disks }, [boot.volume]), source);
}

function withSeedAsAttached(record: OwnerRecord, { stored }: ObservedVm): OwnerRecord {
  const seed = stored.seed && record.seeds?.[tagOf(stored.seed)];
  if (!seed || seed === record.seed || isSwapping(record, "seed")) return record;
  return withoutLeftovers({ ...record, seed }, [stored.seed]);
}
