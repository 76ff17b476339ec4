import { readFileSync } from "node:fs";
import path from "node:path";
import type { LoggedRequest, ProxmoxVersion } from "../../provider/testing";
import { sharedDir } from "./needs";

// Holds requests against the schema dumped from Proxmox's API modules. A test that uses this `needs("shared")`.

type Exchange = Pick<LoggedRequest, "method" | "path" | "params">;
type Properties = Record<string, any>;

const TYPES: Record<string, RegExp> = { integer: /^[+-]?\d+$/, number: /^[+-]?\d*\.?\d+$/, boolean: /^[01]$/ };

const NODE = { node: { type: "string" } };
const optional = (...names: string[]) => Object.fromEntries(names.map((name) => [name, { optional: 1 }]));

/** Calls that neither dump has, with those of their parameters that are in use, from Proxmox's source. */
const UNDUMPED = {
  "/cluster/firewall/options": { GET: {} },
  "/nodes/{node}/disks/list": {
    GET: { parameters: { properties: { ...NODE, ...optional("include-partitions", "skipsmart", "type") } } },
  },
  "/nodes/{node}/vzdump": {
    POST: { parameters: { properties: { ...NODE, ...optional("vmid", "storage", "mode", "script") } } },
  },
};

/** The parameters of a call. Those of an HA rule depend on its `type`; with none given, they are those of every type. */
export function propertiesOf(parameters: any = {}, type?: string): Properties {
  const { allOf = [], oneOf = [], properties } = parameters;
  const parts = [...allOf, ...oneOf.filter((part: any) => !type || part["instance-type"] === type)];
  const own = oneOf.length > 0 ? { type: parameters["type-property-schema"] } : properties;
  return Object.assign({ ...own }, ...parts.map((part) => propertiesOf(part, type)));
}

const loaded = new Map<string, Properties>();

/** By path, then by method. */
export function endpointsOf(version: ProxmoxVersion): Properties {
  if (loaded.has(version)) return loaded.get(version)!;
  const read = (name: string) => JSON.parse(readFileSync(path.join(sharedDir, "reference/proxmox", name), "utf8"));
  const { endpoints: first, differencesIn8 } = read("api-schema.json");
  // The second dump is of 9.2 alone. Its paths are taken to be the same in 8.4, except that HA has no rules there.
  const endpoints = { ...UNDUMPED, ...first, ...read("recorded/9.2-only/api-schema-more.json").endpoints };
  for (const name of version === "8.4" ? ["/cluster/ha/rules", "/cluster/ha/rules/{rule}"] : []) delete endpoints[name];
  for (const { at, in8, valueIn8, onlyIn8 } of version === "8.4" ? differencesIn8 : []) {
    const parent = at.slice(0, -1).reduce((node: any, key: string) => node[key], endpoints);
    if (in8 === "absent") delete parent[at.at(-1)];
    else parent[at.at(-1)] = valueIn8 ?? onlyIn8;
  }
  loaded.set(version, endpoints);
  return endpoints;
}

function parsePropertyString(text: string, format: Properties): Properties {
  const pairs = text.split(",").flatMap((part) => {
    const [, name = Object.keys(format).find((key) => format[key].default_key) ?? part, value] =
      /^(?:([^=]+)=)?(.*)$/s.exec(part)!;
    const { alias = name, keyAlias } = format[name] ?? {};
    const word =
      format[alias]?.type === "boolean"
        ? value.replace(/^(on|yes|true)$/, "1").replace(/^(off|no|false)$/, "0")
        : value;
    return [[alias, word], ...(keyAlias ? [[keyAlias, name]] : [])];
  });
  return Object.fromEntries(pairs);
}

function valueProblems(name: string, value: unknown, spec: any): string[] {
  if (Array.isArray(value)) {
    return spec.type === "array" || spec.format?.endsWith?.("-list") ? [] : [`${name} may not be a list`];
  }
  const text = String(typeof value === "boolean" ? Number(value) : value);
  // Perl's `(?^:…)` is a plain group, and `(?>…)` matches no more than one would.
  const pattern = spec.pattern && new RegExp(`^(?:${spec.pattern.replace(/\(\?(\^\w*:|>)/g, "(?:")})$`);
  const checks: [failed: boolean, problem: string][] = [
    [TYPES[spec.type]?.test(text) === false, `is no ${spec.type}`],
    [spec.enum?.includes(text) === false, "is none of the allowed values"],
    [pattern?.test(text) === false, "does not match its pattern"],
    [Number(text) < spec.minimum || Number(text) > spec.maximum, "is out of range"],
    [text.length > spec.maxLength, "is too long"],
  ];
  const nested =
    typeof spec.format === "object" ? problemsIn(parsePropertyString(text, spec.format), spec.format, `${name}.`) : [];
  return [...checks.filter(([failed]) => failed).map(([, problem]) => `${name} ${problem}`), ...nested];
}

function problemsIn(values: Properties, properties: Properties, prefix = ""): string[] {
  const missing = Object.entries(properties).filter(
    ([name, spec]) => !spec.optional && !spec.alias && !(name in values),
  );
  const wrong = Object.entries(values).flatMap(([name, value]) => {
    const spec = properties[name] ?? properties[name.replace(/\d+$/, "[n]")];
    if (!spec) return [`${prefix}${name} is unknown`];
    if (spec.requires && !(spec.requires in values)) return [`${prefix}${name} requires ${spec.requires}`];
    return value === null ? [] : valueProblems(prefix + name, value, spec);
  });
  return [...missing.map(([name]) => `${prefix}${name} is missing`), ...wrong];
}

/** What is wrong with one entry of the simulator's request log. Empty if nothing is. Named formats are not checked. */
export function schemaProblems({ method, path: sent, params }: Exchange, version: ProxmoxVersion = "9.2"): string[] {
  const route = decodeURIComponent(sent.replace(/^\/api2\/json/, ""));
  for (const [template, methods] of Object.entries(endpointsOf(version))) {
    const source = template.replace(/\{(\w+)\}/g, (_, name) => `(?<${name}>${name === "volume" ? ".+" : "[^/]+"})`);
    const match = methods[method] && new RegExp(`^${source}$`).exec(route);
    if (!match) continue;
    const problems = problemsIn(
      { ...params, ...match.groups },
      propertiesOf(methods[method].parameters, params.type as string),
    );
    return problems.map((problem) => `${method} ${route}: ${problem}`);
  }
  return [`${method} ${route}: no such call`];
}
