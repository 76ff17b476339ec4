import { fail } from "../errors";
import { wakeAllHa } from "../ha";
import { NODE_LIST, sidOf } from "../ha-placement";
import { needs, type Call, type Route } from "../router";
import { FLAG, LIST, oneOf, required, splitList, type Schema, type Values } from "../schema";
import { checkUnmodified, COMMENT, CONFIG_ID, DIGEST, digestOf, typed, updated } from "../sections";
import type { Row } from "../status";

// Unlike a rule, a group may name nodes that don't exist, and may have no VM.

const GROUPS = "/cluster/ha/groups";
const FIELDS: Schema = { comment: COMMENT, nodes: NODE_LIST, nofailback: FLAG, restricted: FLAG };
const [read, write] = [needs("/", "Sys.Audit"), needs("/", "Sys.Console")];

function groups({ cluster }: Call, action: string): Map<string, Values> {
  if (cluster.version === "9.2") fail(`cannot ${action}: ha groups have been migrated to rules`);
  return cluster.haGroups;
}

function describe({ cluster }: Call, name: string, group: Values): Row {
  return { ...typed(group, FIELDS), group: name, type: "group", digest: digestOf(cluster.haGroups) };
}

function create(call: Call): void {
  const { group: name = "" } = call.params;
  const all = groups(call, "create group");
  if (all.has(name)) fail(`create ha group failed: ha group ID '${name}' already defined`);
  all.set(name, updated({}, call.params, FIELDS));
  wakeAllHa(call.cluster);
}

function update(call: Call): void {
  const { params } = call;
  const { group: name = "" } = params;
  const [all, failed] = [groups(call, "update group"), "update ha group failed: "];
  checkUnmodified(params.digest, digestOf(all), failed);
  const group = all.get(name) ?? fail(`${failed}no such ha group '${name}'`);
  if (splitList(params.delete).includes("nodes")) fail(`${failed}unable to delete required option 'nodes'`);
  all.set(name, updated(group, params, FIELDS));
  wakeAllHa(call.cluster);
}

function remove(call: Call): void {
  const { group: name = "" } = call.params;
  const all = groups(call, "delete group");
  const user = [...call.cluster.vms.values()].find((vm) => vm.ha?.settings.group === name);
  if (user) fail(`delete ha group failed: ha group is used by service '${sidOf(user)}'`);
  all.delete(name);
}

export const haGroupRoutes: Route[] = [
  {
    on: `GET ${GROUPS}`,
    allow: read,
    handle: (call) => [...groups(call, "index groups")].map(([name, group]) => describe(call, name, group)),
  },
  {
    on: `GET ${GROUPS}/{group}`,
    allow: read,
    handle(call) {
      const { group: name = "" } = call.params;
      return describe(call, name, groups(call, "read group").get(name) ?? fail(`no such ha group '${name}'`));
    },
  },
  {
    on: `POST ${GROUPS}`,
    params: { ...FIELDS, group: required(CONFIG_ID), nodes: required(NODE_LIST), type: oneOf("group") },
    allow: write,
    handle: create,
  },
  { on: `PUT ${GROUPS}/{group}`, params: { ...FIELDS, delete: LIST, digest: DIGEST }, allow: write, handle: update },
  { on: `DELETE ${GROUPS}/{group}`, allow: write, handle: remove },
];
