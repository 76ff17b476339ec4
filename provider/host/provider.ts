import { failedAs, messageOf, SteadyError } from "../errors";
import { explain } from "../log";
import { NOT_CHECKED, OFFLINE_NOTE } from "../reconcile/wording";
import { APPLIED_KEY, isOffline } from "../schema/hidden";
import { asJson, differingPaths, overlaps } from "../schema/paths";
import { argumentsIn, Exchange, failure, hiddenIn, RecordedFailure } from "./exchange";
import { fileProblems } from "./file-contents";
import {
  type BaseSpec,
  type Call,
  type Kind,
  PartialFailure,
  type Prior,
  type Properties,
  type Result,
  type Verdict,
} from "./kind";
import type { Session } from "./session";
import { decodeState, encodeState } from "./state";

/** What Pulumi's dynamic provider host calls. */
export interface Provider {
  check(
    olds: Properties,
    news: Properties,
  ): Promise<{ inputs: Properties; failures: { property: string; reason: string }[] }>;
  diff(id: string, olds: Properties, news: Properties): Promise<DiffResult>;
  create(inputs: Properties): Promise<{ id: string; outs: Properties }>;
  update(id: string, olds: Properties, news: Properties): Promise<{ outs: Properties }>;
  read(id: string, stored: Properties): Promise<{ id?: string; props?: Properties }>;
  delete(id: string, stored: Properties): Promise<void>;
}

interface DiffResult {
  changes: boolean;
  replaces?: string[];
  deleteBeforeReplace?: boolean;
}

export function providerFor<Spec extends BaseSpec, Memory>(kind: Kind<Spec, Memory>, session: () => Session): Provider {
  const open = (inputs: Properties, earlier?: Properties): Exchange<Spec, Memory> =>
    new Exchange(kind, session(), inputs, earlier);

  function appliedIn(stored: Properties): Properties {
    try {
      return decodeState(stored).inputs;
    } catch (error) {
      throw failure(`Could not read a ${kind.noun}`, messageOf(error));
    }
  }

  /** A failed update keeps the old inputs as the last applied ones, as the engine does. */
  async function write(
    inputs: Properties,
    onFailure: Properties,
    work: Promise<Result<Memory>>,
  ): Promise<{ id: string; outs: Properties }> {
    try {
      const result = await work;
      return { id: result.id, outs: encodeState(kind.name, inputs, result) };
    } catch (error) {
      if (!(error instanceof PartialFailure)) throw error;
      const { result } = error as PartialFailure<Memory>;
      throw new RecordedFailure(error.message, result.id, encodeState(kind.name, onFailure, result));
    }
  }

  return {
    check(olds, news) {
      const exchange = open(news);
      return exchange.run("check", async () => {
        const { spec, unknown, problems } = exchange.parse();
        problems.push(...(await fileProblems(argumentsIn(news), argumentsIn(olds))));
        const failures = problems.map(({ path, message }) => ({
          property: "",
          reason: exchange.scrub(`${path}: ${message}.`),
        }));
        // The engine asks for no diff of a new resource, so this is the only look that its preview gets.
        if (spec && failures.length === 0 && Object.keys(argumentsIn(olds)).length === 0) {
          const refusal = await vetNew(kind, exchange, exchange.call(spec, unknown));
          if (refusal) failures.push({ property: "", reason: exchange.scrub(refusal) });
        }
        return { inputs: news, failures };
      });
    },

    async diff(id, olds, news) {
      const earlier = appliedIn(olds);
      const exchange = open(news, earlier);
      return exchange.run("plan", () => diff(kind, exchange, exchange.prior(id, olds), earlier));
    },

    create(inputs) {
      const exchange = open(inputs);
      const call = (): Call<Spec> => online(exchange.call(exchange.known(), [], exchange.hidden.timeouts.create));
      return exchange.run("create", async () => write(inputs, inputs, kind.create(call())));
    },

    async update(id, olds, news) {
      const earlier = appliedIn(olds);
      const exchange = open(news, earlier);
      const call = (): Call<Spec> => online(exchange.call(exchange.known(), [], exchange.hidden.timeouts.update));
      // These two say how to reach it and how to delete it, which holds whether or not the update does.
      const onFailure = { ...earlier, hypervisor: news.hypervisor, onDelete: news.onDelete };
      return exchange.run("update", async () => write(news, onFailure, kind.update(call(), exchange.prior(id, olds))));
    },

    async read(id, stored) {
      const exchange = open(appliedIn(stored));
      return exchange.run("refresh", async () => {
        const prior = exchange.prior(id, stored);
        try {
          const result = await kind.read(online(exchange.call(prior.spec)), prior);
          return result ? { id, props: encodeState(kind.name, exchange.inputs, result) } : {};
        } catch (error) {
          if (!isSilence(error) || prior.spec.hypervisor.onUnreachable !== "skip") throw error;
          exchange.say("warning", `${NOT_CHECKED} ${error.message} It is passed over.`);
          return { id, props: encodeState(kind.name, exchange.inputs, prior) };
        }
      });
    },

    async delete(id, stored) {
      const exchange = open(appliedIn(stored));
      return exchange.run("delete", async () => {
        const prior = exchange.prior(id, stored);
        await kind.delete(online(exchange.call(prior.spec, [], exchange.hidden.timeouts.delete)), prior);
      });
    },
  };
}

function isSilence(error: unknown): error is SteadyError {
  return failedAs(error, "unreachable", "timeout", "busy");
}

function online<Spec>(call: Call<Spec>): Call<Spec> {
  if (!isOffline(call.session.env)) return call;
  throw new SteadyError("refused", "STEADYVM_OFFLINE is for previews only. Nothing was changed. Unset it.");
}

async function vetNew<Spec extends BaseSpec, Memory>(
  kind: Kind<Spec, Memory>,
  exchange: Exchange<Spec, Memory>,
  call: Call<Spec>,
): Promise<string | undefined> {
  if (isOffline(call.session.env)) exchange.say("info", OFFLINE_NOTE);
  if (isOffline(call.session.env) || overlaps("hypervisor", call.unknown)) return undefined;
  try {
    const forecast = await (await call.hypervisor()).consult(() => kind.vet(call));
    if (forecast) exchange.say("warning", forecast);
  } catch (error) {
    if (isSilence(error)) exchange.say("warning", `${NOT_CHECKED} ${error.message}`);
    else if (!failedAs(error, "refused") || !call.hidden.waits) return explain(error);
    else exchange.say("warning", `may fail, unless a resource that it depends on sees to this: ${error.message}`);
  }
  return undefined;
}

async function diff<Spec extends BaseSpec, Memory>(
  kind: Kind<Spec, Memory>,
  exchange: Exchange<Spec, Memory>,
  prior: Prior<Spec, Memory>,
  earlier: Properties,
): Promise<DiffResult> {
  const { unknown, spec: declared } = exchange.parse();
  // A token that is being rotated is unknown, and the old one still works.
  const standIn = overlaps("hypervisor", unknown) && { hypervisor: earlier.hypervisor };
  const spec = (standIn ? exchange.parse({ ...exchange.inputs, ...standIn }).spec : declared) ?? prior.spec;
  const call = exchange.call(spec, unknown);
  const changed = [...differingPaths(asJson(prior.spec), asJson(spec)), ...unknown];
  const { urn, secrets, timeouts } = hiddenIn(exchange.inputs);
  const before = hiddenIn(earlier);
  const needsStoring = differingPaths(
    [urn, secrets, timeouts.delete],
    [before.urn, before.secrets, before.timeouts.delete],
  );
  const inputsDiffer = changed.length + needsStoring.length > 0;

  const requested = changed.find((path) => overlaps(path, call.hidden.replaceOnChanges));
  const verdict: Verdict = requested
    ? {
        changes: true,
        replace: {
          path: requested,
          because: `${requested} is in replaceOnChanges`,
          deleteFirst: kind.deletesFirst(prior.spec),
        },
      }
    : await judge(kind, exchange, call, prior, inputsDiffer);

  const { replace, forecast } = verdict;
  const text = [replace && `will replace: ${replace.because}.`, forecast].filter(Boolean).join("\n");
  if (text) exchange.say("warning", text);
  if (!replace) return { changes: verdict.changes || inputsDiffer };
  return {
    changes: true,
    replaces: [replace.path.split(/[.[]/)[0] ?? APPLIED_KEY],
    deleteBeforeReplace: replace.deleteFirst,
  };
}

/** A diff that throws ends the whole run, so a hypervisor that doesn't answer fails only its own updates. */
async function judge<Spec extends BaseSpec, Memory>(
  kind: Kind<Spec, Memory>,
  exchange: Exchange<Spec, Memory>,
  call: Call<Spec>,
  prior: Prior<Spec, Memory>,
  inputsDiffer: boolean,
): Promise<Verdict> {
  if (isOffline(call.session.env)) {
    exchange.say("info", OFFLINE_NOTE);
    return kind.diff(call, prior, true);
  }
  try {
    return await (await call.hypervisor()).consult(() => kind.diff(call, prior, false));
  } catch (error) {
    const staleLogin = failedAs(error, "denied") && overlaps("hypervisor", call.unknown);
    if (!isSilence(error) && !staleLogin) throw error;
    const passOver = call.spec.hypervisor.onUnreachable === "skip" && !inputsDiffer;
    const outlook = passOver ? "It is passed over." : staleLogin ? "" : "An update fails unless it answers by then.";
    exchange.say("warning", `${NOT_CHECKED} ${messageOf(error)} ${outlook}`.trim());
    return passOver ? { changes: false } : { ...(await kind.diff(call, prior, true)), changes: true };
  }
}
