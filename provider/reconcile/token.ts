import type { ObservedToken, TokenDriver, TokenPlace, TokenSettings } from "../drivers/token-contract";
import { SteadyError } from "../errors";
import type { RetryPolicy } from "../retry";
import type { Permission } from "../schema/api-token";
import { SECOND } from "../time";

export const TOKEN_RETRIES: RetryPolicy = { tries: 4, firstPause: SECOND / 2 };

/** A token's ownership record, short enough for a comment. */
export interface Mark {
  owner: string;
  claim: string;
  /** Whether Pulumi may have its secret. One that is unfinished can only be revoked: a secret is shown once. */
  finished: boolean;
}

export function encodeMark({ owner, claim, finished }: Mark): string {
  return `1.${owner}.${claim}.${finished ? "f" : "u"}`;
}

export function markOn(token: ObservedToken): Mark | undefined {
  const [, owner, claim, state] = /^1\.(\w+)\.(\w+)\.([fu])$/.exec(token.mark ?? "") ?? [];
  return owner && claim ? { owner, claim, finished: state === "f" } : undefined;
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
  const settled =
    declared.every((one) => present.some((each) => samePermission(one, each))) &&
    present.every((each) => foreign.includes(each) || matches(each));
  return {
    ...Object.fromEntries(differing.map((key) => [key, wanted[key]])),
    ...(!settled && { permissions: [...foreign, ...declared] }),
  };
}

/** Writes what differs, and confirms it by reading it back. */
export async function settleToken(
  tokens: TokenDriver,
  place: TokenPlace,
  wanted: TokenSettings,
  granted: Permission[],
  mark: Mark,
): Promise<ObservedToken> {
  for (let written = false; ; written = true) {
    const token = await tokens.observe(place);
    if (!token) throw new SteadyError("refused", "Someone has revoked it. Run `pulumi up` again to make it anew.");
    const changes = tokenChanges(wanted, granted, token);
    const differing = Object.keys(changes);
    if (differing.length === 0 && token.mark === encodeMark(mark)) return token;
    if (written)
      throw new SteadyError("busy", `The change to ${differing.join(", ") || "its comment"} doesn't read back.`);
    await tokens.update(token, changes, encodeMark(mark));
  }
}
