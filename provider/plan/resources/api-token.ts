import { isDeepStrictEqual } from "node:util";
import type { ObservedToken, TokenSettings } from "../../drivers/token-contract";
import { tokenRecordOn } from "../../record/token-record";
import { type ApiTokenSpec, type Permission, tokenIdentity, tokenSettings } from "../../schema/api-token";
import { namesIn } from "../../schema/declare";
import { overlaps } from "../../schema/paths";
import { because, notKnownYet, type Reason } from "../forecast/forecast";
import { type Declaration, type Diff, replacement } from "./declaration";

export function wantedSettings({ spec, hidden, unknown }: Declaration<ApiTokenSpec>, creating = false): TokenSettings {
  const untouched = [...unknown, ...(creating ? [] : hidden.ignoreChanges)];
  const managed = namesIn(tokenSettings).filter((key) => !overlaps(key, untouched));
  return Object.fromEntries(managed.map((key) => [key, spec[key]]));
}

export function grantedEarlier(
  { hidden, unknown }: Declaration<ApiTokenSpec>,
  earlier: ApiTokenSpec,
): NonNullable<TokenSettings["permissions"]> {
  return overlaps("permissions", [...unknown, ...hidden.ignoreChanges]) ? [] : (earlier.permissions ?? []);
}

function samePermission(declared: Permission, observed: Permission): boolean {
  const sameRole = declared.role.toLowerCase() === observed.role.toLowerCase();
  return (
    sameRole &&
    (declared.path ?? "/") === (observed.path ?? "/") &&
    (declared.propagate ?? true) === (observed.propagate ?? true)
  );
}

/** The settings that differ. Of the grants that aren't declared, only those that we `granted` earlier are taken away. */
export function tokenChanges(wanted: TokenSettings, granted: Permission[], token: ObservedToken): TokenSettings {
  const differing = (["comment", "expires", "privilegeSeparation"] as const).filter(
    (key) => wanted[key] !== undefined && wanted[key] !== token[key],
  );
  const [declared, present] = [wanted.permissions ?? [], token.permissions ?? []];
  const replaced = [...granted, ...declared].flatMap((each) =>
    [true, false].map((propagate) => ({ ...each, propagate })),
  );
  const foreign = present.filter((each) => !replaced.some((ours) => samePermission(ours, each)));
  const matches = (each: Permission): boolean => declared.some((one) => samePermission(one, each));
  const agree =
    declared.every((one) => present.some((each) => samePermission(one, each))) &&
    present.every((each) => foreign.includes(each) || matches(each));
  return {
    ...Object.fromEntries(differing.map((key) => [key, wanted[key]])),
    ...(!agree && { permissions: [...foreign, ...declared] }),
  };
}

/** Why the program asks for a new token. */
export function reasonToRotate(
  { spec, unknown }: Declaration<ApiTokenSpec>,
  earlier: ApiTokenSpec,
): Reason | undefined {
  const path = namesIn(tokenIdentity).find(
    (key) => overlaps(key, unknown) || !isDeepStrictEqual(spec[key], earlier[key]),
  );
  if (!path) return undefined;
  const rotated = "so the token is rotated";
  return overlaps(path, unknown)
    ? notKnownYet(path, `may change, ${rotated}`)
    : because(path, `${path} has changed, ${rotated}`);
}

export function hasExpired({ expires }: TokenSettings, now: number): boolean {
  return Boolean(expires && expires * 1000 <= now);
}

/** For a token that the program leaves in place. `token` is missing if it is gone. */
export function diffToken(
  declaration: Declaration<ApiTokenSpec>,
  earlier: ApiTokenSpec,
  token: ObservedToken | undefined,
  now: number,
): Diff {
  const { spec, owner } = declaration;
  if (!token) return replacement(because("name", "the token is gone", true), false);
  if (hasExpired(token, now) && spec.expires === undefined)
    return replacement(because("expires", "the token has expired", true), false);

  const differing = tokenChanges(wantedSettings(declaration), grantedEarlier(declaration, earlier), token);
  const changes = namesIn(tokenSettings)
    .filter((key) => key in differing)
    .map((key) => because(key, key, isDeepStrictEqual(spec[key], earlier[key])));
  if (changes.length > 0) return { changes: true, forecast: { changes, notes: ["The secret stays."] } };
  const record = tokenRecordOn(token);
  return { changes: record?.owner !== owner || !record.finished };
}
