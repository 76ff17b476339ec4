import { badParameters, fail } from "../errors";
import { wakeAllHa } from "../ha";
import { addRule, haNodesOf, NODE_LIST, prioritiesIn, resourcesOf, sidOf } from "../ha-placement";
import { type Call, needs, type Route } from "../router";
import { FLAG, integer, LIST, oneOf, problemsIn, required, type Schema, splitList, TEXT, type Values } from "../schema";
import { checkUnmodified, COMMENT, CONFIG_ID, DIGEST, digestOf, typed, updated } from "../sections";
import type { Row } from "../status";

const RULES = "/cluster/ha/rules";
const [read, write] = [needs("/", "Sys.Audit"), needs("/", "Sys.Console")];

const COMMON: Schema = { comment: COMMENT, disable: FLAG, resources: required(LIST) };
const BY_TYPE: Record<string, Schema> = {
  "node-affinity": { ...COMMON, nodes: required(NODE_LIST), strict: FLAG },
  "resource-affinity": { ...COMMON, affinity: required(oneOf("positive negative")) },
};
const TYPE = oneOf("node-affinity resource-affinity");
/** The keys of either type. They are checked once the type is known. */
const FIELDS: Schema = { comment: TEXT, disable: TEXT, strict: TEXT, affinity: TEXT, resources: LIST, nodes: LIST };

function describe({ cluster }: Call, name: string, rule: Values): Row {
  const numbers = { order: integer(), strict: FLAG, disable: FLAG };
  return { ...typed(rule, numbers), rule: name, digest: digestOf(cluster.haRules) };
}

/** An update may leave out what a new rule needs, but not the type. */
function fieldsIn({ cluster, params }: Call, isNew: boolean): Values {
  const { type } = params;
  const given = updated({}, { ...params, delete: "" }, FIELDS);
  if (!type) badParameters(problemsIn(given, { type: required() }, cluster.version));
  const problems = Object.entries(problemsIn(given, BY_TYPE[type] ?? {}, cluster.version))
    .filter(([key]) => isNew || key in given)
    .map(([key, problem]) => [`oneOf[${type}].${key}`, problem] as const);
  if (problems.length > 0) badParameters(Object.fromEntries(problems));
  if (given.disable === "0") delete given.disable;
  for (const key of ["resources", "nodes"].filter((list) => list in given)) {
    const items = splitList(given[key]).map((item) => (key === "nodes" ? item.replace(/:0$/, "") : item));
    given[key] = [...new Set(items)].sort().join(",");
  }
  return given;
}

function checkMembers({ cluster }: Call, fields: Values, failed: string): void {
  const managed = [...cluster.vms.values()].filter((vm) => vm.ha).map(sidOf);
  const unmanaged = resourcesOf(fields).filter((sid) => !managed.includes(sid));
  if (fields.resources === "") fail(`${failed}no resources were specified`);
  if (unmanaged.length > 0) fail(`${failed}cannot use unmanaged resource(s) ${unmanaged.join(", ")}.`);
  const unknown = Object.keys(prioritiesIn(fields)).filter((node) => !cluster.nodes.has(node));
  if (fields.nodes === "") fail(`${failed}no nodes were specified`);
  if (unknown.length > 0) fail(`${failed}cannot use non-existent node(s) ${unknown.join(", ")}.`);
}

function conflicts({ cluster }: Call, name: string, rule: Values): string[] {
  const sids = resourcesOf(rule);
  if (rule.disable) return [];
  if (rule.type === "node-affinity") {
    const taken = [...cluster.haRules]
      .filter(([other, { type, disable }]) => other !== name && type === rule.type && !disable)
      .flatMap(([, other]) => resourcesOf(other));
    return sids
      .filter((sid) => taken.includes(sid))
      .map((sid) => `resource '${sid}' is already used in another node affinity rule`);
  }
  if (sids.length < 2) return ["rule is ineffective as there are less than two resources"];
  if (rule.affinity === "positive") return [];
  const members = [...cluster.vms.values()].filter((vm) => sids.includes(sidOf(vm)));
  const confined = members.flatMap((vm) => haNodesOf(cluster, vm) ?? []);
  const room = new Set(confined.flatMap(({ nodes }) => Object.keys(nodes))).size;
  return [
    ...(sids.length > cluster.nodes.size ? ["rule defines more resources than available nodes"] : []),
    ...(confined.length > room
      ? ["two or more resources are restricted to less nodes than available to the resources"]
      : []),
  ];
}

function checkFeasible(call: Call, name: string, rule: Values, failed: string): void {
  const found = conflicts(call, name, rule);
  if (found.length > 0) fail(`${failed}400 Rule '${name}' is invalid.\nresources: ${found.join(", ")}`);
}

function create(call: Call): void {
  const { cluster, params } = call;
  const { rule: name = "", type = "" } = params;
  const failed = "create ha rule failed: ";
  const rule = { ...fieldsIn(call, true), type };
  if (cluster.haRules.has(name)) fail(`${failed}HA rule '${name}' already defined`);
  checkMembers(call, rule, failed);
  checkFeasible(call, name, rule, failed);
  addRule(cluster, name, rule);
  wakeAllHa(cluster);
}

function update(call: Call): void {
  const { cluster, params } = call;
  const { rule: name = "" } = params;
  const failed = "update HA rules failed: ";
  const fields = fieldsIn(call, false);
  checkUnmodified(params.digest, digestOf(cluster.haRules), failed);
  const old = cluster.haRules.get(name) ?? fail(`${failed}HA rule '${name}' does not exist`);
  checkMembers(call, fields, failed);
  const needed = splitList(params.delete).find((key) => BY_TYPE[old.type ?? ""]?.[key]?.required);
  if (needed) fail(`${failed}unable to delete required option '${needed}'`);
  const rule = updated(old, { ...fields, delete: params.delete ?? "" }, FIELDS);
  checkFeasible(call, name, rule, failed);
  cluster.haRules.set(name, rule);
  wakeAllHa(cluster);
}

function list(call: Call): Row[] {
  const { type, resource } = call.params;
  return [...call.cluster.haRules]
    .filter(([, rule]) => (!type || rule.type === type) && (!resource || resourcesOf(rule).includes(resource)))
    .map(([name, rule]) => describe(call, name, rule));
}

const routes: Route[] = [
  { on: `GET ${RULES}`, params: { type: TYPE, resource: TEXT }, allow: read, handle: list },
  {
    on: `GET ${RULES}/{rule}`,
    allow: read,
    handle(call) {
      const { rule: name = "" } = call.params;
      return describe(call, name, call.cluster.haRules.get(name) ?? fail(`no such ha rule '${name}'`));
    },
  },
  { on: `POST ${RULES}`, params: { ...FIELDS, rule: required(CONFIG_ID), type: TYPE }, allow: write, handle: create },
  {
    on: `PUT ${RULES}/{rule}`,
    params: { ...FIELDS, type: TYPE, delete: LIST, digest: DIGEST },
    allow: write,
    handle: update,
  },
  {
    on: `DELETE ${RULES}/{rule}`,
    allow: write,
    handle: ({ cluster, params }) => void cluster.haRules.delete(params.rule ?? ""),
  },
];

export const haRuleRoutes: Route[] = routes.map((route) => ({ ...route, since9: true }));
