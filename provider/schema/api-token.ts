import { z } from "zod";
import { block, type Block, optional, required, type SpecOf, withType } from "./declare";
import { hypervisorArgument, type HypervisorSpec } from "./hypervisor";
import type { PlatformSchema } from "./platform";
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

const aclPath = line.transform((typed) => `/${typed.split("/").filter(Boolean).join("/")}`);

const permission = block("PermissionArgs", "One role for a token.", {
  path: optional(aclPath, 'Where it applies on Proxmox, such as `"/vms"`. Default: `"/"`.'),
  role: required(line, 'Such as `"PVEAuditor"` on Proxmox, or `"Read"` on HyperCore.'),
  propagate: optional(z.boolean(), "Whether it also applies below `path`, on Proxmox. Default: `true`."),
});

/** A change to any of these makes a new token. */
export const tokenIdentity = {
  user: optional(
    line,
    'The Proxmox user that it belongs to, as `"name@realm"`. Default: the one that logs in. A change rotates it.',
  ),
  name: optional(
    line,
    "On HyperCore, the name of the user that is made. Default: the resource's name. A change rotates it.",
  ),
  rotateOn: optional(z.unknown(), "Any values. A change to them rotates it. Default: none."),
};

/** These change in place. */
export const tokenSettings = {
  comment: optional(withType(z.union([z.literal(""), line]), "string"), "Default: none. Changes in place."),
  expires: optional(
    withType(expiry, "string | Date"),
    'On Proxmox, a date such as `"2030-01-31"`, in UTC unless it names a zone. Default: never. Changes in place.',
  ),
  privilegeSeparation: optional(
    z.boolean(),
    "On Proxmox, whether it has only its own `permissions` rather than all its user's. Default: `true`. Changes in place.",
  ),
  permissions: optional(
    z.array(permission).max(256),
    "Its roles. Those that others granted are left alone. Default: none. Changes in place.",
  ),
};

export type Permission = z.output<typeof permission>;

export interface ApiTokenSpec extends SpecOf<typeof tokenIdentity>, SpecOf<typeof tokenSettings> {
  hypervisor: HypervisorSpec;
}

export function apiTokenBlock(platforms: readonly PlatformSchema[]): Block<ApiTokenSpec> {
  const hypervisor = hypervisorArgument(platforms, "token");
  return block(
    "ApiTokenArgs",
    "A token's arguments. A rotation makes the new token first, under a suffixed name, and revokes the old one last.",
    { hypervisor, ...tokenIdentity, ...tokenSettings },
  );
}
