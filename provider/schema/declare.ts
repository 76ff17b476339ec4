// How an argument is declared. Its public type, hover text and reference entry are generated from these notes.
import { z } from "zod";
import { isPlainObject } from "./paths";

export interface Traits {
  /** Pulumi encrypts it in state, and no message shows it. */
  secret?: true;
  /** No platform restarts a VM for it, so a preview needn't warn while its value is unknown. */
  alwaysLive?: true;
}

export interface Argument extends Traits {
  parser: z.ZodType;
  doc: string;
  required: boolean;
}

/** What a parser accepts, as a program writes it. Without a note, that follows from the zod type. */
export type TypeNote =
  | { is: "text"; text: string }
  | { is: "alias"; name: string; doc: string; text?: string }
  | { is: "oneOrMore"; item: z.ZodType }
  | { is: "shorthand"; text: string; block: z.ZodType }
  | { is: "block"; name: string; doc: string; shape: Shape; bases: Block<unknown>[] };

export type Shape = Record<string, z.ZodType>;

/** An object of arguments that parses to `Spec`. */
export type Block<Spec> = z.ZodType<Spec> & { shape: Shape };

export type SpecOf<Declared extends Shape> = z.output<z.ZodObject<Declared>>;

const argumentNotes = new WeakMap<z.core.$ZodType, Argument>();
const typeNotes = new WeakMap<z.core.$ZodType, TypeNote>();

export function argumentOf(schema: z.core.$ZodType): Argument | undefined {
  return argumentNotes.get(schema);
}

/** A refined parser has the type of the one that it was made from. */
export function typeNoteOf(schema: z.core.$ZodType): TypeNote | undefined {
  return typeNotes.get(schema) ?? (schema._zod.parent && typeNoteOf(schema._zod.parent));
}

export function withType<Parser extends z.ZodType>(parser: Parser, note: TypeNote | string): Parser {
  const noted = parser.clone();
  typeNotes.set(noted, typeof note === "string" ? { is: "text", text: note } : note);
  return noted;
}

function declare<Schema extends z.ZodType>(schema: Schema, argument: Argument): Schema {
  argumentNotes.set(schema, argument);
  return schema;
}

export function required<Parser extends z.ZodType>(parser: Parser, doc: string, traits?: Traits): Parser {
  return declare(parser.clone(), { parser, doc, required: true, ...traits });
}

export function optional<Parser extends z.ZodType>(
  parser: Parser,
  doc: string,
  traits?: Traits,
): z.ZodOptional<Parser> {
  return declare(parser.optional(), { parser, doc, required: false, ...traits });
}

export function withDefault<Value>(
  parser: z.ZodType<Value>,
  value: z.util.NoUndefined<Value>,
  doc: string,
): z.ZodDefault<z.ZodType<Value>> {
  return declare(parser.default(value), { parser, doc, required: false });
}

/** Becomes the interface `name`. It extends `bases`, whose arguments `shape` has to include. */
export function block<Declared extends Shape>(
  name: string,
  doc: string,
  shape: Declared,
  bases: Block<unknown>[] = [],
): z.ZodObject<Declared, z.core.$strict> {
  return withType(z.strictObject(shape), { is: "block", name, doc, shape, bases });
}

/** A block that may also be given as the value of its argument `key` alone. `text` is that value's type. */
export function withShorthand<Spec>(full: z.ZodType<Spec>, key: string, text: string): z.ZodType<Spec> {
  const expand = (typed: unknown): unknown => (isPlainObject(typed) ? typed : { [key]: typed });
  return withType(z.preprocess(expand, full), { is: "shorthand", text, block: full });
}

export function namesIn<Declared extends Shape>(shape: Declared): (keyof Declared & string)[] {
  return Object.keys(shape);
}

/** The paths of a block's arguments, through the blocks inside it. A map that is open to any key ends in "*". */
export type PathsIn<Spec> = {
  [Key in keyof Spec & string]-?: NonNullable<Spec[Key]> extends string | number | boolean | unknown[]
    ? Key
    : `${Key}.${string extends keyof NonNullable<Spec[Key]> ? "*" : PathsIn<NonNullable<Spec[Key]>>}`;
}[keyof Spec & string];
