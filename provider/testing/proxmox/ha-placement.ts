import type { Cluster } from "./cluster";
import { splitList, type Spec, type Values } from "./schema";
import type { Vm } from "./vm";

// Where HA may run a VM. On 9.2 a node affinity rule names the VM; on 8.4 the VM names a group.

export interface HaNodes {
  /** Of the rule or the group. */
  name: string;
  /** Each with its priority, which is 0 unless one was given. The highest wins. */
  nodes: Record<string, number>;
  /** The VM may run nowhere else. On 8.4 this is the group's `restricted`. */
  strict: boolean;
}

export const NODE_LIST: Spec = {
  list: true,
  format(list) {
    const bad = splitList(list).find((item) => !/^[a-z\d]([-a-z\d]*[a-z\d])?(:\d+)?$/i.test(item));
    return bad && `unable to parse HA node entry '${bad}'`;
  },
};

export const sidOf = ({ vmid }: Vm): string => `vm:${vmid}`;
export const resourcesOf = (rule: Values): string[] => splitList(rule.resources);

export function prioritiesIn({ nodes }: Values): Record<string, number> {
  const pairs = splitList(nodes).map((item) => item.split(":"));
  return Object.fromEntries(pairs.map(([node = "", priority = 0]) => [node, Number(priority)]));
}

export function haNodesOf({ version, haRules, haGroups }: Cluster, vm: Vm): HaNodes | undefined {
  const applies = ([name, entry]: [string, Values]): boolean =>
    version === "8.4"
      ? name === vm.ha?.settings.group
      : entry.type === "node-affinity" && !entry.disable && resourcesOf(entry).includes(sidOf(vm));
  const [name, entry] = [...(version === "8.4" ? haGroups : haRules)].find(applies) ?? [];
  if (!name || !entry) return undefined;
  return { name, nodes: prioritiesIn(entry), strict: (entry.strict ?? entry.restricted) === "1" };
}

/** The node to which the HA manager would move a started VM, if it is not content with the present one. */
export function betterNode(cluster: Cluster, vm: Vm): string | undefined {
  const { name = "", nodes = {} } = haNodesOf(cluster, vm) ?? {};
  const online = Object.entries(nodes).filter(([node]) => cluster.nodes.get(node)?.online);
  const highest = Math.max(...online.map(([, priority]) => priority));
  const best = online.filter(([, priority]) => priority === highest).map(([node]) => node);
  const failsBack = vm.ha?.settings.failback !== "0" && cluster.haGroups.get(name)?.nofailback !== "1";
  if (best.includes(vm.node) || (!failsBack && vm.node in nodes)) return undefined;
  const load = (node: string): number => [...cluster.vms.values()].filter((it) => it.ha && it.node === node).length;
  return best.sort((a, b) => load(a) - load(b) || a.localeCompare(b))[0];
}

/** A rule goes with its last VM. */
export function leaveRules({ haRules }: Cluster, vm: Vm): void {
  for (const [name, rule] of haRules) {
    const others = resourcesOf(rule).filter((sid) => sid !== sidOf(vm));
    if (others.length > 0) rule.resources = others.join(",");
    else haRules.delete(name);
  }
}

export function addRule({ haRules }: Cluster, name: string, rule: Values): void {
  const last = Math.max(0, ...[...haRules.values()].map(({ order }) => Number(order)));
  haRules.set(name, { ...rule, order: String(last + 1) });
}

/** Puts a managed VM in a rule or a group, as its release needs, which is made unless it is there. */
export function confine(cluster: Cluster, vm: Vm, { name, nodes, strict }: HaNodes): void {
  const list = Object.entries(nodes).map(([node, priority]) => (priority ? `${node}:${priority}` : node));
  const entry: Values = { nodes: list.sort().join(",") };
  if (strict) entry[cluster.version === "8.4" ? "restricted" : "strict"] = "1";
  const rule = cluster.haRules.get(name);
  if (cluster.version === "8.4") {
    if (!cluster.haGroups.has(name)) cluster.haGroups.set(name, entry);
    if (vm.ha) vm.ha.settings.group = name;
  } else if (rule) rule.resources = [...resourcesOf(rule), sidOf(vm)].sort().join(",");
  else addRule(cluster, name, { ...entry, type: "node-affinity", resources: sidOf(vm) });
}
