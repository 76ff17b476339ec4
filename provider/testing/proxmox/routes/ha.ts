import { createHash } from "node:crypto";
import { fail } from "../errors";
import { requestHaState } from "../ha";
import { needs, type Call, type Route } from "../router";
import { FLAG, integer, LIST, oneOf, required, splitList, TEXT, type Schema } from "../schema";
import type { Row } from "../status";
import type { Vm } from "../vm";

const RESOURCES = "/cluster/ha/resources";
const SETTINGS: Schema = {
  comment: TEXT,
  group: TEXT,
  max_relocate: integer(0),
  max_restart: integer(0),
  failback: { ...FLAG, since9: true },
};
const STATE = { state: oneOf("started stopped enabled disabled ignored") };
const [read, write] = [needs("/", "Sys.Audit"), needs("/", "Sys.Console")];

const managed = ({ cluster }: Call): Vm[] => [...cluster.vms.values()].filter((vm) => vm.ha);
const idIn = ({ params: { sid = "" } }: Call): number => Number(sid.replace("vm:", ""));

function resource(call: Call): Vm {
  return managed(call).find(({ vmid }) => vmid === idIn(call)) ?? fail(`no such resource 'vm:${idIn(call)}'`);
}

function describe({ vmid, ha }: Vm): Row {
  const settings = Object.entries(ha?.settings ?? {}).map(
    ([key, value]) => [key, SETTINGS[key]?.type ? Number(value) : value] as const,
  );
  const row = { sid: `vm:${vmid}`, type: "vm", state: ha?.requested, ...Object.fromEntries(settings) };
  return { ...row, digest: createHash("sha1").update(JSON.stringify(row)).digest("hex") };
}

function configure({ cluster, params }: Call, vm: Vm): void {
  requestHaState(cluster, vm, params.state ?? vm.ha?.requested ?? "started");
  const settings = Object.entries({ ...vm.ha?.settings, ...params });
  const kept = settings.filter(([key]) => key in SETTINGS && !splitList(params.delete).includes(key));
  if (vm.ha) vm.ha.settings = Object.fromEntries(kept);
}

export const haRoutes: Route[] = [
  {
    on: `GET ${RESOURCES}`,
    params: { type: oneOf("ct vm") },
    allow: read,
    handle: (call) => (call.params.type === "ct" ? [] : managed(call).map(describe)),
  },
  { on: `GET ${RESOURCES}/{sid}`, allow: read, handle: (call) => describe(resource(call)) },
  {
    on: `POST ${RESOURCES}`,
    params: { sid: required(), type: oneOf("ct vm"), ...STATE, ...SETTINGS },
    allow: write,
    handle(call) {
      const vm = call.cluster.vms.get(idIn(call)) ?? fail(`resource 'vm:${idIn(call)}' does not exist in cluster`);
      if (vm.ha) fail(`create resource failed: resource ID 'vm:${vm.vmid}' already defined`);
      configure(call, vm);
    },
  },
  {
    on: `PUT ${RESOURCES}/{sid}`,
    params: { delete: LIST, digest: TEXT, ...STATE, ...SETTINGS },
    allow: write,
    handle: (call) => configure(call, resource(call)),
  },
  {
    on: `DELETE ${RESOURCES}/{sid}`,
    params: { purge: { ...FLAG, since9: true } },
    allow: write,
    handle(call) {
      delete resource(call).ha;
    },
  },
  {
    on: "GET /cluster/ha/status/current",
    allow: read,
    handle: (call) => [
      { id: "quorum", type: "quorum", node: call.node, status: "OK", quorate: 1 },
      ...managed(call).map(({ vmid, node, ha }) => ({
        id: `service:vm:${vmid}`,
        type: "service",
        sid: `vm:${vmid}`,
        node,
        status: `vm:${vmid} (${node}, ${ha?.state})`,
        state: ha?.state,
        crm_state: ha?.state,
        request_state: ha?.requested,
      })),
    ],
  },
];
