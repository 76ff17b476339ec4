import { messageOf, SteadyError } from "../errors";
import { type BaseSpec, type Call, type Kind, PartialFailure, type Result } from "../operations/kind";
import type { Session } from "../operations/session";
import { decodeState, type Properties, type State } from "../record/state";
import { argumentsIn, type Hidden, HIDDEN_KEY, hiddenIn, isOffline } from "../schema/hidden";
import { fileProblems } from "./file-contents";
import { diffResource, type DiffResult, isSilence, validateNew } from "./preview";
import { EngineRequest, failure, RecordedFailure } from "./request";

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

export function providerFor<Spec extends BaseSpec, Memory>(kind: Kind<Spec, Memory>, session: () => Session): Provider {
  const open = (inputs: Properties, earlier?: Properties): EngineRequest<Spec, Memory> =>
    new EngineRequest(kind, session(), inputs, earlier);

  function stateIn(stored: Properties): State {
    try {
      return decodeState(stored);
    } catch (error) {
      throw failure(`Could not read a ${kind.noun}`, messageOf(error));
    }
  }

  /** A failed update keeps the old inputs as the last applied ones, as the engine does. */
  async function write(
    request: EngineRequest<Spec, Memory>,
    onFailure: Properties,
    work: Promise<Result<Memory>>,
  ): Promise<{ id: string; outs: Properties }> {
    try {
      const result = await work;
      return { id: result.id, outs: request.stateOf(result, request.inputs) };
    } catch (error) {
      if (!(error instanceof PartialFailure)) throw error;
      const { result } = error as PartialFailure<Memory>;
      throw new RecordedFailure(error.message, result.id, request.stateOf(result, onFailure, true));
    }
  }

  return {
    check(olds, news) {
      const request = open(news);
      const isNew = Object.keys(argumentsIn(olds)).length === 0;
      return request.run("check", async () => {
        const inputs = inputsToStore(session(), news, isNew);
        const { spec, unknown, problems } = request.parse();
        problems.push(...(await fileProblems(argumentsIn(news), argumentsIn(olds))));
        const failures = problems.map(({ path, message }) => ({
          property: "",
          reason: request.scrub(`${path}: ${message}.`),
        }));
        // The engine asks for no diff of a new resource, so this is the only look that its preview gets.
        if (failures.length === 0 && isNew) {
          const refusal = spec && (await validateNew(kind, request, request.call(spec, unknown)));
          if (refusal) failures.push({ property: "", reason: request.scrub(refusal) });
          const unseen = !spec && kind.unseen?.(news);
          if (unseen) request.foretell(unseen);
        }
        return { inputs, failures };
      });
    },

    async diff(id, olds, news) {
      const state = stateIn(olds);
      const request = open(news, state.inputs);
      return request.run("plan", () => diffResource(kind, request, request.prior(id, state), state));
    },

    create(inputs) {
      const request = open(inputs);
      const call = (): Call<Spec> => online(request.call(request.known(), [], request.hidden.timeouts.create));
      return request.run("create", async () => write(request, inputs, kind.create(call())));
    },

    async update(id, olds, news) {
      const state = stateIn(olds);
      const request = open(news, state.inputs);
      const call = (): Call<Spec> => online(request.call(request.known(), [], request.hidden.timeouts.update));
      // These two say how to reach it and how to delete it, which holds whether or not the update does.
      const onFailure = { ...state.inputs, hypervisor: news.hypervisor, onDelete: news.onDelete };
      return request.run("update", async () =>
        write(request, onFailure, kind.update(call(), request.prior(id, state))),
      );
    },

    async read(id, stored) {
      const state = stateIn(stored);
      const request = open(state.inputs);
      return request.run("refresh", async () => {
        const prior = request.prior(id, state);
        const { failed } = state;
        try {
          const result = await kind.read(online(request.call(prior.spec)), prior);
          return result ? { id, props: request.stateOf(result, request.inputs, failed) } : {};
        } catch (error) {
          if (!isSilence(error) || prior.spec.hypervisor.onUnreachable !== "skip") throw error;
          request.foretell({ unchecked: `${error.message} It is passed over.` });
          return { id, props: request.stateOf(prior, request.inputs, failed) };
        }
      });
    },

    async delete(id, stored) {
      const state = stateIn(stored);
      const request = open(state.inputs);
      return request.run("delete", async () => {
        const prior = request.prior(id, state);
        await kind.delete(online(request.call(prior.spec, [], request.hidden.timeouts.delete)), prior);
      });
    },
  };
}

/** Three hidden inputs differ from run to run. They are kept out of state, and out of a saved plan. */
function inputsToStore(session: Session, news: Properties, isNew: boolean): Properties {
  const { claim, readySince, knownSince, ...lasting } = (news[HIDDEN_KEY] ?? {}) as Partial<Hidden>;
  if (claim) session.claims.add(claim);
  if (readySince) session.readySince.set(hiddenIn(news).urn, readySince);
  if (knownSince) session.knownSince.set(hiddenIn(news).urn, knownSince);
  return { ...news, [HIDDEN_KEY]: isNew && claim ? { ...lasting, claim } : lasting };
}

function online<Spec>(call: Call<Spec>): Call<Spec> {
  if (call.session.cancelled) throw new SteadyError("refused", "The run was cancelled. Nothing was changed.");
  if (!isOffline(call.session.env)) return call;
  throw new SteadyError("refused", "STEADYVM_OFFLINE is for previews only. Nothing was changed. Unset it.");
}
