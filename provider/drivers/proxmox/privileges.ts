import type { Problem } from "../../spec/problem";
import { type Change, pathOf } from "../model";
import type { Cluster } from "./cluster";
import { DRAFT } from "./config";
import type { ProxmoxVm } from "./observe";
import { rules } from "./rules";

const BY_SETTING: Record<string, string> = {
  cores: "VM.Config.CPU",
  memory: "VM.Config.Memory",
  node: "VM.Migrate",
  ...Object.fromEntries(
    ["name", "description", "tags", "autostart", "firmware"].map((key) => [key, "VM.Config.Options"]),
  ),
};

/** What the login holds anywhere. Nothing, if it can change no VM, and so is only previewing for another one. */
export async function writersPrivileges(cluster: Cluster): Promise<string[] | undefined> {
  const held = Object.values(await cluster.grantsAt("").recent()).flatMap((grant) => Object.keys(grant));
  return held.some((privilege) => /^VM\.(Allocate|Config)/.test(privilege)) ? held : undefined;
}

function privilegeFor(change: Change): string | undefined {
  if (change.kind === "setting") return BY_SETTING[change.key];
  if (change.kind === "nic") return "VM.Config.Network";
  return ["disk", "grow", "reimage"].includes(change.kind) ? "VM.Config.Disk" : undefined;
}

/** Only what the login has nowhere: a pool may give it the rest by the time that it is needed. */
export async function missingPrivileges(cluster: Cluster, vm: ProxmoxVm, changes: Change[]): Promise<Problem[]> {
  const held = await writersPrivileges(cluster);
  if (!held) return [];
  const restarts = (change: Change): boolean =>
    vm.power === "running" && rules.classify(change, vm, changes).when !== "live";
  const needed = changes.flatMap((change) =>
    [privilegeFor(change), restarts(change) ? "VM.PowerMgmt" : undefined].map(
      (name) => [pathOf(change), name] as const,
    ),
  );
  return [...(vm.uuid === DRAFT ? [["hypervisor", "VM.Allocate"] as const] : []), ...needed].flatMap(([path, name]) =>
    name && !held.includes(name) ? [{ path, message: `takes ${name}, which this login lacks. Grant it on /vms` }] : [],
  );
}
