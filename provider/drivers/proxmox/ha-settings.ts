import type { Settings } from "../model";
import { route } from "./api";
import { type Cluster, unlessDenied } from "./cluster";
import { nodeIn, plainEntry } from "./ha-nodes";
import type { HaResourceRow } from "./replies";
import { asList } from "./setting";

// A VM's entry with the HA manager, and the nodes that it may run on: a rule from version 9 on, and a group before.

export const HA = "proxmox.ha.";

const DEFAULT_TRIES = 1;

export const NOT_UNDER_HA: Settings = {
  [`${HA}nodes`]: [],
  [`${HA}maxRestart`]: DEFAULT_TRIES,
  [`${HA}maxRelocate`]: DEFAULT_TRIES,
};

/** The rule or the group that says where a VM may run. */
interface Affinity {
  name: string;
  nodes: string[];
  /** Whether it may run nowhere else. */
  strict: boolean;
}

export class HaEntry {
  private readonly sid: string;
  /** Of the rule or the group that we make for this VM alone. */
  private readonly ownName: string;

  constructor(
    private readonly cluster: Cluster,
    vmId: string,
  ) {
    this.sid = `vm:${vmId}`;
    this.ownName = `steadyvm-${vmId}`;
  }

  async read(): Promise<Settings> {
    const [entry, affinity] = await Promise.all([this.entry(), this.affinity()]);
    if (!entry) return NOT_UNDER_HA;
    return {
      [`${HA}nodes`]: affinity?.nodes ?? [],
      [`${HA}maxRestart`]: entry.max_restart ?? DEFAULT_TRIES,
      [`${HA}maxRelocate`]: entry.max_relocate ?? DEFAULT_TRIES,
    };
  }

  /** Why we can't change its nodes: someone else's rule or group, which other VMs may share, gives them. */
  async nodesProblem(): Promise<string | undefined> {
    const { name = this.ownName } = (await this.affinity().catch(unlessDenied)) ?? {};
    return name === this.ownName
      ? undefined
      : `come from "${name}" under Datacenter, HA. Change them there, or take the VM out of that`;
  }

  /** The manager takes the request for a move to a node that it doesn't allow, and never makes that move. */
  async moveProblem(node: string): Promise<string | undefined> {
    const { name, nodes = [], strict } = (await this.affinity().catch(unlessDenied)) ?? {};
    if (!strict || nodes.map(nodeIn).includes(node)) return undefined;
    const remedy = name === this.ownName ? "proxmox.ha.nodes" : `"${name}" under Datacenter, HA`;
    return `HA keeps the VM on ${nodes.map(nodeIn).join(", ")}. Add ${node} to ${remedy}`;
  }

  /** Without a state, the manager would start a VM that is off. */
  async write(settings: Settings, isRunning: boolean): Promise<void> {
    const { api } = this.cluster;
    const path = route`/cluster/ha/resources/${this.sid}`;
    const [exists, nodes] = [await this.entry(), settings[`${HA}nodes`]];
    if (settings[`${HA}enabled`] === false) {
      if (exists) await api.write("DELETE", path);
      return this.removeOwnGroup();
    }
    const tries = {
      max_restart: settings[`${HA}maxRestart`]?.toString(),
      max_relocate: settings[`${HA}maxRelocate`]?.toString(),
    };
    if (!exists)
      await api.write("POST", "/cluster/ha/resources", {
        sid: this.sid,
        state: isRunning ? "started" : "stopped",
        ...tries,
      });
    else if (tries.max_restart ?? tries.max_relocate) await api.write("PUT", path, tries);
    if (nodes) await this.setNodes(asList(nodes));
  }

  async setNodes(list: string[]): Promise<void> {
    const { api } = this.cluster;
    const [name, nodes] = [this.ownName, list.join()];
    if (await this.hasRules()) {
      const path = route`/cluster/ha/rules/${name}`;
      const exists = (await this.cluster.haRules.fresh()).some(({ rule }) => rule === name);
      const rule = { type: "node-affinity", resources: this.sid, nodes, strict: true };
      if (!nodes) await api.write("DELETE", path);
      else
        await (exists ? api.write("PUT", path, rule) : api.write("POST", "/cluster/ha/rules", { rule: name, ...rule }));
      return;
    }
    const resource = route`/cluster/ha/resources/${this.sid}`;
    if (!nodes) return api.write("PUT", resource, { delete: "group" }).then(() => this.removeOwnGroup());
    const exists = (await this.cluster.haGroups.fresh()).some(({ group }) => group === name);
    const group = { nodes, restricted: true };
    await (exists
      ? api.write("PUT", route`/cluster/ha/groups/${name}`, group)
      : api.write("POST", "/cluster/ha/groups", { group: name, ...group }));
    await api.write("PUT", resource, { group: name });
  }

  /** Proxmox removes a rule together with its last VM, but not a group. */
  async removeOwnGroup(): Promise<void> {
    if (await this.hasRules()) return;
    const groups = await this.cluster.haGroups.fresh();
    if (groups.some(({ group }) => group === this.ownName))
      await this.cluster.api.write("DELETE", route`/cluster/ha/groups/${this.ownName}`);
  }

  private async hasRules(): Promise<boolean> {
    return parseInt(await this.cluster.version.recent()) >= 9;
  }

  private async entry(): Promise<HaResourceRow | undefined> {
    return (await this.cluster.haResources.fresh()).find(({ sid }) => sid === this.sid);
  }

  private async affinity(): Promise<Affinity | undefined> {
    const { haRules, haGroups } = this.cluster;
    const found = (name: string | undefined, nodes = "", strict = 0): Affinity | undefined =>
      name ? { name, nodes: nodes.split(",").map(plainEntry).sort(), strict: Boolean(strict) } : undefined;
    if (await this.hasRules()) {
      const rules = (await haRules.fresh()).filter(({ type, disable }) => type === "node-affinity" && !disable);
      const row = rules.find(({ resources }) => resources?.split(",").includes(this.sid));
      return found(row?.rule, row?.nodes, row?.strict);
    }
    const [entry, groups] = await Promise.all([this.entry(), haGroups.fresh()]);
    const row = groups.find(({ group }) => group === entry?.group);
    return found(row?.group, row?.nodes, row?.restricted);
  }
}
