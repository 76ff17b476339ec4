import { isDeepStrictEqual } from "node:util";
import type { ObservedToken, TokenDriver, TokenPlace, TokenSettings } from "../drivers/token-contract";
import { failedAs, SteadyError } from "../errors";
import { explain } from "../log";
import { randomId } from "../reconcile/record";
import { encodeMark, markOn, settleToken, TOKEN_RETRIES, tokenChanges } from "../reconcile/token";
import { retry } from "../retry";
import { type ApiTokenSpec, tokenIdentity, tokenSettings } from "../schema/api-token";
import { namesIn } from "../schema/declare";
import { overlaps } from "../schema/paths";
import { refuseIfAny } from "../schema/problem";
import { type Call, type Kind, PartialFailure, type Prior, type Result, type Verdict } from "./kind";

interface TokenMemory {
  cluster: string;
  token: ObservedToken;
}

type TokenCall = Call<ApiTokenSpec>;
type PriorToken = Prior<ApiTokenSpec, TokenMemory>;

export const tokenKind: Kind<ApiTokenSpec, TokenMemory> = {
  name: "apiToken",
  noun: "token",
  schema: (schemas) => schemas.apiToken,
  deletesFirst: () => false,

  async vet(call) {
    if (!["user", "name"].some((path) => overlaps(path, call.unknown))) await vet(call, placeFor(call, 1));
    return undefined;
  },
  diff,
  create,

  async update(call, prior) {
    const { owner, session } = call;
    const { place } = prior.memory.token;
    if (!(await look(call, prior)))
      throw new SteadyError("refused", "It is gone. Run `pulumi up` again to make it anew.");
    await vet(call, place);
    const [tokens, mark] = [await tokensOf(call), { owner, claim: claimOf(prior), finished: true }];
    const token = await retry(session.clock, TOKEN_RETRIES, () =>
      settleToken(tokens, place, wanted(call), granted(call, prior), mark),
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
      if (token) await tokens.revoke(token);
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

function wanted({ spec, hidden, unknown }: TokenCall, creating = false): TokenSettings {
  const untouched = [...unknown, ...(creating ? [] : hidden.ignoreChanges)];
  const managed = namesIn(tokenSettings).filter((key) => !overlaps(key, untouched));
  return Object.fromEntries(managed.map((key) => [key, spec[key]]));
}

function granted({ hidden, unknown }: TokenCall, prior: PriorToken): NonNullable<TokenSettings["permissions"]> {
  return overlaps("permissions", [...unknown, ...hidden.ignoreChanges]) ? [] : (prior.spec.permissions ?? []);
}

async function vet(call: TokenCall, place: TokenPlace): Promise<void> {
  const { expires } = call.spec;
  const past = expires && expires * 1000 <= call.session.clock.now();
  refuseIfAny([
    ...(past ? [{ path: "expires", message: "has passed, so the token doesn't work. Give a later date" }] : []),
    ...(await (await tokensOf(call)).vet(place, wanted(call, true))),
  ]);
}

/** A token of that name with another mark, or none, was made by someone else, and has another secret. */
async function look(call: TokenCall, prior: PriorToken): Promise<ObservedToken | undefined> {
  const token = await (await tokensOf(call)).observe(prior.memory.token.place);
  if (!token) await (await call.hypervisor()).confirmGone(prior.memory.cluster);
  return token && markOn(token)?.claim === claimOf(prior) ? token : undefined;
}

async function diff(call: TokenCall, prior: PriorToken, fromState: boolean): Promise<Verdict> {
  const { spec, unknown, session } = call;
  const rotate = (path: string, because: string): Verdict => ({
    changes: true,
    replace: { path, because, deleteFirst: false },
  });
  const changed = namesIn(tokenIdentity).find(
    (path) => overlaps(path, unknown) || !isDeepStrictEqual(spec[path], prior.spec[path]),
  );
  if (changed)
    return rotate(
      changed,
      `${changed} ${overlaps(changed, unknown) ? "(not known yet) may change" : "has changed"}, so the token is rotated`,
    );

  const token = fromState ? prior.memory.token : await look(call, prior);
  if (!token) return rotate("name", "the token is gone (drift)");
  const expired = Boolean(token.expires && token.expires * 1000 <= session.clock.now());
  if (expired && spec.expires === undefined) return rotate("expires", "the token has expired (drift)");

  const differing = Object.keys(tokenChanges(wanted(call), granted(call, prior), token)) as (keyof TokenSettings)[];
  if (!fromState && (differing.length > 0 || expired) && !call.hidden.waits) await vet(call, token.place);
  const reasons = differing.map((key) => key + (isDeepStrictEqual(spec[key], prior.spec[key]) ? " (drift)" : ""));
  const mark = markOn(token);
  const stray = fromState ? undefined : await strayBeside(call, prior);
  return {
    changes: differing.length > 0 || mark?.owner !== call.owner || !mark.finished || stray !== undefined,
    forecast: differing.length > 0 ? `will change live: ${reasons.join(", ")}. The secret stays.` : undefined,
  };
}

/** The first name that is free, or held by what a killed run left, whose secret nobody has. */
async function nextPlace(call: TokenCall, own?: string): Promise<{ place: TokenPlace; stray?: ObservedToken }> {
  const tokens = await tokensOf(call);
  for (let attempt = 1; ; attempt++) {
    const place = placeFor(call, attempt);
    const stray = await tokens.observe(place);
    const mark = stray && markOn(stray);
    if (!stray || (mark?.owner === call.owner && !mark.finished && mark.claim !== own)) return { place, stray };
  }
}

/** From a rotation that was killed, and then called off. */
async function strayBeside(call: TokenCall, prior: PriorToken): Promise<ObservedToken | undefined> {
  return (await nextPlace(call, claimOf(prior))).stray;
}

/** A rotation makes the new token beside the old one. */
async function create(call: TokenCall): Promise<Result<TokenMemory>> {
  const { owner, session } = call;
  const tokens = await tokensOf(call);
  const settings = wanted(call, true);
  await vet(call, placeFor(call, 1));
  const cluster = await (await call.hypervisor()).identity();
  const mark = { owner, claim: randomId(), finished: false };

  const { made, secrets } = await retry(session.clock, TOKEN_RETRIES, async () => {
    const { place, stray } = await nextPlace(call);
    if (stray) await tokens.revoke(stray);
    try {
      const created = await tokens.create(place, settings, encodeMark(mark));
      return { secrets: created, made: await settleToken(tokens, place, settings, [], mark) };
    } catch (error) {
      const half = failedAs(error, "unreachable") ? undefined : await tokens.observe(place).catch(() => undefined);
      if (half && markOn(half)?.claim === mark.claim) await tokens.revoke(half).catch(() => {});
      throw error;
    }
  });

  const resultOf = (token: ObservedToken): Result<TokenMemory> => ({
    id: `${token.id}/${mark.claim}`,
    outputs: { tokenId: token.id, ...secrets },
    memory: { cluster, token },
  });
  if (!(await session.engine.isAlive())) throw new SteadyError("refused", "Pulumi has gone away.");
  try {
    return resultOf(
      await retry(session.clock, TOKEN_RETRIES, () =>
        settleToken(tokens, made.place, settings, [], { ...mark, finished: true }),
      ),
    );
  } catch (error) {
    throw new PartialFailure(`${explain(error)} The token works. Run \`pulumi up\` again.`, resultOf(made));
  }
}
