import { readFileSync } from "node:fs";
import path from "node:path";
import Ajv from "ajv";
import type { LoggedRequest } from "../../provider/testing";
import { sharedDir } from "./needs";

// Holds requests and replies against the vendor's OpenAPI document. A test that uses this `needs("shared")`.

type Direction = "request" | "reply";
type Call = Pick<LoggedRequest, "method" | "path" | "params"> & Partial<LoggedRequest>;

let loaded: { spec: any; ajv: Ajv } | undefined;

/**
 * OpenAPI says which way a field may travel, but JSON Schema ignores that, so each direction gets its own copy with
 * the wrong-way fields banned. Objects are also closed: a field that the vendor doesn't list is a typo or an invention.
 */
function forDirection(text: string, direction: Direction) {
  const banned = direction === "request" ? "readOnly" : "writeOnly";
  return JSON.parse(text, (key, value) => {
    if (value?.[banned] === true) return false;
    return key !== "properties" && value?.properties ? { additionalProperties: false, ...value } : value;
  });
}

function load() {
  const text = readFileSync(path.join(sharedDir, "reference/hypercore/api-schema.json"), "utf8");
  const ajv = new Ajv({ strict: false, allErrors: true, validateFormats: false });
  for (const direction of ["request", "reply"] as const) ajv.addSchema(forDirection(text, direction), direction);
  return { spec: JSON.parse(text), ajv };
}

function validate(direction: Direction, pointer: string, value: unknown): string[] {
  const check = loaded!.ajv.getSchema(`${direction}${pointer}/content/application~1json/schema`)!;
  if (check(value)) return [];
  return check.errors!.map(({ instancePath, keyword, message, params }) => {
    const problem = keyword === "false schema" ? `may not be in a ${direction}` : message;
    return `${direction}${instancePath} ${problem} ${params.additionalProperty ?? ""}`.trim();
  });
}

function findTemplate(requestPath: string): string | undefined {
  const templates = Object.keys(loaded!.spec.paths);
  const fits = (template: string) => new RegExp(`^/rest/v1${template.replace(/\{\w+\}/, "[^/]+")}$`).test(requestPath);
  return templates.find((template) => requestPath === `/rest/v1${template}`) ?? templates.find(fits);
}

function requestProblems(operation: any, pointer: string, { params, headers = {} }: Call): string[] {
  const { body, ...query } = params;
  const declared: any[] = operation.parameters ?? [];
  const problems = Object.keys(query)
    .filter((name) => !declared.some((parameter) => parameter.in === "query" && parameter.name === name))
    .map((name) => `request has the unknown query parameter ${name}`);
  for (const { name, in: place, required, schema } of declared) {
    const value = (place === "query" ? query : headers)[name] as string | undefined;
    if (value === undefined && required) problems.push(`request lacks the ${place} parameter ${name}`);
    if (value !== undefined && schema.type === "integer" && !/^\d+$/.test(value))
      problems.push(`${name} is no integer`);
  }

  const [type] = Object.keys(operation.requestBody?.content ?? {});
  if (type === undefined) return body === undefined ? problems : [...problems, "request may have no body"];
  if (!headers["content-type"]?.startsWith(type)) problems.push(`request must be sent as ${type}`);
  return type === "application/json" ? [...problems, ...validate("request", `${pointer}/requestBody`, body)] : problems;
}

function replyProblems(operation: any, pointer: string, { method, status, reply, fault }: Call): string[] {
  if (status === undefined || fault === "refuse") return [];
  // Real clusters are known to send these though the document omits them: the validator's text and the proxy's page.
  if ((status === 400 || status === 502) && typeof reply === "string") return [];
  const response = operation.responses[status];
  if (response?.$ref) return validate("reply", response.$ref, reply);
  if (response) return response.content ? validate("reply", `${pointer}/responses/${status}`, reply) : [];
  // Some operations list no errors at all, and sources differ on whether a missing object is a 404.
  const isPlausible = [400, 401, 403, 500].includes(status) || (status === 404 && method === "GET");
  if (!isPlausible) return [`reply has the undocumented status ${status}`];
  return validate("reply", "#/components/responses/EServiceFailure", reply);
}

/** What is wrong with one entry of the simulator's request log. Empty if nothing is. */
export function schemaProblems(call: Call): string[] {
  const { spec } = (loaded ??= load());
  const method = call.method.toLowerCase();
  const template = findTemplate(call.path) ?? "";
  const operation = spec.paths[template]?.[method];
  const pointer = `#/paths/${encodeURIComponent(template.replaceAll("/", "~1"))}/${method}`;
  const problems = operation
    ? [...requestProblems(operation, pointer, call), ...replyProblems(operation, pointer, call)]
    : ["no such operation"];
  return problems.map((problem) => `${call.method} ${call.path}: ${problem}`);
}
