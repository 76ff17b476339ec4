import { badParameters, fail, forbidden } from "../errors";
import { entriesOn, MAP_ENTRY, mismatch, type DeviceKind, type Mapping } from "../hardware";
import { needs, type Call, type Route } from "../router";
import { FLAG, LIST, problemsIn, required, TEXT, type Schema, type Spec } from "../schema";
import { checkUnmodified, COMMENT, CONFIG_ID, DIGEST, digestOf, typed, updated } from "../sections";
import type { Row } from "../status";

const SETTINGS: Record<DeviceKind, Schema> = {
  pci: { description: COMMENT, mdev: FLAG, "live-migration-capable": FLAG },
  usb: { description: COMMENT },
};
const MAP: Spec = { type: "array" };

function routesFor(kind: DeviceKind): Route[] {
  const [base, aclPath] = [`/cluster/mapping/${kind}`, `/mapping/${kind}`];
  const all = ({ cluster }: Call): Map<string, Mapping> => cluster.mappings[kind];
  const digest = (call: Call): string => digestOf([kind, ...all(call)]);
  const sees = ({ caller }: Call, id = ""): boolean =>
    caller.may(`${aclPath}/${id}`, "Mapping.Audit", "Mapping.Use", "Mapping.Modify");
  const describe = (call: Call, { map, settings }: Mapping): Row => ({
    ...typed(settings, SETTINGS[kind]),
    map,
    type: kind,
    digest: digest(call),
  });

  /** The entries have commas of their own, so they are read as they arrived. */
  function entriesIn({ raw, cluster }: Call): string[] {
    const entries = [raw.map].flat().map(String);
    for (const [index, entry] of entries.entries()) {
      const name = `map[${index}]`;
      const problems = problemsIn({ [name]: entry }, { [name]: { keys: MAP_ENTRY[kind] } }, cluster.version);
      if (name in problems) badParameters(problems);
    }
    return entries;
  }

  function checks({ cluster }: Call, id: string, mapping: Mapping, node: string): Row[] {
    const entries = entriesOn(kind, mapping, node);
    if (entries.length === 0) return [{ severity: "warning", message: `No mapping for node ${node}.` }];
    return entries
      .flatMap((entry) => mismatch(kind, id, entry, cluster.node(node)) ?? [])
      .map((problem) => ({ severity: "error", message: `Invalid configuration: ${problem}` }));
  }

  function list(call: Call): Row[] {
    const node = call.params["check-node"];
    return [...all(call)]
      .filter(([id]) => sees(call, id))
      .map(([id, mapping]) => ({
        ...describe(call, mapping),
        id,
        [kind === "pci" ? "checks" : "errors"]: node && checks(call, id, mapping, node),
      }));
  }

  function create(call: Call): void {
    const { id = "" } = call.params;
    const map = entriesIn(call);
    if (all(call).has(id)) fail(`create hardware mapping failed: ${kind} ID '${id}' already defined`);
    all(call).set(id, { map, settings: updated({}, call.params, SETTINGS[kind]) });
  }

  function update(call: Call): void {
    const { params } = call;
    const { id = "" } = params;
    const failed = "update hardware mapping failed: ";
    checkUnmodified(params.digest, digest(call), failed);
    const { map, settings } = all(call).get(id) ?? fail(`${failed}${kind} ID '${id}' does not exist`);
    all(call).set(id, { map: params.map ? entriesIn(call) : map, settings: updated(settings, params, SETTINGS[kind]) });
  }

  return [
    { on: `GET ${base}`, params: { "check-node": TEXT }, handle: list },
    {
      on: `GET ${base}/{id}`,
      allow: (call) => sees(call, call.params.id) || forbidden(),
      handle: (call) =>
        describe(call, all(call).get(call.params.id ?? "") ?? fail(`mapping '${call.params.id}' not found`)),
    },
    {
      on: `POST ${base}`,
      params: { id: required(CONFIG_ID), map: required(MAP), ...SETTINGS[kind] },
      allow: needs(aclPath, "Mapping.Modify"),
      handle: create,
    },
    {
      on: `PUT ${base}/{id}`,
      params: { map: MAP, delete: LIST, digest: DIGEST, ...SETTINGS[kind] },
      allow: needs(`${aclPath}/{id}`, "Mapping.Modify"),
      handle: update,
    },
    {
      // Nothing checks whether a VM still uses it.
      on: `DELETE ${base}/{id}`,
      allow: needs(aclPath, "Mapping.Modify"),
      handle: (call) => void all(call).delete(call.params.id ?? ""),
    },
  ];
}

export const mappingRoutes: Route[] = [...routesFor("pci"), ...routesFor("usb")];
