import { z } from "zod";
import { HOUR, MINUTE, SECOND } from "../time";
import { withType } from "./declare";

/** Thrown by a normaliser to say what is wrong with the value. The argument's name is put in front later. */
export class Mistake extends Error {}

/** A schema that passes what `base` accepts through `normalise`. */
export function normalised<In, Out>(base: z.ZodType<In>, normalise: (value: In) => Out): z.ZodType<Out> {
  return base.transform((value, context) => {
    try {
      return normalise(value);
    } catch (error) {
      if (!(error instanceof Mistake)) throw error;
      context.addIssue({ code: "custom", message: error.message });
      return z.NEVER;
    }
  });
}

const stringOrNumber = z.union([z.string(), z.number()], "must be a string or a number");

/** Text from a file or an editor: no byte order mark, and Unix line ends. */
export function unixText(text: string): string {
  return text.replace(/^\uFEFF/, "").replace(/\r\n?/g, "\n");
}

/** One line of text, without the space that a paste leaves around it. */
export const line = normalised(z.string(), (text) => {
  const trimmed = text.trim();
  if (trimmed === "") throw new Mistake("must not be empty");
  if (trimmed.length > 4096) throw new Mistake("must be at most 4,096 characters long");
  if (/\p{Cc}/u.test(trimmed)) throw new Mistake("must be one line, with no control characters");
  return trimmed;
});

/** Free text of at most `limit` bytes. */
export function prose(limit: number): z.ZodType<string> {
  return normalised(z.string(), (text) => {
    if (Buffer.byteLength(text) > limit) throw new Mistake(`must be at most ${formatSize(limit)} long`);
    const clean = unixText(text);
    if (/(?![\n\t])\p{Cc}/u.test(clean)) {
      throw new Mistake("holds control characters. If it comes from a file, save that file as UTF-8");
    }
    return clean;
  });
}

/** Spaces may belong to a password. A final line break comes from the file or the command that printed it. */
export const password = normalised(z.string(), (text) => {
  const bare = text.replace(/\r?\n$/, "");
  if (bare === "") throw new Mistake("must not be empty");
  return bare;
});

export const nameOrId = withType(
  z.preprocess((typed) => (typeof typed === "number" ? String(typed) : typed), line),
  "string | number",
);

/** A whole number. Stack config and environment variables bring it as a string. */
export function integer(min: number, max: number): z.ZodType<number> {
  return normalised(withType(stringOrNumber, "number"), (typed) => {
    const value = typeof typed === "number" || /^\s*\d+\s*$/.test(typed) ? Number(typed) : NaN;
    if (Number.isInteger(value) && value >= min && value <= max) return value;
    throw new Mistake(`must be a whole number from ${min} to ${max}`);
  });
}

export const port = integer(1, 65535);

/** One of a few words, in any letter case. */
export function oneOf<const Word extends string>(...words: Word[]): z.ZodType<Word> {
  const quoted = words.map((each) => `"${each}"`);
  return normalised(withType(z.unknown(), quoted.join(" | ")), (typed) => {
    const wanted = typeof typed === "string" ? typed.trim().toLowerCase() : undefined;
    const word = words.find((candidate) => candidate.toLowerCase() === wanted);
    if (word === undefined) throw new Mistake(`must be one of ${quoted.join(", ")}`);
    return word;
  });
}

/** One item or a list of them. */
export function listOf<Item>(item: z.ZodType<Item>): z.ZodType<Item[]> {
  const asList = (typed: unknown): unknown => (typed === undefined || Array.isArray(typed) ? typed : [typed]);
  return withType(z.preprocess(asList, z.array(item)), { is: "oneOrMore", item });
}

export const KIB = 1024;
export const MIB = 1024 * KIB;
export const GIB = 1024 * MIB;
const TIB = 1024 * GIB;
const BYTES_PER = { t: TIB, g: GIB, m: MIB, k: KIB };

const sizeText = withType(stringOrNumber, {
  is: "alias",
  name: "Size",
  text: "string",
  doc: 'A number and a unit, always binary: `"512MiB"`, `"8GiB"`, `"1.5T"`. `G`, `GB` and `GiB` are equal.',
});

/** Bytes. Every platform allocates in whole MiB, so anything finer could never read back as declared. */
export const size = normalised(sizeText, (typed) => {
  const match = /^(\d+(?:\.\d+)?)\s*(?:([kmgt])i?b?|(b))?$/i.exec(String(typed).trim());
  if (!match) throw new Mistake('must be a number and a unit, such as "512MiB" or "1.5GiB"');
  const [, amount, prefix, bytesUnit] = match;
  if (!prefix && !bytesUnit) throw new Mistake(`needs a unit: write "${amount}MiB" or "${amount}GiB"`);
  const bytes = Number(amount) * (prefix ? BYTES_PER[prefix.toLowerCase() as keyof typeof BYTES_PER] : 1);
  if (bytes < MIB || bytes > 1024 * TIB) throw new Mistake("must be from 1MiB to 1024TiB");
  return Math.ceil(bytes / MIB) * MIB;
});

export function formatSize(bytes: number): string {
  const [prefix, unit] = Object.entries(BYTES_PER).find(([, each]) => bytes >= each && bytes % each === 0) ?? [];
  return prefix && unit ? `${bytes / unit}${prefix.toUpperCase()}iB` : `${bytes}B`;
}

const DURATION_UNITS: [RegExp, number][] = [
  [/^ms$/, 1],
  [/^(s|secs?|seconds?)$/, SECOND],
  [/^(m|mins?|minutes?)$/, MINUTE],
  [/^(h|hrs?|hours?)$/, HOUR],
  [/^(d|days?)$/, 24 * HOUR],
];

const durationText = withType(stringOrNumber, {
  is: "alias",
  name: "Duration",
  text: "string",
  doc: 'Such as `"90s"`, `"5m"` or `"1h30m"`.',
});

/** Milliseconds. */
export const duration = normalised(durationText, (typed) => {
  const text = String(typed).trim().toLowerCase();
  if (/^\d+$/.test(text)) throw new Mistake(`needs a unit: write "${text}s" or "${text}m"`);
  const malformed = new Mistake('must be a duration, such as "90s", "5m" or "1h30m"');
  if (text.length > 64 || !/^(\d+(\.\d+)?\s*[a-z]+\s*)+$/.test(text)) throw malformed;

  let total = 0;
  for (const [, amount, word = ""] of text.matchAll(/([\d.]+)\s*([a-z]+)/g)) {
    const unit = DURATION_UNITS.find(([spelling]) => spelling.test(word));
    if (!unit) throw malformed;
    total += Number(amount) * unit[1];
  }
  if (total < 1 || total > 24 * 24 * HOUR) throw new Mistake("must be from 1ms to 24 days");
  return Math.round(total);
});
