import type { Problem } from "../../schema/problem";
import { type Attachment, type Change, isAttachmentChange, pathOf } from "../model";
import { readAttachments } from "./attachments";
import type { Cluster } from "./cluster";
import { DRAFT } from "./config";
import { FIREWALL } from "./firewall";
import { HA } from "./ha-settings";
import type { ProxmoxVm } from "./observe";
import { rules } from "./rules";
import { configKeyOf } from "./settings";

const BY_SETTING: Record<string, string> = {
  cores: "VM.Config.CPU",
  memory: "VM.Config.Memory",
  maxCores: "VM.Config.CPU",
  maxMemory: "VM.Config.CPU",
  "proxmox.hotplug": "VM.Config.HWType",
  node: "VM.Migrate",
  secureBoot: "VM.Config.Disk",
  "proxmox.balloon": "VM.Config.Memory",
  "proxmox.scsiController": "VM.Config.HWType",
  ...Object.fromEntries(
    ["name", "description", "tags", "autostart", "firmware", "proxmox.protection"].map((key) => [
      key,
      "VM.Config.Options",
    ]),
  ),
};

/** The privileges that the login has on any path. `undefined` for a read-only login, which only runs previews. */
export async function writersPrivileges(cluster: Cluster): Promise<string[] | undefined> {
  const held = Object.values(await cluster.grantsAt("").recent()).flatMap((grant) => Object.keys(grant));
  return held.some((privilege) => /^VM\.(Allocate|Config)/.test(privilege)) ? held : undefined;
}

function privilegeFor(change: Change): string | undefined {
  if (change.kind === "setting") return change.key.startsWith(FIREWALL) ? "VM.Config.Network" : BY_SETTING[change.key];
  if (isAttachmentChange(change)) return change.kind === "cdrom" ? "VM.Config.CDROM" : "VM.Config.HWType";
  if (change.kind === "nic") return "VM.Config.Network";
  return ["disk", "grow", "reimage"].includes(change.kind) ? "VM.Config.Disk" : undefined;
}

/** Some changes reach beyond the VM, and take privileges on another path too. */
function privilegesOutsideVm(change: Change): [privilege: string, path: string][] {
  const mappingOf = (device: Attachment | undefined): [string, string][] =>
    device?.settings.mapping ? [["Mapping.Use", `/mapping/${device.kind}/${String(device.settings.mapping)}`]] : [];
  if (isAttachmentChange(change)) return [change.from, change.to].flatMap(mappingOf);
  if (change.kind !== "setting") return [];
  if (change.key.startsWith(HA))
    return [
      ["Sys.Console", "/"],
      ["Sys.Audit", "/"],
    ];
  const key = configKeyOf(change.key) ?? "";
  if (key === "startup") return [["Sys.Modify", "/"]];
  const [device] = readAttachments({ [key]: change.to?.toString() });
  return device?.settings.source === "cdrom" ? [["Sys.Console", "/"]] : mappingOf(device);
}

async function missingOutsideVm(cluster: Cluster, change: Change): Promise<Problem[]> {
  const remedy = "Grant it, or set this by hand and leave it out of the program";
  for (const [privilege, path] of privilegesOutsideVm(change)) {
    if (await cluster.may(path, privilege)) continue;
    return [{ path: pathOf(change), message: `takes ${privilege} on ${path}, which this login lacks. ${remedy}` }];
  }
  return [];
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
