import {
  type Attachment,
  ATTACHMENT_KINDS,
  type AttachmentChange,
  type AttachmentKind,
  configsOf,
  type Disk,
  type Settings,
  traitsOf,
  type VmConfig,
} from "../../drivers/model";
import { parseImageId } from "../../record/ids";
import type { OwnerRecord } from "../../record/record";
import { IDENTIFIED_BY } from "../../schema/attachments";
import { asJson, isWithinAny } from "../../schema/paths";
import type { Problem } from "../../schema/problem";
import type { DesiredAttachment, Situation } from "../desired";
import type { DevicePlanner } from "./device-planner";
import { changedFields, wantedFields } from "./fields";

// CD drives, and the host's PCI and USB devices. The record knows each by its place.

/** While a device is being moved, it is at the place in the record or still at the one from before. */
export function findAttachment(
  config: VmConfig,
  record: OwnerRecord,
  kind: AttachmentKind,
  key: string,
): Attachment | undefined {
  const at = (place?: string): Attachment | undefined =>
    config.attachments?.find((each) => each.kind === kind && each.place === place);
  return at(record.attachments?.[kind]?.[key]) ?? at(record.pendingUpdate?.devices[kind][key]?.was?.place);
}

function withPlace(record: OwnerRecord, kind: AttachmentKind, key: string, place?: string): OwnerRecord["attachments"] {
  const all = asJson({ ...record.attachments, [kind]: { ...record.attachments?.[kind], [key]: place } });
  const kinds = Object.entries(all).filter(([, places]) => Object.keys(places).length > 0);
  return kinds.length > 0 ? Object.fromEntries(kinds) : undefined;
}

function keyedPlaces({ attachments = {} }: OwnerRecord): string[] {
  return Object.values(attachments).flatMap((places) => Object.values(places));
}

/** What is declared, with an ISO under the name that `device` shows for it. */
function declaredSettings({ rules }: Situation, { settings, image }: DesiredAttachment, device?: Attachment): Settings {
  if (image) return { source: rules.isoName(parseImageId(image)) };
  return settings.source && settings.source === device?.alias ? { source: device.settings.source } : settings;
}

/** Whether the program has let go of a key that no unfinished update is about. */
function isDropped({ desired, record }: Situation, kind: AttachmentKind, key: string): boolean {
  const isDeclared = desired.attachments.some((each) => each.kind === kind && each.key === key);
  const isUntouched = isWithinAny(traitsOf(kind).path(key), desired.untouched);
  return !isDeclared && !isUntouched && !record.pendingUpdate?.devices[kind][key];
}

/** The record, with new keys given to the devices that are there already. */
export function withAttachmentsBound(situation: Situation): OwnerRecord {
  const { desired, vm } = situation;
  let { record } = situation;
  const isSame = (declared: DesiredAttachment, device: Attachment): boolean => {
    const settings = declaredSettings(situation, declared, device);
    return IDENTIFIED_BY[device.kind].every((field) => settings[field] === device.settings[field]);
  };
  const isEmptyDrive = (_declared: DesiredAttachment, { settings }: Attachment): boolean => settings.source === "";

  // A key that was only renamed keeps its device.
  for (const declared of desired.attachments.filter(({ kind, key }) => !record.attachments?.[kind]?.[key])) {
    const { kind } = declared;
    const [former, place] =
      Object.entries(record.attachments?.[kind] ?? {}).find(([key]) => {
        const device = findAttachment(vm.stored, record, kind, key);
        return device && isDropped(situation, kind, key) && isSame(declared, device);
      }) ?? [];
    if (!former) continue;
    record = { ...record, attachments: withPlace(record, kind, former) };
    record = { ...record, attachments: withPlace(record, kind, declared.key, place) };
  }

  for (const fits of [isSame, isEmptyDrive]) {
    for (const declared of desired.attachments.filter(({ kind, key }) => !record.attachments?.[kind]?.[key])) {
      const { kind, key } = declared;
      const free = vm.stored.attachments?.filter(
        (each) => each.kind === kind && !keyedPlaces(record).includes(each.place),
      );
      const device = free?.find((each) => fits(declared, each));
      if (device) record = { ...record, attachments: withPlace(record, kind, key, device.place) };
    }
  }
  return record;
}

interface AttachmentPlan {
  changes: AttachmentChange[];
  problems: Problem[];
  /** The places of the keyed CD drives once the changes are made. */
  drives: Record<string, string>;
}

/** `disks` are the keyed disks as they will be, which may share a bus with CD drives. */
export function attachmentChanges(situation: Situation, config: VmConfig, disks: Disk[]): AttachmentPlan {
  const { desired, record } = situation;
  const plan: AttachmentPlan = { changes: [], problems: [], drives: {} };
  for (const kind of ATTACHMENT_KINDS) {
    const declared = desired.attachments.filter((each) => each.kind === kind);
    for (const key of new Set([
      ...declared.map((each) => each.key),
      ...Object.keys(record.attachments?.[kind] ?? {}),
    ])) {
      const from = findAttachment(config, record, kind, key);
      const wanted = declared.find((each) => each.key === key);
      const isUntouched = isWithinAny(traitsOf(kind).path(key), desired.untouched);
      const to = isUntouched ? from : wanted && deviceFor(situation, wanted, from, plan, disks);
      if (to && kind === "cdrom") plan.drives[key] = to.place;
      if (from && to ? changedFields(kind, from, to).length > 0 : from !== to)
        plan.changes.push({ kind, key, from, to });
    }
  }
  return plan;
}

function deviceFor(
  situation: Situation,
  declared: DesiredAttachment,
  from: Attachment | undefined,
  plan: AttachmentPlan,
  disks: Disk[],
): Attachment | undefined {
  const { record, rules, vm } = situation;
  const { kind, key, image } = declared;
  const path = traitsOf(kind).path(key);
  if (image && parseImageId(image).as !== "iso") {
    plan.problems.push({ path: `${path}.source`, message: 'is a disk image. Give its DiskImport as: "iso"' });
    return from;
  }
  const before = record.pendingUpdate?.devices[kind][key];
  const settings = {
    ...(from ?? before?.was)?.settings,
    ...wantedFields(kind, declaredSettings(situation, declared, from), before),
  };

  const own = declared.place ?? from?.place ?? record.attachments?.[kind]?.[key];
  const present = configsOf(vm).flatMap(({ attachments = [] }) => attachments.map(({ place }) => place));
  const planned = plan.changes.flatMap(({ to }) => to?.place ?? []);
  const places = [...present, ...keyedPlaces(record), ...planned].filter((place) => place !== own);
  const place = rules.placeAttachment({ kind, settings, place: own }, vm, {
    places,
    disks: [...vm.stored.disks, ...disks],
  });
  if (!place) plan.problems.push({ path, message: "finds no free slot on this VM. Remove another device" });
  return place ? { kind, place, settings } : from;
}

export function attachmentPlanner(kind: AttachmentKind): DevicePlanner<AttachmentKind> {
  return {
    find: (config, record, key) => findAttachment(config, record, kind, key),
    keys: (record) => Object.keys(record.attachments?.[kind] ?? {}),

    claim(_situation, record, pending, { key, to }) {
      // On the way back to its old place, the record keeps the newer one. The device is then found at either.
      const goesBack = to?.place === pending.devices[kind][key]?.was?.place;
      if (to && !goesBack) record.attachments = withPlace(record, kind, key, to.place);
    },

    release({ record, vm }, closed) {
      for (const key of Object.keys(record.attachments?.[kind] ?? {})) {
        const [device] = configsOf(vm).flatMap((config) => findAttachment(config, record, kind, key) ?? []);
        closed.attachments = withPlace(closed, kind, key, device?.place);
      }
    },

    aimAt(target, key, device) {
      if (device) target.attachments.push({ ...device, key });
    },
  };
}
