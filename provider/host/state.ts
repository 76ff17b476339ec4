import { SteadyError } from "../errors";
import { APPLIED_KEY, type KindName, loaderFor } from "../spec/hidden";
import { asJson } from "../spec/paths";
import type { Properties, Result } from "./kind";

const FORMAT = 1;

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
  return asJson({ ...outputs, format: FORMAT, [APPLIED_KEY]: applied, __provider: loaderFor(kind) });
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
