import { fail } from "../errors";
import { needs, type Call, type Route } from "../router";
import { FLAG, LIST, oneOf, required, splitList, TEXT } from "../schema";
import type { Row } from "../status";

const POOL_ID = { poolid: required() };
const FILTER = { type: oneOf("qemu lxc storage") };
const CHANGE = { comment: TEXT, vms: LIST, storage: LIST, delete: FLAG, "allow-move": FLAG };
const allow = needs("/pool/{poolid}", "Pool.Allocate");

function describe({ cluster, caller, node, params: { poolid = "", type } }: Call): Row {
  caller.need(`/pool/${poolid}`, "Pool.Audit");
  const { comment, storages } = cluster.pools.get(poolid) ?? fail(`pool '${poolid}' does not exist`);
  const members = [
    ...[...cluster.vms.values()].filter((vm) => vm.pool === poolid).map((vm) => cluster.board.row(vm)),
    ...[...storages].map((storage) => ({ id: `storage/${node}/${storage}`, type: "storage", node, storage })),
  ];
  return { poolid, comment, members: members.filter((member) => !type || member.type === type) };
}

function update({ cluster, caller, params }: Call): void {
  const { poolid = "", comment } = params;
  const refuse = (why: string): never => fail(`update pools failed: ${why}`);
  const pool = cluster.pools.get(poolid) ?? refuse(`pool '${poolid}' does not exist`);
  const leaving = params.delete === "1";
  const vms = splitList(params.vms).map((vmid) => {
    caller.need(`/vms/${vmid}`, "Permissions.Modify", "VM.Allocate");
    const vm = cluster.vms.get(Number(vmid)) ?? refuse(`no such VMID '${vmid}'`);
    if (leaving) return vm.pool === poolid ? vm : refuse(`VM ${vmid} is not a pool member`);
    if (vm.pool === poolid) refuse(`VM ${vmid} is already a pool member`);
    if (vm.pool && params["allow-move"] !== "1")
      refuse(`VM ${vmid} belongs already to pool '${vm.pool}' and 'allow-move' is not set`);
    if (vm.pool) caller.need(`/pool/${vm.pool}`, "Pool.Allocate");
    return vm;
  });
  const storages = splitList(params.storage);
  for (const storage of storages) caller.need(`/storage/${storage}`, "Permissions.Modify", "Datastore.Allocate");
  for (const storage of storages) pool.storages[leaving ? "delete" : "add"](storage);
  for (const vm of vms) vm.pool = leaving ? undefined : poolid;
  pool.comment = comment ?? pool.comment;
}

function remove({ cluster, params: { poolid = "" } }: Call): void {
  const member = [...cluster.vms.values()].find((vm) => vm.pool === poolid);
  if (member) fail(`delete pool failed: pool '${poolid}' is not empty (contains VM ${member.vmid})`);
  if (!cluster.pools.delete(poolid)) fail(`delete pool failed: pool '${poolid}' does not exist`);
  cluster.access.forgetPath(`/pool/${poolid}`);
}

export const poolRoutes: Route[] = [
  {
    on: "GET /pools",
    params: { poolid: TEXT, ...FILTER },
    handle(call) {
      if (call.params.poolid) return [describe(call)];
      const pools = [...call.cluster.pools].filter(([poolid]) => call.caller.may(`/pool/${poolid}`, "Pool.Audit"));
      return pools.map(([poolid, { comment }]) => ({ poolid, comment }));
    },
  },
  {
    on: "POST /pools",
    params: { ...POOL_ID, comment: TEXT },
    allow,
    handle({ cluster: { pools }, params: { poolid = "", comment } }) {
      if (pools.has(poolid)) fail(`create pool failed: pool '${poolid}' already exists`);
      pools.set(poolid, { comment, storages: new Set() });
    },
  },
  { on: "PUT /pools", params: { ...POOL_ID, ...CHANGE }, allow, handle: update },
  { on: "DELETE /pools", params: POOL_ID, allow, handle: remove },
  { on: "GET /pools/{poolid}", params: FILTER, handle: describe },
  { on: "PUT /pools/{poolid}", params: CHANGE, allow, handle: update },
  { on: "DELETE /pools/{poolid}", allow, handle: remove },
];
