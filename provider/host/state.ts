import { SteadyError } from "../errors";
import { APPLIED_KEY, type Hidden, HIDDEN_KEY, type KindName, loaderFor } from "../schema/hidden";
import { asJson, overlaps } from "../schema/paths";
import type { Properties, Result } from "./kind";
import { asSecret } from "./secrets";

const FORMAT = 1;
/** The engine encrypts an output only if a secret input has the same name, and these hold what `nics` declares. */
const FROM_NICS = ["ipv4", "ipv6", "interfaces"];

/** Inputs are kept as typed, because a program that one release accepted is accepted by every later one. */
export interface Applied<Memory> {
  inputs: Properties;
  memory: Memory;
}

export function encodeState<Memory>(
  kind: KindName,
  inputs: Properties,
  { outputs, memory }: Result<Memory>,
): Properties {
  const { __provider: _loader, ...typed } = inputs;
  const applied = JSON.stringify({ inputs: typed, memory } satisfies Applied<Memory>);
  const { secrets = [] } = (inputs[HIDDEN_KEY] ?? {}) as Partial<Hidden>;
  const derived = overlaps("nics", secrets) ? FROM_NICS.filter((key) => outputs[key] !== undefined) : [];
  const guarded = Object.fromEntries(derived.map((key) => [key, asSecret(outputs[key])]));
  return asJson({ ...outputs, ...guarded, format: FORMAT, [APPLIED_KEY]: applied, __provider: loaderFor(kind) });
}

export function decodeState<Memory>(stored: Properties): Applied<Memory> & { outputs: Properties } {
  const { format, [APPLIED_KEY]: applied, __provider: _loader, ...outputs } = stored;
  if (Number(format) > FORMAT) {
    const versions = `format ${Number(format)}, and this release reads up to ${FORMAT}`;
    throw new SteadyError("refused", `Its state is in ${versions}. Nothing was touched. Upgrade pulumi-steadyvm.`);
  }
  if (typeof applied !== "string") {
    throw new SteadyError(
      "refused",
      "Its state wasn't written by pulumi-steadyvm. To take over an existing VM, use adopt.",
    );
  }
  return { ...(JSON.parse(applied) as Applied<Memory>), outputs };
}
