import { Abandoned } from "../apply/job";
import { TOKEN_RETRIES, updateToken } from "../apply/token";
import type { ObservedToken, TokenDriver, TokenPlace } from "../drivers/token-contract";
import { failedAs, SteadyError } from "../errors";
import { explain } from "../log";
import { DELETION } from "../plan/forecast/forecast";
import { diffToken, grantedEarlier, hasExpired, reasonToRotate, wantedSettings } from "../plan/resources/api-token";
import { type Diff, replacement } from "../plan/resources/declaration";
import { type TokenMemory, tokenMemory } from "../record/memory";
import { encodeTokenRecord, tokenRecordOn } from "../record/token-record";
import { retry } from "../retry";
import type { ApiTokenSpec } from "../schema/api-token";
import { overlaps } from "../schema/paths";
import { refuseIfAny } from "../schema/problem";
import { newClaim, remainsOf } from "./killed-creates";
import { type Call, type Kind, PartialFailure, type Prior, type Result } from "./kind";

type TokenCall = Call<ApiTokenSpec>;
type PriorToken = Prior<ApiTokenSpec, TokenMemory>;

export const tokenKind: Kind<ApiTokenSpec, TokenMemory> = {
  name: "apiToken",
  noun: "token",
  schema: (schemas) => schemas.apiToken,
  deletesFirst: () => false,

  memory: tokenMemory,

  async validate(call) {
    if (!["user", "name"].some((path) => overlaps(path, call.unknown))) await validate(call, placeFor(call, 1));
    return undefined;
  },
  diff,
  create,

  async update(call, prior) {
    const { owner, session } = call;
    const { place } = prior.memory.token;
    if (!(await look(call, prior)))
      throw new SteadyError("refused", "It is gone. Run `pulumi up` again to make it anew.");
    await validate(call, place);
    const [tokens, mark] = [await tokensOf(call), { owner, claim: claimOf(prior), finished: true }];
    const token = await retry(session.clock, TOKEN_RETRIES, () =>
      updateToken(tokens, place, wantedSettings(call), grantedEarlier(call, prior.spec), mark),
    );
    const stray = await strayBeside(call, prior);
    if (stray) await retry(session.clock, TOKEN_RETRIES, () => tokens.revoke(stray));
    return { ...prior, memory: { ...prior.memory, token } };
  },

  async read(call, prior) {
    const token = await look(call, prior);
    return token && { ...prior, memory: { ...prior.memory, token } };
  },

  async delete(call, prior) {
    const tokens = await tokensOf(call);
    await retry(call.session.clock, TOKEN_RETRIES, async () => {
      const token = await look(call, prior);
      if (!token) return;
      call.requireApproval([DELETION]);
      await tokens.revoke(token);
    });
  },
};

async function tokensOf(call: TokenCall): Promise<TokenDriver> {
  const { tokens, label } = (await call.hypervisor()).driver;
  if (!tokens) throw new SteadyError("refused", `${label} has no API tokens.`);
  return tokens;
}

function placeFor({ spec, name }: TokenCall, attempt: number): TokenPlace {
  return { user: spec.user, name: (spec.name ?? name) + (attempt > 1 ? `-${attempt}` : "") };
}

function claimOf({ id }: PriorToken): string {
  return id.slice(id.lastIndexOf("/") + 1);
}

async function validate(call: TokenCall, place: TokenPlace): Promise<void> {
  const past = hasExpired(call.spec, call.session.clock.now());
  refuseIfAny([
    ...(past ? [{ path: "expires", message: "has passed, so the token doesn't work. Give a later date" }] : []),
    ...(await (await tokensOf(call)).validate(place, wantedSettings(call, true))),
  ]);
}

/** A token of that name with another mark, or none, was made by someone else, and has another secret. */
async function look(call: TokenCall, prior: PriorToken): Promise<ObservedToken | undefined> {
  const token = await (await tokensOf(call)).observe(prior.memory.token.place);
  if (!token) await (await call.hypervisor()).confirmGone(prior.memory.cluster);
  return token && tokenRecordOn(token)?.claim === claimOf(prior) ? token : undefined;
}

async function diff(call: TokenCall, prior: PriorToken, fromState: boolean): Promise<Diff> {
  const rotation = reasonToRotate(call, prior.spec);
  if (rotation) return replacement(rotation, false);

  const now = call.session.clock.now();
  const token = fromState ? prior.memory.token : await look(call, prior);
  const result = diffToken(call, prior.spec, token, now);
  if (fromState || !token || result.replace) return result;
  if ((result.forecast ?? hasExpired(token, now)) && !call.hidden.waits) await validate(call, token.place);
  return { ...result, changes: result.changes || (await strayBeside(call, prior)) !== undefined };
}

/** The first name that is free, or held by what a killed run left, whose secret nobody has. */
async function nextPlace(call: TokenCall, own?: string): Promise<{ place: TokenPlace; stray?: ObservedToken }> {
  const tokens = await tokensOf(call);
  for (let attempt = 1; ; attempt++) {
    const place = placeFor(call, attempt);
    const stray = await tokens.observe(place);
    const mark = stray && tokenRecordOn(stray);
    if (!stray) return { place };
    if (!mark || mark.claim === own) continue;
    if ((mark.owner === call.owner && !mark.finished) || (await remainsOf(call)).isUnstored(mark.claim))
      return { place, stray };
  }
}

/** From a rotation that was killed, and then called off. */
async function strayBeside(call: TokenCall, prior: PriorToken): Promise<ObservedToken | undefined> {
  return (await nextPlace(call, claimOf(prior))).stray;
}

/** Revokes what a killed create has left under a name that the program no longer gives. */
async function revokeRenamed(call: TokenCall): Promise<void> {
  for (const name of (await remainsOf(call)).names.slice(1)) {
    const { stray } = await nextPlace({ ...call, spec: { ...call.spec, name } });
    if (stray) await (await tokensOf(call)).revoke(stray);
  }
}

/** A rotation makes the new token beside the old one. */
async function create(call: TokenCall): Promise<Result<TokenMemory>> {
  const { owner, session } = call;
  const tokens = await tokensOf(call);
  const settings = wantedSettings(call, true);
  await validate(call, placeFor(call, 1));
  const cluster = await (await call.hypervisor()).identity();
  const mark = { owner, claim: newClaim(call), finished: false };

  const { made, secrets } = await retry(session.clock, TOKEN_RETRIES, async () => {
    await revokeRenamed(call);
    const { place, stray } = await nextPlace(call);
    if (stray) await tokens.revoke(stray);
    try {
      const created = await tokens.create(place, settings, encodeTokenRecord(mark));
      return { secrets: created, made: await updateToken(tokens, place, settings, [], mark) };
    } catch (error) {
      const half = failedAs(error, "unreachable") ? undefined : await tokens.observe(place).catch(() => undefined);
      if (half && tokenRecordOn(half)?.claim === mark.claim) await tokens.revoke(half).catch(() => {});
      throw error;
    }
  });

  const resultOf = (token: ObservedToken): Result<TokenMemory> => ({
    id: `${token.id}/${mark.claim}`,
    outputs: { tokenId: token.id, ...secrets },
    memory: { cluster, token },
  });
  if (await session.isAbandoned()) throw new Abandoned();
  try {
    return resultOf(
      await retry(session.clock, TOKEN_RETRIES, () =>
        updateToken(tokens, made.place, settings, [], { ...mark, finished: true }),
      ),
    );
  } catch (error) {
    throw new PartialFailure(`${explain(error)} The token works. Run \`pulumi up\` again.`, resultOf(made));
  }
}
