import type { ObservedToken, TokenDriver, TokenPlace, TokenSettings } from "../drivers/token-contract";
import { SteadyError } from "../errors";
import { tokenChanges } from "../plan/resources/api-token";
import { encodeTokenRecord, type TokenRecord } from "../record/token-record";
import type { RetryPolicy } from "../retry";
import type { Permission } from "../schema/api-token";
import { SECOND } from "../time";

export const TOKEN_RETRIES: RetryPolicy = { tries: 4, firstPause: SECOND / 2 };

/** Writes what differs, and confirms it by reading it back. */
export async function updateToken(
  tokens: TokenDriver,
  place: TokenPlace,
  wanted: TokenSettings,
  granted: Permission[],
  mark: TokenRecord,
): Promise<ObservedToken> {
  for (let written = false; ; written = true) {
    const token = await tokens.observe(place);
    if (!token) throw new SteadyError("refused", "Someone has revoked it. Run `pulumi up` again to make it anew.");
    const changes = tokenChanges(wanted, granted, token);
    const differing = Object.keys(changes);
    if (differing.length === 0 && token.mark === encodeTokenRecord(mark)) return token;
    if (written)
      throw new SteadyError("busy", `The change to ${differing.join(", ") || "its comment"} doesn't read back.`);
    await tokens.update(token, changes, encodeTokenRecord(mark));
  }
}
