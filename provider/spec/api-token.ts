import { z } from "zod";
import { hypervisorSchema } from "./hypervisor";
import { line, Mistake, normalised } from "./scalars";

/** Seconds since the epoch. A date without a zone is UTC, so that every machine reads it alike. */
const expiry = normalised(line, (typed) => {
  const [, date, time = "00:00", zone = "Z"] =
    /^(\d{4}-\d\d-\d\d)(?:[T ]\s*(\d\d:\d\d(?::[\d.]+)?)\s*(Z|[+-]\d\d:?\d\d)?)?$/i.exec(typed) ?? [];
  const moment = Date.parse(`${date}T${time}${zone.toUpperCase()}`);
  // Date.parse takes February 30 for March 2.
  if (Number.isNaN(moment) || !new Date(`${date}T00:00Z`).toISOString().startsWith(`${date}`)) {
    throw new Mistake('must be a date, such as "2030-01-31" or "2030-01-31T12:00:00Z"');
  }
  return Math.floor(moment / 1000);
});

const permission = z.strictObject({
  path: line.transform((typed) => `/${typed.split("/").filter(Boolean).join("/")}`).optional(),
  role: line,
  propagate: z.boolean().optional(),
});

export const apiTokenSchema = z.strictObject({
  hypervisor: hypervisorSchema,
  user: line.optional(),
  name: line.optional(),
  comment: z.union([z.literal(""), line]).optional(),
  expires: expiry.optional(),
  privilegeSeparation: z.boolean().optional(),
  permissions: z.array(permission).max(256).optional(),
  rotateOn: z.unknown().optional(),
});

export type ApiTokenSpec = z.output<typeof apiTokenSchema>;
export type Permission = z.output<typeof permission>;
