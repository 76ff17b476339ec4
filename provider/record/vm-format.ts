// The parts of a VM as the record and the state store them. A field may be added here, and none may change.
import { z } from "zod";
import type { ObservedVm } from "../drivers/model";

export const storedValue = z.union([z.string(), z.number(), z.boolean(), z.array(z.string())]);
export const storedSettings = z.record(z.string(), storedValue.optional());
const settings = storedSettings;

export const storedPlace = z.object({
  id: z.string().optional(),
  volume: z.string().optional(),
  bus: z.string(),
  slot: z.number(),
  size: z.number().optional(),
  home: z.string().optional(),
  era: z.string().optional(),
});
export const storedDisk = storedPlace.extend({ size: z.number(), linked: z.boolean().optional(), settings });
export const storedNic = z.object({ slot: z.number(), mac: z.string(), settings, reserved: z.string().optional() });
export const storedAttachment = z.object({
  kind: z.enum(["cdrom", "pci", "usb"]),
  place: z.string(),
  settings,
  alias: z.string().optional(),
});
export const storedRef = z.object({ uuid: z.string(), vmId: z.string() });

const config = z.object({
  settings,
  disks: z.array(storedDisk),
  nics: z.array(storedNic),
  attachments: z.array(storedAttachment).optional(),
  detached: z.array(z.string()).optional(),
  seed: z.string().optional(),
});

const observed = storedRef.extend({
  power: z.enum(["running", "stopped", "stopping", "paused", "saved", "crashed"]),
  stored: config,
  running: config.optional(),
  record: z.string().optional(),
  busy: z.string().optional(),
});

/** A VM as it was last seen, with the facts that its platform declares for offline previews. */
export function storedVm(facts: z.ZodType<object>): z.ZodType<ObservedVm> {
  return z.intersection(observed, facts);
}
