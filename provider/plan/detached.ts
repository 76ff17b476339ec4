import { configsOf, type Leftover } from "../drivers/model";
import type { Situation } from "./desired";
import { findDisk } from "./differences/disk-identity";

/** The disks that the unfinished update may erase, and has detached. */
export function detachedDisks({ desired, record, vm }: Omit<Situation, "rules">): Leftover[] {
  return (record.pendingUpdate?.erasable ?? []).flatMap((key) => {
    const place = record.disks[key];
    const isGone = place && !(key in desired.disks) && !configsOf(vm).some((config) => findDisk(config, record, key));
    return isGone ? [{ disk: { ...place, size: place.size ?? 0, settings: {} } }] : [];
  });
}
