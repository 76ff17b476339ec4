import { messageOf, SteadyError } from "../errors";
import { explain, log, withLog } from "../log";
import type { Severity } from "../operations/engine";
import type { BaseSpec, Call, Kind, Prior, Result } from "../operations/kind";
import type { Session } from "../operations/session";
import type { Forecast } from "../plan/forecast/forecast";
import { forecastText } from "../plan/forecast/text";
import { digest } from "../record/digest";
import { encodeState, type Properties, type State } from "../record/state";
import { argumentsIn, type Hidden, hiddenIn, nameIn } from "../schema/hidden";
import type { Parsed } from "../schema/parse";
import { asJson } from "../schema/paths";
import { refuseIfAny } from "../schema/problem";
import { duration } from "../schema/scalars";
import { SECOND } from "../time";
import { requireApproval } from "./approval";
import { credentialsIn, scrubber } from "./secrets";

const PROGRESS_EVERY = SECOND;

/** One request from the engine: its inputs in normal form, and the only way by which text gets back to the user. */
export class EngineRequest<Spec extends BaseSpec, Memory> {
  readonly hidden: Hidden;
  readonly name: string;
  readonly scrub: (text: string) => string;
  private sent: Promise<void> = Promise.resolve();
  private lastProgress = { at: -Infinity, subject: "" };

  /** `earlier` are the inputs that were last applied, whose secrets are still secrets. */
  constructor(
    private readonly kind: Kind<Spec, Memory>,
    private readonly session: Session,
    readonly inputs: Properties,
    earlier: Properties = {},
  ) {
    const own = hiddenIn(inputs);
    this.hidden = { ...own, secrets: [...new Set([...own.secrets, ...hiddenIn(earlier).secrets])] };
    this.name = nameIn(own.urn);
    this.scrub = scrubber([inputs, earlier], this.hidden.secrets, credentialsIn(session.env, session.platforms));
  }

  parse(inputs: Properties = this.inputs): Parsed<Spec> {
    return this.kind.schema(this.session.schemas).parse(argumentsIn(inputs));
  }

  prior(id: string, { inputs, memory, outputs }: State): Prior<Spec, Memory> {
    const spec = this.known(inputs);
    return { id, outputs, spec, memory: this.kind.memory(this.session.platformOf(spec.hypervisor)).parse(memory) };
  }

  /** The outputs to store. `inputs` are those that count as applied. */
  stateOf({ outputs, memory }: Result<Memory>, inputs: Properties, failed?: true): Properties {
    const platform = this.session.platformOf(this.known(inputs).hypervisor);
    return encodeState(this.kind.name, outputs, {
      inputs,
      memory: this.kind.memory(platform).parse(asJson(memory)),
      failed,
    });
  }

  /** For inputs that have passed `check`, and have no unknown part. */
  known(inputs: Properties = this.inputs): Spec {
    const { spec, problems } = this.parse(inputs);
    refuseIfAny(problems);
    return spec!;
  }

  call(spec: Spec, unknown: string[] = [], timeout?: string): Call<Spec> {
    const { session, hidden, name } = this;
    const allowed = timeout ? duration.safeParse(timeout).data : undefined;
    return {
      session,
      spec,
      unknown,
      hidden,
      name,
      owner: digest(hidden.urn),
      restartOverride: session.env.STEADYVM_RESTART,
      reporter: { progress: (text) => this.progress(text), warn: (text) => this.say("warning", text) },
      deadline: allowed && session.clock.now() + allowed,
      platform: session.platformOf(spec.hypervisor),
      hypervisor: async () => session.hypervisor(spec.hypervisor),
      requireApproval: (costs, state = "It was not touched.") => {
        // A report's paths are scrubbed too.
        const scrubbed = costs.map((cost) => ({ ...cost, path: this.scrub(cost.path) }));
        requireApproval(session, session.renamed.get(hidden.urn) ?? hidden.urn, scrubbed, state);
      },
    };
  }

  say(severity: Severity, text: string, forecast?: Forecast): void {
    this.sent = this.sent.then(() => this.session.engine.log(this.hidden.urn, severity, this.scrub(text), forecast));
  }

  /** Shows a forecast. It is sent even if it has no words, because `steadyvm report` takes a missing one for a fault. */
  foretell({ offline, ...forecast }: Forecast): void {
    const text = forecastText(forecast);
    const scrubbed = JSON.stringify(forecast, (key, value: unknown) =>
      typeof value === "string" && !["kind", "ends"].includes(key) ? this.scrub(value) : value,
    );
    log(() => `forecast: ${text || "no effect on any VM"}`);
    if (offline) this.say("info", forecastText({ offline }), { offline });
    if (text || !offline || forecast.makes || forecast.edits?.length)
      this.say(text ? "warning" : "info", text, JSON.parse(scrubbed) as Forecast);
  }

  /** A log that isn't a terminal prints every update as a line, so one that only counts on is held back. */
  private progress(text: string): void {
    const at = this.session.clock.now();
    const subject = text.replace(/[\d.]+/g, "");
    if (subject === this.lastProgress.subject && at - this.lastProgress.at < 5 * PROGRESS_EVERY) return;
    this.lastProgress = { at, subject };
    this.say("progress", text);
  }

  /** Does the work, delivers what was said, and turns any failure into a sentence with no secret and no stack trace. */
  async run<T>(verb: string, work: () => Promise<T>): Promise<T> {
    const subject = `${verb} ${this.kind.noun} ${JSON.stringify(this.name)}`;
    const explained = (): Promise<T> =>
      work().catch((error: unknown) => {
        const message = explain(error);
        log(`failed: ${message}`);
        throw error instanceof SteadyError ? error : new SteadyError("refused", message);
      });
    this.session.busy++;
    try {
      return await withLog(this.session.env, { subject, redact: this.scrub }, explained);
    } catch (error) {
      throw failure(`Could not ${subject}`, this.scrub(messageOf(error)), error);
    } finally {
      await this.sent;
      this.session.busy--;
    }
  }
}

/** Pulumi's own form for a failure that leaves a resource behind. */
export class RecordedFailure extends SteadyError {
  constructor(
    message: string,
    readonly id: string,
    readonly properties: Properties,
  ) {
    super("refused", message);
  }
}

export function failure(heading: string, detail: string, cause?: unknown): Error {
  const message = `${heading}. ${detail}`;
  const recorded = cause instanceof RecordedFailure && {
    id: cause.id,
    properties: cause.properties,
    reasons: [message],
  };
  // The SDK prints `${error}: ${error.stack}` beside the message that the engine shows.
  return Object.assign(new Error(message), recorded, { stack: `${heading}.`, toString: () => "steadyvm" });
}
