import { z } from "zod";
import { SteadyError } from "../../errors";

const step = z.object({
  op: z.string(),
  urn: z.string(),
  oldState: z
    .object({
      id: z.string().optional(),
      inputs: z.record(z.string(), z.unknown()).optional(),
      outputs: z.record(z.string(), z.unknown()).optional(),
      retainOnDelete: z.boolean().optional(),
    })
    .optional(),
  newState: z.object({ inputs: z.record(z.string(), z.unknown()).optional() }).optional(),
  diffReasons: z.array(z.string()).nullish(),
});

const preview = z.object({
  steps: z.array(step).default([]),
  diagnostics: z
    .array(z.object({ urn: z.string().optional(), message: z.string().default(""), severity: z.string().default("") }))
    .default([]),
  changeSummary: z.record(z.string(), z.number()).optional(),
});

export type Preview = z.output<typeof preview>;
export type PreviewStep = z.output<typeof step>;

function unusable(why: string): SteadyError {
  return new SteadyError("refused", why);
}

/** Reads what `pulumi preview --json` printed. Anything short of a whole, successful preview is refused. */
export function readPreview(text: string): Preview {
  if (text.trim() === "")
    throw unusable("The preview is empty. Pulumi probably failed before it began: see what it printed.");
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch {
    if (text.includes("\0"))
      throw unusable("The preview is UTF-16, as Windows PowerShell's `>` saves it. Save it as UTF-8, or pipe it in.");
    if (text.trimStart().startsWith("{"))
      throw unusable("The preview is cut off, or has other output mixed in. Run it again, without 2>&1.");
    throw unusable("That is not JSON. Pass the output of `pulumi preview --json`.");
  }

  const { data } = preview.safeParse(json);
  const errors = data?.diagnostics.filter(({ severity }) => severity === "error") ?? [];
  if (errors.length > 0) {
    const said = errors
      .map(({ message }) => message.replace(/^error: /, "").trim())
      .filter((message) => message !== "preview failed");
    throw unusable(`The preview failed.\n${[...new Set(said)].join("\n")}`.trim());
  }
  if (!data?.changeSummary)
    throw unusable("That is not a finished preview: it has no summary. Pass the output of `pulumi preview --json`.");
  return data;
}
