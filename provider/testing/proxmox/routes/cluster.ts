import type { Cluster, ClusterNode } from "../cluster";
import { memoryMib } from "../config-schema";
import { badParameters } from "../errors";
import { machinesOf } from "../machine";
import { GIB, MIB } from "../options";
import { needs, type Call, type Route } from "../router";
import { oneOf, TEXT, VMID } from "../schema";
import type { Row } from "../status";

const RELEASES = {
  "8.4": { release: "8.4", version: "8.4.21", repoid: "2606ac85" },
  "9.2": { release: "9.2", version: "9.2.11", repoid: "14a22df3" },
};
const ROOT_DISK = { maxdisk: 100 * GIB, disk: 4 * GIB };

function usage(cluster: Cluster, { name, cpus, memoryMib: total }: ClusterNode): { mem: number; maxmem: number } & Row {
  const running = [...cluster.vms.values()].filter((vm) => vm.node === name && vm.process);
  const used = running.reduce((sum, vm) => sum + memoryMib(vm.config), 0);
  const uptime = Math.floor((cluster.now() - cluster.bootTime) / 1000);
  return { cpu: 0, maxcpu: cpus, mem: Math.min(used, total) * MIB, maxmem: total * MIB, uptime, ...ROOT_DISK };
}

/** The figures need Sys.Audit. */
function nodeRows({ cluster, caller }: Call): Row[] {
  return [...cluster.nodes.values()].map((node) => ({
    id: `node/${node.name}`,
    type: "node",
    node: node.name,
    status: node.online ? "online" : "offline",
    level: "",
    ...(node.online && caller.may(`/nodes/${node.name}`, "Sys.Audit") ? usage(cluster, node) : {}),
  }));
}

function vmRows({ cluster, caller }: Call): Row[] {
  const vms = [...cluster.vms.values()].filter(({ vmid }) => caller.may(`/vms/${vmid}`, "VM.Audit"));
  return vms
    .sort((a, b) => a.vmid - b.vmid)
    .map((vm) => ({
      ...cluster.board.row(vm),
      tags: vm.config.tags,
      lock: vm.config.lock,
      pool: vm.pool && caller.may(`/pool/${vm.pool}`, "Pool.Audit") ? vm.pool : undefined,
      hastate: vm.ha?.state,
    }));
}

function storageRows({ cluster, caller }: Call): Row[] {
  return [...cluster.nodes.values()].flatMap(({ name: node, stores, online }) =>
    [...stores.values()]
      .filter(({ name }) => caller.may(`/storage/${name}`, "Datastore.Audit"))
      .map(({ name, options, shared, content, used, total }) => ({
        id: `storage/${node}/${name}`,
        type: "storage",
        node,
        storage: name,
        plugintype: options.type,
        status: online ? "available" : "unknown",
        shared: Number(shared),
        content: content.join(","),
        disk: used,
        maxdisk: total,
      })),
  );
}

function resources(call: Call): Row[] {
  const { cluster, caller, params } = call;
  const kinds: Record<string, (call: Call) => Row[]> = { vm: vmRows, storage: storageRows, node: nodeRows };
  if (params.type) return kinds[params.type]?.(call) ?? [];
  const pools = [...cluster.pools.keys()].filter((pool) => caller.may(`/pool/${pool}`, "Pool.Audit"));
  return [
    ...pools.map((pool) => ({ id: `/pool/${pool}`, type: "pool", pool })),
    ...vmRows(call),
    ...nodeRows(call),
    ...storageRows(call),
  ];
}

function clusterStatus({ cluster, node: local }: Call): Row[] {
  const nodes = [...cluster.nodes.values()];
  const clustered = nodes.length > 1;
  const rows = nodes.map(({ name, online }, index) => ({
    id: `node/${name}`,
    type: "node",
    name,
    nodeid: clustered ? index + 1 : 0,
    level: "",
    ip: `192.0.2.${index + 1}`,
    online: Number(online),
    local: Number(name === local),
  }));
  const quorate = Number(nodes.filter(({ online }) => online).length > nodes.length / 2);
  return clustered
    ? [
        { id: "cluster", type: "cluster", name: cluster.name, nodes: nodes.length, version: nodes.length, quorate },
        ...rows,
      ]
    : rows;
}

function certificates({ cluster: { server, authorityFingerprint } }: Call): Row[] {
  return [
    { filename: "pve-root-ca.pem", fingerprint: authorityFingerprint, subject: "/CN=Proxmox Virtual Environment" },
    { filename: "pve-ssl.pem", fingerprint: server.fingerprint, pem: server.ca, san: ["localhost", "127.0.0.1"] },
  ];
}

export const clusterRoutes: Route[] = [
  { on: "GET /version", handle: ({ cluster }) => RELEASES[cluster.version] },
  { on: "GET /nodes/{node}/version", handle: ({ cluster }) => RELEASES[cluster.version] },
  { on: "GET /cluster/status", allow: needs("/", "Sys.Audit"), handle: clusterStatus },
  { on: "GET /cluster/resources", params: { type: oneOf("vm storage node sdn") }, handle: resources },
  {
    on: "GET /cluster/nextid",
    params: { vmid: VMID },
    handle({ cluster, vmid, params }) {
      if (!params.vmid) return String(cluster.freeVmid());
      return cluster.vms.has(vmid) ? badParameters({ vmid: `VM ${vmid} already exists` }) : params.vmid;
    },
  },
  {
    on: "GET /nodes",
    handle: (call) => nodeRows(call).map((row) => ({ ...row, ssl_fingerprint: call.cluster.server.fingerprint })),
  },
  { on: "GET /nodes/{node}/capabilities/qemu/machines", handle: ({ cluster }) => machinesOf(cluster.qemu) },
  { on: "GET /nodes/{node}/certificates/info", handle: certificates },
  {
    on: "GET /nodes/{node}/status",
    allow: needs("/nodes/{node}", "Sys.Audit"),
    handle({ cluster, node }) {
      const { mem, maxmem, maxcpu, uptime } = usage(cluster, cluster.node(node));
      const { version, repoid } = RELEASES[cluster.version];
      return {
        uptime,
        cpu: 0,
        pveversion: `pve-manager/${version}/${repoid}`,
        cpuinfo: { cpus: maxcpu, cores: maxcpu, sockets: 1, model: "Simulated CPU" },
        memory: { total: maxmem, used: mem, free: maxmem - mem },
      };
    },
  },
  {
    on: "GET /nodes/{node}/network",
    params: { type: TEXT },
    handle({ cluster, caller, node, params: { type = "bridge" } }) {
      const { bridges, vlanAware } = cluster.node(node);
      const vlans = vlanAware ? { bridge_vlan_aware: 1, bridge_vids: "2-4094" } : {};
      return (/bridge|include_sdn/.test(type) ? bridges : [])
        .filter((bridge) => caller.may(`/sdn/zones/localnetwork/${bridge}`, "SDN.Audit", "SDN.Use"))
        .map((iface) => ({
          iface,
          type: "bridge",
          active: 1,
          autostart: 1,
          method: "manual",
          families: ["inet"],
          ...vlans,
        }));
    },
  },
];
