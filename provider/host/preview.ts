import { failedAs, messageOf, type SteadyError } from "../errors";
import { explain } from "../log";
import type { BaseSpec, Call, Kind, Prior } from "../operations/kind";
import { because, type Cost, type Forecast } from "../plan/forecast/forecast";
import { describeEdits } from "../plan/forecast/edits";
import { forecastText } from "../plan/forecast/text";
import { type Diff, replacement } from "../plan/resources/declaration";
import type { KindName } from "../record/loader";
import type { Applied } from "../record/state";
import { APPLIED_KEY, hiddenIn, isOffline } from "../schema/hidden";
import { UNKNOWN } from "../schema/parse";
import { asJson, differingPaths, overlaps, splitPath } from "../schema/paths";
import type { EngineRequest } from "./request";

// The two calls of a preview: `check` for a new resource, and `diff` for one that exists.

export interface DiffResult {
  changes: boolean;
  replaces?: string[];
  deleteBeforeReplace?: boolean;
}

export function isSilence(error: unknown): error is SteadyError {
  return failedAs(error, "unreachable", "timeout", "busy");
}

/** Gives the reason why the resource can't be made, if there is one. */
export async function validateNew<Spec extends BaseSpec, Memory>(
  kind: Kind<Spec, Memory>,
  request: EngineRequest<Spec, Memory>,
  call: Call<Spec>,
): Promise<string | undefined> {
  let forecast: Forecast | undefined;
  try {
    if (isOffline(call.session.env)) forecast = { offline: true };
    else if (overlaps("hypervisor", call.unknown)) forecast = kind.unseen?.(request.inputs);
    else forecast = await (await call.hypervisor()).consult(() => kind.validate(call));
  } catch (error) {
    if (isSilence(error)) forecast = { unchecked: error.message };
    else if (!failedAs(error, "refused") || !call.hidden.waits) return explain(error);
    else {
      const note = `may fail, unless a resource that it depends on sees to this: ${error.message}`;
      forecast = { ...kind.unseen?.(request.inputs), notes: [note] };
    }
  }
  // Only a preview has no claim yet.
  const makes = call.hidden.claim === UNKNOWN ? kind.describe?.(call) : undefined;
  if (forecast ?? makes) request.foretell({ ...forecast, makes });
  return undefined;
}

export async function diffResource<Spec extends BaseSpec, Memory>(
  kind: Kind<Spec, Memory>,
  request: EngineRequest<Spec, Memory>,
  prior: Prior<Spec, Memory>,
  { inputs: earlier, failed }: Applied,
): Promise<DiffResult> {
  const { unknown, spec: declared } = request.parse();
  // A token that is being rotated is unknown, and the old one still works.
  const standIn = overlaps("hypervisor", unknown) && { hypervisor: earlier.hypervisor };
  const spec = (standIn ? request.parse({ ...request.inputs, ...standIn }).spec : declared) ?? prior.spec;
  const call = request.call(spec, unknown);
  const changed = [...differingPaths(asJson(prior.spec), asJson(spec)), ...unknown];
  const { urn, secrets, timeouts } = hiddenIn(request.inputs);
  const before = hiddenIn(earlier);
  const needsStoring = differingPaths(
    [urn, secrets, timeouts.delete],
    [before.urn, before.secrets, before.timeouts.delete],
  );
  const inputsDiffer = changed.length + needsStoring.length > 0;

  const requested = changed.find((path) => overlaps(path, call.hidden.replaceOnChanges));
  const {
    changes,
    replace,
    isBack,
    forecast = {},
  } = requested
    ? replacement(because(requested, `${requested} is in replaceOnChanges`), kind.deletesFirst(prior.spec))
    : await diffOnHypervisor(kind, call, prior, inputsDiffer);

  const isDue = changes || (inputsDiffer && !(isBack && needsStoring.length === 0));
  const edits = describeEdits(call, prior.spec, changed, forecast);
  if (isDue || failed || forecastText(forecast)) request.foretell({ ...forecast, edits });
  if (urn !== before.urn) call.session.renamed.set(before.urn, urn);
  call.requireApproval(knownCosts(kind, forecast));
  if (!replace) return { changes: isDue };
  return {
    changes: true,
    replaces: [splitPath(replace.path)[0] ?? APPLIED_KEY],
    deleteBeforeReplace: replace.deleteFirst,
  };
}

/** An unknown value may turn out to cost nothing, so it waits for the update. A new `PowerState` replaces no VM. */
function knownCosts({ name }: { name: KindName }, { hazards = [] }: Forecast): Cost[] {
  return hazards.filter(({ kind, unknown }) => !unknown && !(kind === "replace" && name === "powerState"));
}

/** A diff that throws ends the whole run, so a hypervisor that doesn't answer fails only its own updates. */
async function diffOnHypervisor<Spec extends BaseSpec, Memory>(
  kind: Kind<Spec, Memory>,
  call: Call<Spec>,
  prior: Prior<Spec, Memory>,
  inputsDiffer: boolean,
): Promise<Diff> {
  const fromState = async (why: Forecast): Promise<Diff> => {
    const diff = await kind.diff(call, prior, true);
    return { ...diff, forecast: { ...diff.forecast, ...why } };
  };
  if (isOffline(call.session.env)) return fromState({ offline: true });
  try {
    return await (await call.hypervisor()).consult(() => kind.diff(call, prior, false));
  } catch (error) {
    const staleLogin = failedAs(error, "denied") && overlaps("hypervisor", call.unknown);
    if (!isSilence(error) && !staleLogin) throw error;
    if (call.spec.hypervisor.onUnreachable === "skip" && !inputsDiffer) {
      return { changes: false, forecast: { unchecked: `${messageOf(error)} It is passed over.` } };
    }
    const unchecked = messageOf(error) + (staleLogin ? "" : " An update fails unless it answers by then.");
    return { ...(await fromState({ unchecked })), changes: true };
  }
}
