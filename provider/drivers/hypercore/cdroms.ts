import { SteadyError } from "../../errors";
import type { NewAttachment } from "../contract";
import {
  type Attachment,
  type AttachmentChange,
  type Change,
  type Disk,
  type Effect,
  LIVE,
  never,
  OFFLINE,
  type VmRef,
} from "../model";
import { placeOfCd } from "./devices";
import { Hardware } from "./hardware";
import type { Vm } from "./observe";
import type { Site } from "./site";
import type { BlockDevice, Domain, Iso } from "./wire";

// CD-ROMs. They are on IDE, whose slots the cluster fills from the first free one.

export const IDE_SLOTS = 4;

export function placeAttachment(
  { kind, place }: NewAttachment,
  vm: Vm,
  taken: { places: string[]; disks: Disk[] },
): string | undefined {
  if (kind !== "cdrom") return kind;
  if (vm.stored.attachments?.some((each) => each.place === place)) return place;
  const used = [...vm.cdSlots, ...taken.disks.flatMap(({ bus, slot }) => (bus === "ide" ? slot : []))];
  const free = Array.from({ length: IDE_SLOTS }, (_, slot) => slot).filter((slot) => !used.includes(slot));
  return free.map((slot) => placeOfCd({ slot })).find((each) => !taken.places.includes(each));
}

export function classifyAttachment({ kind, from, to }: AttachmentChange): Effect {
  if (kind !== "cdrom") return never("HyperCore's API has no way to pass a device of the host through. Leave it out");
  return from && to ? LIVE : OFFLINE;
}

/** It resolves to nothing for an empty drive. */
export async function isoFor({ api }: Site, { settings: { source } }: Attachment): Promise<Iso | undefined> {
  if (!source) return undefined;
  const ready = (await api.list("ISO")).filter(({ readyForInsert }) => readyForInsert);
  const iso = ready.find(({ name }) => name === source);
  if (iso) return iso;
  const offer =
    ready
      .slice(0, 20)
      .map(({ name }) => JSON.stringify(name))
      .join(", ") || "none";
  throw new SteadyError("refused", `the cluster has no ISO ${JSON.stringify(source)}. It has ${offer}`);
}

/** The drive for the lowest slot has to be added first, whatever its key. */
export function withNewCdsInOrder(changes: Change[]): Change[] {
  const isNewCd = (change: Change): change is AttachmentChange => change.kind === "cdrom" && !change.from;
  const queue = changes
    .filter(isNewCd)
    .sort((one, other) => String(one.to?.place).localeCompare(String(other.to?.place)));
  return changes.map((change) => (isNewCd(change) ? (queue.shift() ?? change) : change));
}

export async function changeCdrom(site: Site, vm: VmRef, { key, from, to }: AttachmentChange): Promise<void> {
  const hardware = new Hardware(site, vm);
  const noun = `the CD-ROM ${key}`;
  const drives = ({ blockDevs }: Domain): BlockDevice[] => blockDevs.filter(({ type }) => type === "IDE_CDROM");
  const before = drives(await site.current(vm));
  const drive = before.find((cd) => placeOfCd(cd) === (from ?? to)?.place);
  if (!to) return drive && hardware.remove(noun, drive);

  const { path = "", name = "", size = 0 } = (await isoFor(site, to)) ?? {};
  if (drive) return hardware.edit(noun, drive, { path, name });
  const added = (domain: Domain): BlockDevice | undefined =>
    drives(domain).find(({ uuid }) => !before.some((cd) => cd.uuid === uuid));
  const slot = Number(to.place.slice("cdrom".length));
  await hardware.add(noun, { type: "IDE_CDROM", capacity: size, slot, path, name }, added);
  const made = added(await site.current(vm));
  if (!made || made.slot === slot) return;
  // The planner knows it by its place. Its next plan starts from the slot that is free now.
  await hardware.remove(noun, made);
  throw new SteadyError("busy", `${site.api.label} would not put ${noun} in IDE slot ${slot}.`);
}
