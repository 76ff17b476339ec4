// The record as a hypervisor stores it: a format number, a dot, and deflated JSON in base64url.
import { isDeepStrictEqual } from "node:util";
import { deflateRawSync, inflateRawSync } from "node:zlib";
import { z } from "zod";
import type { ObservedVm } from "../drivers/model";
import { SteadyError } from "../errors";
import { asJson } from "../schema/paths";
import { type Before, newRecord, NOBODY, type OwnerRecord, type PowerNote } from "./record";
import { storedAttachment, storedDisk, storedNic, storedPlace, storedValue } from "./vm-format";

const flag = z.literal(true).optional();
const power = z.enum(["running", "stopped"]);
const texts = z.array(z.string());

const digest = z.string().optional();
const content = z.object({ sha256: digest, sha512: digest, origin: digest });
const source = z.object({ key: z.string(), id: z.string(), content: content.optional() });

const swap = z.object({
  part: z.enum(["boot", "seed"]),
  generation: z.number(),
  previous: z.string().optional(),
  disk: storedDisk.optional(),
  previousSize: z.number().optional(),
  accepted: flag,
  undone: flag,
});

const leftovers = z.array(z.union([z.object({ disk: storedDisk }), z.object({ swap })]));

function before<Of>(device: z.ZodType<Of>): z.ZodType<Record<string, Before<Of>>> {
  return z.record(z.string(), z.object({ was: device.nullable(), fields: texts, secretFields: texts.optional() }));
}

const places = z.record(z.string(), z.string()).optional();
const attached = before(storedAttachment).optional();

const stopping = { stoppingUntil: z.number().optional(), stoppingBoot: z.string().optional() };

const format1 = z.object({
  owner: z.string(),
  claim: z.string(),
  salt: z.string(),
  vm: z.string().optional(),
  creation: z.enum(["unfinished", "failed", "finished"]),
  adopted: flag,
  deleting: flag,
  run: z.string().optional(),
  source: source.optional(),
  bootVolumes: z.record(z.string(), source).optional(),
  formerSources: texts.optional(),
  retired: flag,
  autostartWithdrawn: flag,
  seed: z.string().optional(),
  seeds: z.record(z.string(), z.string()).optional(),
  snapshots: z.object({ taken: z.number(), settled: z.number().optional() }).optional(),
  restoring: z.object({ snapshot: z.string(), power, seed: z.string().optional(), done: flag }).optional(),
  generation: z.number(),
  disks: z.record(z.string(), storedPlace.extend({ source: z.string().optional(), device: flag })),
  inherited: texts.optional(),
  unkeyed: z.array(storedPlace).optional(),
  nics: z.record(z.string(), z.string()),
  attachments: z.object({ cdrom: places, pci: places, usb: places }).optional(),
  tags: texts,
  managesPower: z.boolean(),
  group: z.string().optional(),
  flight: z
    .object({
      power,
      settings: z.record(z.string(), storedValue.nullable()),
      secretSettings: texts.optional(),
      nics: before(storedNic),
      disks: before(storedDisk),
      cdrom: attached,
      pci: attached,
      usb: attached,
      loose: texts,
      swaps: z.array(swap.extend({ target: z.string(), source: source.optional(), done: flag })),
      snapshot: z.object({ number: z.number(), before: z.string() }).optional(),
      ...stopping,
      awaitsReady: flag,
      inService: flag,
    })
    .optional(),
  trash: leftovers.optional(),
  cutLoose: z
    .array(z.union([z.object({ disk: storedDisk, key: z.string().optional() }), z.object({ swap })]))
    .optional(),
  powerNote: z.object({ ...stopping, run: z.string().optional(), restartedFor: digest }).optional(),
});

type Format1 = z.output<typeof format1>;

function fromFormat1({ flight, ...rest }: Format1): OwnerRecord {
  if (!flight) return rest;
  const { nics, disks, cdrom = {}, pci = {}, usb = {}, loose, ...same } = flight;
  return { ...rest, pendingUpdate: { ...same, devices: { disk: disks, nic: nics, cdrom, pci, usb }, erasable: loose } };
}

function toFormat1({ pendingUpdate, ...rest }: OwnerRecord): Format1 {
  if (!pendingUpdate) return rest;
  const { devices, erasable, ...same } = pendingUpdate;
  const { nic: nics, disk: disks, ...others } = devices;
  const edited = Object.entries(others).filter(([, each]) => Object.keys(each).length > 0);
  return { ...rest, flight: { ...same, nics, disks, ...Object.fromEntries(edited), loose: erasable } };
}

/** Each format that was ever released, with its migration to the record of today. The last one is written. */
const FORMATS: Record<string, z.ZodType<OwnerRecord>> = { 1: format1.transform(fromFormat1) };
const LATEST = 1;

function asStored(record: OwnerRecord): Format1 {
  return format1.parse(asJson(toFormat1(record)));
}

/** Deflated, because some platforms keep it in a description of a few KiB. */
export function encodeRecord(record: OwnerRecord): string {
  const json = JSON.stringify(asStored(record));
  return `${LATEST}.${deflateRawSync(json).toString("base64url")}`;
}

/** A record that someone has mangled counts as none. */
export function decodeRecord(text: string | undefined): OwnerRecord | undefined {
  const [, format = "", body = ""] = /^(\d+)\.(.+)$/.exec(text ?? "") ?? [];
  if (Number(format) > LATEST) {
    throw new SteadyError("refused", "Its record was written by a newer pulumi-steadyvm. Upgrade the package.");
  }
  try {
    const json = inflateRawSync(Buffer.from(body, "base64url"), { maxOutputLength: 1 << 20 });
    return FORMATS[format]?.parse(JSON.parse(json.toString()));
  } catch {
    return undefined;
  }
}

/** A clone inherits its source's record, which doesn't count there. */
function writtenFor(vm: ObservedVm): OwnerRecord | undefined {
  const record = decodeRecord(vm.record);
  return record?.vm === undefined || record.vm === vm.uuid ? record : undefined;
}

export function recordOn(vm: ObservedVm): OwnerRecord | undefined {
  const record = writtenFor(vm);
  return record?.owner === NOBODY ? undefined : record;
}

export function powerNoteOn(vm: ObservedVm): PowerNote | undefined {
  return writtenFor(vm)?.powerNote;
}

/** The VM's record with this note in it. A VM that nobody owns has a record only for as long as it has a note. */
export function encodeWithPowerNote(vm: ObservedVm, powerNote: PowerNote | undefined): string | undefined {
  const record = recordOn(vm) ?? (powerNote && { ...newRecord(NOBODY, ""), vm: vm.uuid });
  return record && encodeRecord({ ...record, powerNote });
}

export function isStored(record: OwnerRecord, vm: ObservedVm): boolean {
  return isDeepStrictEqual(fromFormat1(asStored(record)), recordOn(vm));
}
