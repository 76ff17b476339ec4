import { isDeepStrictEqual } from "node:util";
import { type SettingChange, type Settings, traitsOf, type VmConfig } from "../../drivers/model";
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

/** `drives` are the keyed disks and CD drives as they will be, each as a boot order names it. */
export function settingChanges(
  situation: Situation,
  config: VmConfig,
  drives: Record<string, string>,
): { changes: SettingChange[]; problems: Problem[] } {
  const { desired, record, rules, vm } = situation;
  const problems: Problem[] = [];
  const returning = Object.entries(record.pendingUpdate?.settings ?? {}).map(([key, value]) => [
    key,
    value ?? undefined,
  ]);
  const wanted: Settings = { ...(Object.fromEntries(returning) as Settings), ...desired.settings };
  wanted.tags = wantedTags(situation, vm.stored);
  wanted.bootOrder = wantedBootOrder(situation, config, drives, problems) ?? config.settings.bootOrder;

  const changes = Object.entries(wanted)
    .map(([key, to]): SettingChange => ({ kind: "setting", key, from: config.settings[key], to }))
    .filter(({ key, from, to }) => {
      // What an argument takes is managed along with that argument.
      const isIgnored = isWithinAny(key, desired.untouched) && !desired.implied?.[key];
      if (isIgnored || isDeepStrictEqual(from, to)) return false;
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

/** The host's devices have no name in the `bootOrder` argument, but a hand-made order may list them. */
function unpluggedPlaces({ record }: Situation, config: VmConfig): string[] {
  const edited = editedDevices(record.pendingUpdate).flatMap(({ kind, was }) =>
    kind !== "cdrom" && was && "place" in was ? was.place : [],
  );
  return edited.filter((place) => !config.attachments?.some((each) => each.place === place));
}

function wantedBootOrder(
  situation: Situation,
  config: VmConfig,
  drives: Record<string, string>,
  problems: Problem[],
): string[] | undefined {
  const { desired, record } = situation;
  const { pendingUpdate } = record;
  const device = (name: string): string | undefined => {
    const slot = /^nic(\d+)$/.exec(name)?.[1];
    return slot ? nicAfter(situation, config, Number(slot))?.mac : drives[name];
  };

  if (!desired.bootOrder) {
    // An order that a pending update changed goes back, following each device that has moved or gone since.
    const names = new Map(
      editedDevices(pendingUpdate)
        .filter(({ kind, was }) => !["pci", "usb"].includes(kind) && was)
        .map(({ kind, key, was }) => [was && traitsOf(kind).bootEntry(was), traitsOf(kind).bootName(key)]),
    );
    const before = pendingUpdate?.settings.bootOrder as string[] | null | undefined;
    const followed = before?.flatMap((entry) => (names.has(entry) ? (device(names.get(entry) ?? "") ?? []) : entry));
    return followed?.filter((entry) => !unpluggedPlaces(situation, config).includes(entry));
  }

  const missing = desired.bootOrder.filter((name) => !device(name));
  if (missing.length === 0) return desired.bootOrder.flatMap((name) => device(name) ?? []);
  if (!["disks", "cdroms", "nics", "source"].some((path) => overlaps(path, desired.untouched))) {
    problems.push({ path: "bootOrder", message: `names "${missing[0]}", which the VM doesn't have` });
  }
  return undefined;
}
