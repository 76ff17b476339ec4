import type { ProxmoxVersion } from "./options";

/** What one parameter, or one key of a property string, accepts. */
export interface Spec {
  type?: "integer" | "number" | "boolean" | "array";
  required?: boolean;
  requires?: string;
  min?: number;
  max?: number;
  maxLength?: number;
  values?: readonly string[];
  pattern?: RegExp;
  /** A list, which may also arrive as an array. */
  list?: boolean;
  /** Makes it a property string. */
  keys?: Schema;
  /** In a property string: the key whose name may be left out. */
  unnamed?: boolean;
  /** In a property string: another name for that key. */
  alias?: string;
  /** In a property string: `virtio=MAC` sets this key to `virtio`, and the alias to the MAC. */
  nameGoesTo?: string;
  /** Returns what is wrong with the value, if anything. */
  format?: (value: string, version: ProxmoxVersion) => string | undefined;
  since9?: boolean;
}

export type Schema = Record<string, Spec>;
export type Values = Record<string, string>;

export const TEXT: Spec = {};
export const FLAG: Spec = { type: "boolean" };
export const LIST: Spec = { list: true };
export const VMID: Spec = {
  type: "integer",
  format: (value) => (/^[1-9]\d{2,8}$/.test(value) ? undefined : "value does not look like a valid VM ID"),
};
export const integer = (min?: number, max?: number): Spec => ({ type: "integer", min, max });
export const oneOf = (words: string): Spec => ({ values: words.split(" ") });
export const required = (spec: Spec = TEXT): Spec => ({ ...spec, required: true });

export function splitList(list = ""): string[] {
  return list.split(/[\s,;]+/).filter(Boolean);
}

export function specOf(schema: Schema, key: string, version: ProxmoxVersion): Spec | undefined {
  const spec = Object.hasOwn(schema, key) ? schema[key] : undefined;
  return spec?.since9 && version === "8.4" ? undefined : spec;
}

/** Every problem at once, by parameter, in Proxmox's words. */
export function problemsIn(values: Values, schema: Schema, version: ProxmoxVersion): Values {
  const problems = new Map<string, string>();
  for (const [key, value] of Object.entries(values)) {
    const spec = specOf(schema, key, version);
    const problem = spec
      ? problemWith(key, value, spec, version)
      : "property is not defined in schema and the schema does not allow additional properties";
    if (problem) problems.set(key, problem);
    if (spec?.requires && values[spec.requires] === undefined) {
      const old = `missing property - '${key}' requires this property`;
      problems.set(spec.requires, version === "8.4" ? old : `missing property required by '${key}'`);
    }
  }
  for (const key in schema) {
    if (schema[key]?.required && !(key in values)) problems.set(key, "property is missing and it is not optional");
  }
  return Object.fromEntries(problems);
}

const TYPE_PATTERNS = { integer: /^[+-]?\d+$/, number: /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i, boolean: /^[01]$/ };

function problemWith(key: string, value: string, spec: Spec, version: ProxmoxVersion): string | undefined {
  const { type, values, pattern, min, max, maxLength, keys } = spec;
  if (type && type !== "array" && !TYPE_PATTERNS[type].test(value)) {
    return `type check ('${type}') failed - got '${value}'`;
  }
  if (values && !values.includes(value)) {
    return `value '${value}' does not have a value in the enumeration '${values.join(", ")}'`;
  }
  const malformed = (keys && propertyStringProblem(key, value, keys, version)) ?? spec.format?.(value, version);
  if (malformed) return `invalid format - ${malformed}\n`;
  if (pattern && !pattern.test(value)) return "value does not match the regex pattern";
  if (maxLength !== undefined && value.length > maxLength) return `value may only be ${maxLength} characters long`;
  if (max !== undefined && Number(value) > max) return `value must have a maximum value of ${max}`;
  if (min !== undefined && Number(value) < min) return `value must have a minimum value of ${min}`;
  return undefined;
}

function propertyStringProblem(name: string, text: string, keys: Schema, version: ProxmoxVersion): string | undefined {
  const parsed = tryParse(text, keys);
  if (typeof parsed === "string") return parsed;
  const lines = Object.entries(problemsIn(parsed, keys, version)).map(
    ([key, problem]) => `${name}.${key}: ${problem.replace(/^(missing property (?:required by|-) ')/, `$1${name}.`)}`,
  );
  return lines.length > 0 ? ["format error", ...lines].join("\n") : undefined;
}

/** Reads a property string that has passed validation. */
export function parseProperties(text: string | undefined, keys: Schema): Values {
  const parsed = tryParse(text ?? "", keys);
  return typeof parsed === "string" ? {} : parsed;
}

function tryParse(text: string, keys: Schema): Values | string {
  const values = new Map<string, string>();
  for (const part of text.split(",").filter((item) => item.trim())) {
    const pair = /^([^=]+)=(.+)$/.exec(part);
    if (!pair && part.includes("=")) return "invalid key in comma-separated list property";
    const name = pair?.[1] ?? Object.keys(keys).find((key) => keys[key]?.unnamed);
    if (!name) return "value without key, but schema does not define a default key";
    const { alias: key = name, nameGoesTo } = keys[name] ?? {};
    if (values.has(key)) return `duplicate key in comma-separated list property: ${key}`;
    if (nameGoesTo) values.set(nameGoesTo, name);
    const value = pair?.[2] ?? part;
    values.set(key, keys[key]?.type === "boolean" ? asFlag(value) : value);
  }
  return Object.fromEntries(values);
}

function asFlag(value: string): string {
  if (/^(on|yes|true)$/i.test(value)) return "1";
  return /^(off|no|false)$/i.test(value) ? "0" : value;
}

/** The head, then the other keys in order, as Proxmox writes drives and NICs. */
export function printProperties(head: string, rest: Record<string, string | undefined>): string {
  const keys = Object.keys(rest).filter((key) => rest[key] !== undefined);
  return [head, ...keys.sort().map((key) => `${key}=${rest[key]}`)].join(",");
}
