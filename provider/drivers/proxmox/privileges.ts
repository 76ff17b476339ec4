import type { Problem } from "../../schema/problem";
import { type Change, pathOf } from "../model";
import type { Cluster } from "./cluster";
import { DRAFT, DRIVE_KEY, parseProperties } from "./config";
import type { ProxmoxVm } from "./observe";
import { rules } from "./rules";
import { configKeyOf } from "./settings";

const BY_SETTING: Record<string, string> = {
  cores: "VM.Config.CPU",
  memory: "VM.Config.Memory",
  node: "VM.Migrate",
  ...Object.fromEntries(
    ["name", "description", "tags", "autostart", "firmware"].map((key) => [key, "VM.Config.Options"]),
  ),
};

/** The privileges that the login has on any path. `undefined` for a read-only login, which only runs previews. */
export async function writersPrivileges(cluster: Cluster): Promise<string[] | undefined> {
  const held = Object.values(await cluster.grantsAt("").recent()).flatMap((grant) => Object.keys(grant));
  return held.some((privilege) => /^VM\.(Allocate|Config)/.test(privilege)) ? held : undefined;
}

function privilegeFor(change: Change): string | undefined {
  if (change.kind === "setting") return BY_SETTING[change.key];
  if (change.kind === "nic") return "VM.Config.Network";
  return ["disk", "grow", "reimage"].includes(change.kind) ? "VM.Config.Disk" : undefined;
}

/** Some settings reach beyond the VM, and take a privilege on another path too. */
function privilegeOutsideVm(change: Change): [privilege: string, path: string] | undefined {
  if (change.kind !== "setting") return undefined;
  const key = configKeyOf(change.key) ?? "";
  if (key === "startup") return ["Sys.Modify", "/"];
  const { "": drive, mapping } = parseProperties(change.to?.toString(), key);
  if (DRIVE_KEY.test(key) && drive === "cdrom") return ["Sys.Console", "/"];
  if (!mapping || !/^(hostpci|usb)\d+$/.test(key)) return undefined;
  return ["Mapping.Use", `/mapping/${key.startsWith("usb") ? "usb" : "pci"}/${mapping}`];
}

async function missingOutsideVm(cluster: Cluster, change: Change): Promise<Problem[]> {
  const [privilege, path] = privilegeOutsideVm(change) ?? [];
  if (!privilege || !path || (await cluster.may(path, privilege))) return [];
  const remedy = "Grant it, or set this by hand and leave it out of the program";
  return [{ path: pathOf(change), message: `takes ${privilege} on ${path}, which this login lacks. ${remedy}` }];
}

/**
 * A VM privilege counts as missing only if the login has it nowhere, since a pool may grant it once the VM is there.
 */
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
  const onVm = [...(vm.uuid === DRAFT ? [["hypervisor", "VM.Allocate"] as const] : []), ...needed].flatMap(
    ([path, name]) =>
      name && !held.includes(name)
        ? [{ path, message: `takes ${name}, which this login lacks. Grant it on /vms` }]
        : [],
  );
  return [...onVm, ...(await Promise.all(changes.map((change) => missingOutsideVm(cluster, change)))).flat()];
}
