import { z } from "zod";
import type { Block } from "./declare";
import { nearest } from "./nearest";
import { formatPath, isPlainObject, isWithin, overlaps } from "./paths";
import type { Problem } from "./problem";

/** What Pulumi sends, in a preview, for a value that isn't known yet. */
export const UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";

export interface Parsed<Spec> {
  /** Without the unknown parts. Missing if there are problems, or if a required argument is unknown. */
  spec?: Spec;
  unknown: string[];
  problems: Problem[];
}

/** Rules that span arguments. They see only the arguments that are well formed, and know which others were given. */
type CrossCheck<Spec> = (spec: Partial<Spec>, given: (path: string) => boolean) => Problem[];

type Issue = z.core.$ZodIssue;

/** Turns arguments into their normal form, reporting every mistake at once and none that is only an unknown value. */
export function parseArguments<Spec>(
  schema: Block<Spec>,
  typed: Record<string, unknown>,
  crossCheck: CrossCheck<Spec>,
): Parsed<Spec> {
  const unknown = unknownPaths(typed, []);
  for (;;) {
    const known = without(typed, unknown, []) as Record<string, unknown>;
    const result = schema.safeParse(known, { reportInput: true });
    const issues = result.error?.issues.flatMap((issue) => mostTelling(issue)) ?? [];

    // An object that lacks an unknown part is itself unknown.
    const wider = issues.map((issue) => incompleteObject(issue, unknown)).find((path) => path);
    if (wider) {
      unknown.push(wider);
      continue;
    }

    const mistakes = issues.filter((issue) => !unknown.includes(formatPath(issue.path)));
    const malformed = issues.flatMap((issue) => (issue.path.length > 0 ? [String(issue.path[0])] : []));
    const sound = result.data ?? wellFormedPart(schema, known, malformed);
    const given = (path: string): boolean => path in known || overlaps(path, [...unknown, ...malformed]);
    const problems = [...mistakes.flatMap((issue) => explain(issue, schema)), ...crossCheck(sound, given)];
    const outermost = unknown.filter((path) => !unknown.some((other) => other !== path && isWithin(path, other)));
    return { spec: problems.length === 0 ? result.data : undefined, unknown: outermost, problems };
  }
}

function unknownPaths(value: unknown, at: PropertyKey[]): string[] {
  // A list can't have a hole, so one unknown entry makes all of it unknown.
  if (value === UNKNOWN || (Array.isArray(value) && value.includes(UNKNOWN))) return [formatPath(at)];
  if (Array.isArray(value)) return value.flatMap((each, index) => unknownPaths(each, [...at, index]));
  return isPlainObject(value) ? Object.entries(value).flatMap(([key, each]) => unknownPaths(each, [...at, key])) : [];
}

/** Also drops `null`, which is how JSON and YAML say that a value is left out. */
function without(value: unknown, paths: string[], at: PropertyKey[]): unknown {
  if (Array.isArray(value)) return value.map((each, index) => without(each, paths, [...at, index]));
  if (!isPlainObject(value)) return value;
  const kept = Object.entries(value).filter(
    ([key, each]) => each !== null && each !== undefined && !paths.some((path) => path === formatPath([...at, key])),
  );
  return Object.fromEntries(kept.map(([key, each]) => [key, without(each, paths, [...at, key])]));
}

function incompleteObject(issue: Issue, unknown: string[]): string | undefined {
  if (issue.code === "unrecognized_keys") return undefined;
  const path = formatPath(issue.path);
  if (!unknown.some((each) => isWithin(each, path))) return undefined;
  const object = unknown.includes(path) ? issue.path.slice(0, -1) : issue.path;
  const named = formatPath(object.slice(0, object.findLastIndex((segment) => typeof segment === "string") + 1));
  return unknown.includes(named) ? undefined : named;
}

function wellFormedPart<Spec>(schema: Block<Spec>, typed: Record<string, unknown>, malformed: string[]): Partial<Spec> {
  const sound = Object.entries(typed).filter(([key]) => key in schema.shape && !malformed.includes(key));
  return z.object(schema.shape).partial().parse(Object.fromEntries(sound)) as Partial<Spec>;
}

/** Of a union's alternatives, the one of the right type knows best what is wrong. */
function mostTelling(issue: Issue): Issue[] {
  if (issue.code === "invalid_key") return issue.issues.map((inner) => ({ ...inner, path: issue.path }));
  if (issue.code !== "invalid_union") return [issue];
  const wrongType = (inner: Issue): boolean => inner.code === "invalid_type" && inner.path.length === 0;
  const [fitting, ...others] = issue.errors.filter((alternative) => !alternative.some(wrongType));
  if (!fitting || others.length > 0) return [issue];
  return fitting.flatMap((inner) => mostTelling({ ...inner, path: [...issue.path, ...inner.path] }));
}

const TYPE_NAMES: Record<string, string> = { boolean: "true or false", array: "a list", object: "an object" };

function explain(issue: Issue, schema: z.ZodType): Problem[] {
  const path = formatPath(issue.path);
  if (issue.code === "unrecognized_keys") {
    return issue.keys.map((key) => {
      const meant = nearest(key, keysAt(schema, issue.path));
      const message = `is not an argument${meant ? `; the nearest is "${meant}"` : ""}`;
      return { path: formatPath([...issue.path, key]), message };
    });
  }
  if (issue.input === undefined && issue.code !== "custom") return [{ path, message: "is required" }];
  if (issue.code === "invalid_type") {
    const expected = issue.expected === "record" ? "object" : issue.expected;
    return [{ path, message: `must be ${TYPE_NAMES[expected] ?? `a ${expected}`}` }];
  }
  if (issue.code === "too_big") return [{ path, message: `must have at most ${issue.maximum} entries` }];
  return [{ path, message: issue.message === "Invalid input" ? "has the wrong type" : issue.message }];
}

/** The names that the object at `path` takes, found by unwrapping the schema. */
function keysAt(schema: z.core.$ZodType, path: PropertyKey[]): string[] {
  const { def } = (schema as z.core.$ZodTypes)._zod;
  switch (def.type) {
    case "object": {
      const inner = def.shape[String(path[0])];
      return path.length === 0 ? Object.keys(def.shape) : inner ? keysAt(inner, path.slice(1)) : [];
    }
    case "array":
      return keysAt(def.element, path.slice(1));
    case "record":
      return keysAt(def.valueType, path.slice(1));
    case "pipe":
      return [def.in, def.out].flatMap((side) => keysAt(side, path));
    case "union":
      return def.options.flatMap((option) => keysAt(option, path));
    default:
      return "innerType" in def ? keysAt(def.innerType, path) : [];
  }
}
