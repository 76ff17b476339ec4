import { fail } from "../errors";
import { requestHaState, wakeHa } from "../ha";
import { leaveRules, sidOf } from "../ha-placement";
import { needs, type Call, type Route } from "../router";
import { FLAG, integer, LIST, oneOf, required, type Schema } from "../schema";
import { checkUnmodified, COMMENT, CONFIG_ID, DIGEST, digestOf, typed, updated } from "../sections";
import type { Row } from "../status";
import type { Vm } from "../vm";

const RESOURCES = "/cluster/ha/resources";
const SETTINGS: Schema = {
  comment: COMMENT,
  group: CONFIG_ID,
  max_relocate: integer(0),
  max_restart: integer(0),
  failback: { ...FLAG, since9: true },
};
const STATE = { state: oneOf("started stopped enabled disabled ignored") };
const [read, write] = [needs("/", "Sys.Audit"), needs("/", "Sys.Console")];

const managed = ({ cluster }: Call): Vm[] => [...cluster.vms.values()].filter((vm) => vm.ha);
const idIn = ({ params: { sid = "" } }: Call): number => Number(sid.replace("vm:", ""));

const digest = (call: Call): string => digestOf(managed(call).map(({ vmid, ha }) => [vmid, ha?.settings]));

function resource(call: Call, complaint = `no such resource 'vm:${idIn(call)}'`): Vm {
  return managed(call).find(({ vmid }) => vmid === idIn(call)) ?? fail(complaint);
}

/** Defaults are not read back, not even `state`. */
function describe(call: Call, vm: Vm): Row {
  return { sid: sidOf(vm), type: "vm", ...typed(vm.ha?.settings ?? {}, SETTINGS), digest: digest(call) };
}

function listed(call: Call, vm: Vm): Row {
  const group = vm.ha?.settings.group;
  const lost = group && !call.cluster.haGroups.has(group);
  return { ...describe(call, vm), errors: lost ? { group: `group '${group}' does not exist` } : undefined };
}

function refuseGroupOn9({ cluster, params }: Call): void {
  if (params.group && cluster.version === "9.2")
    fail("invalid parameter 'group': ha groups have been migrated to rules");
}

/** With no `state`, a VM that joins is started. */
function configure({ cluster, params }: Call, vm: Vm): void {
  const settings = updated(vm.ha?.settings ?? {}, params, { ...SETTINGS, ...STATE });
  const state = settings.state ?? "started";
  if (params.state || state !== vm.ha?.requested) requestHaState(cluster, vm, state);
  if (vm.ha) vm.ha.settings = settings.state ? { ...settings, state: vm.ha.requested } : settings;
  wakeHa(cluster, vm);
}

/** Unlike a create, it checks that the group exists. */
function update(call: Call): void {
  const { group } = call.params;
  const failed = "update resources config failed: ";
  refuseGroupOn9(call);
  if (group && !call.cluster.haGroups.has(group)) fail(`HA group '${group}' does not exist`);
  checkUnmodified(call.params.digest, digest(call), failed);
  configure(call, resource(call, `${failed}no such resource 'vm:${idIn(call)}'`));
}

export const haRoutes: Route[] = [
  {
    on: `GET ${RESOURCES}`,
    params: { type: oneOf("ct vm") },
    allow: read,
    handle: (call) => (call.params.type === "ct" ? [] : managed(call).map((vm) => listed(call, vm))),
  },
  { on: `GET ${RESOURCES}/{sid}`, allow: read, handle: (call) => describe(call, resource(call)) },
  {
    on: `POST ${RESOURCES}`,
    params: { sid: required(), type: oneOf("ct vm"), ...STATE, ...SETTINGS },
    allow: write,
    handle(call) {
      refuseGroupOn9(call);
      const vm = call.cluster.vms.get(idIn(call)) ?? fail(`resource 'vm:${idIn(call)}' does not exist in cluster`);
      if (vm.ha) fail(`create resource failed: resource ID 'vm:${vm.vmid}' already defined`);
      configure(call, vm);
    },
  },
  {
    on: `PUT ${RESOURCES}/{sid}`,
    params: { delete: LIST, digest: DIGEST, ...STATE, ...SETTINGS },
    allow: write,
    handle: update,
  },
  {
    on: `DELETE ${RESOURCES}/{sid}`,
    params: { purge: { ...FLAG, since9: true } },
    allow: write,
    handle(call) {
      const vm = resource(call, `cannot delete service 'vm:${idIn(call)}', not HA managed!`);
      if (call.params.purge !== "0") leaveRules(call.cluster, vm);
      delete vm.ha;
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
