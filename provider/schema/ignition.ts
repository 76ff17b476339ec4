import { z } from "zod";
import { block, optional, required, withShorthand } from "./declare";
import { MIB, Mistake, normalised, oneOf, prose } from "./scalars";

const hasVersion = z.object({ ignition: z.object({ version: z.string() }) });

function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    // The parser's own message would quote the text, which is secret.
    throw new Mistake("must be the text of an Ignition config, and is not valid JSON");
  }
}

/** Without its spacing, so that reformatting a file is no change. */
const config = normalised(prose(MIB), (text) => {
  if (/^variant:/m.test(text)) throw new Mistake("is a Butane config: pass what `butane` makes of it");
  const parsed = parseJson(text);
  if (!hasVersion.safeParse(parsed).success) throw new Mistake("is no Ignition config: it lacks ignition.version");
  return JSON.stringify(parsed);
});

const ignitionBlock = block("IgnitionArgs", "An Ignition config, and what a change to it does.", {
  json: required(config, "The config's text.", { secret: true }),
  onChange: optional(
    oneOf("reimage", "ignore"),
    'Ignition runs only on a fresh disk. `"reimage"` gives it one, and with `"ignore"` the guest keeps what it has. Default: a change is refused.',
  ),
});

export const ignition = withShorthand(ignitionBlock, "json", "string");
