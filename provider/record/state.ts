// A resource's outputs as Pulumi stores them.
import { z } from "zod";
import { SteadyError } from "../errors";
import { APPLIED_KEY, hiddenIn } from "../schema/hidden";
import { asJson, overlaps } from "../schema/paths";
import { type KindName, loaderFor } from "./loader";

export type Properties = Record<string, unknown>;

/** The engine encrypts an output only if a secret input has the same name, and these hold what `nics` declares. */
const FROM_NICS = ["ipv4", "ipv6", "interfaces"];

const format1 = z.object({
  /** As typed, because a program that one release accepted is accepted by every later one. */
  inputs: z.record(z.string(), z.unknown()),
  memory: z.unknown(),
  /** The last operation failed, so the engine updates the resource whatever its diff says. */
  failed: z.literal(true).optional(),
});

export type Applied = z.output<typeof format1>;
export type State = Applied & { outputs: Properties };

/** Each format that was ever released, with its migration to the state of today. The last one is written. */
const FORMATS: Record<number, z.ZodType<Applied>> = { 1: format1 };
const LATEST = 1;

export function encodeState(kind: KindName, outputs: Properties, { inputs, ...rest }: Applied): Properties {
  const { __provider: _loader, ...typed } = inputs;
  const applied = JSON.stringify({ inputs: typed, ...rest });
  const derived = overlaps("nics", hiddenIn(inputs).secrets)
    ? FROM_NICS.filter((key) => outputs[key] !== undefined)
    : [];
  const guarded = Object.fromEntries(derived.map((key) => [key, asSecret(outputs[key])]));
  return asJson({ ...outputs, ...guarded, format: LATEST, [APPLIED_KEY]: applied, __provider: loaderFor(kind) });
}

export function decodeState(stored: Properties): State {
  const { format, [APPLIED_KEY]: applied, __provider: _loader, ...outputs } = stored;
  if (Number(format) > LATEST) {
    const versions = `format ${Number(format)}, and this release reads up to ${LATEST}`;
    throw new SteadyError("refused", `Its state is in ${versions}. Nothing was touched. Upgrade pulumi-steadyvm.`);
  }
  const schema = FORMATS[Number(format)];
  if (!schema || typeof applied !== "string") {
    const remedy = "To take over an existing VM, use adopt";
    throw new SteadyError("refused", `Its state wasn't written by pulumi-steadyvm. ${remedy}.`);
  }
  return { ...schema.parse(JSON.parse(applied)), outputs };
}

/** Pulumi's wire form of a secret, which the engine encrypts wherever it stands among the outputs. */
function asSecret(value: unknown): unknown {
  return { "4dabf18193072939515e22adb298388d": "1b47061264138c4ac30d75fd1eb44270", value };
}
