import { isDeepStrictEqual } from "node:util";
import {
  type Disk,
  diskAddress,
  type SettingChange,
  type Settings,
  traitsOf,
  type VmConfig,
} from "../../drivers/model";
import { editedDevices } from "../../record/record";
import { isWithinAny, overlaps } from "../../schema/paths";
import type { Problem } from "../../schema/problem";
import type { Situation } from "../desired";
import { nicAfter } from "./nics";

export function tagsOf(config: VmConfig): string[] {
  return (config.settings.tags as string[] | undefined) ?? [];
}

export function lowerCased(tags: string[]): string[] {
  return tags.map((tag) => tag.toLowerCase());
}

/** `disks` are the keyed disks as they will be, which a boot order refers to. */
export function settingChanges(
  situation: Situation,
  config: VmConfig,
  disks: Record<string, Disk>,
): { changes: SettingChange[]; problems: Problem[] } {
  const { desired, record, rules, vm } = situation;
  const problems: Problem[] = [];
  const returning = Object.entries(record.pendingUpdate?.settings ?? {}).map(([key, value]) => [
    key,
    value ?? undefined,
  ]);
  const wanted: Settings = { ...(Object.fromEntries(returning) as Settings), ...desired.settings };
  wanted.tags = wantedTags(situation, vm.stored);
  wanted.bootOrder = wantedBootOrder(situation, config, disks, problems) ?? config.settings.bootOrder;

  const changes = Object.entries(wanted)
    .map(([key, to]): SettingChange => ({ kind: "setting", key, from: config.settings[key], to }))
    .filter(({ key, from, to }) => {
      if (isWithinAny(key, desired.untouched) || isDeepStrictEqual(from, to)) return false;
      if (key === "tags") return !sameTags(tagsOf(vm.stored), (to as string[] | undefined) ?? []);
      // A value goes back exactly as it was, though the newer one may pass for it.
      if (isDeepStrictEqual(record.pendingUpdate?.settings[key], to)) return true;
      return to === undefined || !rules.equivalent?.(key, to, from);
    });
  return { changes, problems };
}

/** Platforms sort tags, and some change their case. */
function sameTags(one: string[], other: string[]): boolean {
  return isDeepStrictEqual(lowerCased(one).sort(), lowerCased(other).sort());
}

function wantedTags({ desired, record }: Situation, config: VmConfig): string[] {
  const declared = desired.tags ?? [];
  const stays = (tag: string): boolean => !record.tags.includes(tag) || lowerCased(declared).includes(tag);
  const kept = tagsOf(config).filter((tag) => stays(tag.toLowerCase()));
  return [...kept, ...declared.filter((tag) => !lowerCased(kept).includes(tag.toLowerCase()))];
}

function wantedBootOrder(
  situation: Situation,
  config: VmConfig,
  disks: Record<string, Disk>,
  problems: Problem[],
): string[] | undefined {
  const { desired, record } = situation;
  const { pendingUpdate } = record;
  const device = (name: string): string | undefined => {
    const slot = /^nic(\d+)$/.exec(name)?.[1];
    return slot ? nicAfter(situation, config, Number(slot))?.mac : disks[name] && diskAddress(disks[name]);
  };

  if (!desired.bootOrder) {
    // An order that a pending update changed goes back, following each device that has moved or gone since.
    const names = new Map(
      editedDevices(pendingUpdate).map(({ kind, key, was }) => [
        was && traitsOf(kind).bootEntry(was),
        traitsOf(kind).bootName(key),
      ]),
    );
    const before = pendingUpdate?.settings.bootOrder as string[] | null | undefined;
    return before?.flatMap((entry) => (names.has(entry) ? (device(names.get(entry) ?? "") ?? []) : entry));
  }

  const missing = desired.bootOrder.filter((name) => !device(name));
  if (missing.length === 0) return desired.bootOrder.flatMap((name) => device(name) ?? []);
  if (!["disks", "nics", "source"].some((path) => overlaps(path, desired.untouched))) {
    problems.push({ path: "bootOrder", message: `names "${missing[0]}", which the VM doesn't have` });
  }
  return undefined;
}
